"""`patch` changes nothing in any model of transformers that can be built small.

Run as a program, with or without model types, it prints each one's outcome.
"""

import inspect

import mortar.torch as mt
import pytest
import torch
from model_sweep import (
    BATCH,
    SMALL,
    TOKENS,
    WITH_WHOLE_HEADS,
    distance,
    gradients_of,
    main,
    shrunk_model,
    sweep,
)
from small_models import transformers
from torch.utils._pytree import tree_leaves

EVERY = transformers.models.auto.modeling_auto.MODEL_MAPPING_NAMES


def inputs_of(model):
    config, names = model.config, inspect.signature(model.forward).parameters
    vision = getattr(config, "vision_config", config)
    side = getattr(vision, "image_size", 64)
    side = (side, side) if isinstance(side, int) else tuple(side)
    ids = torch.randint(10, 20, (BATCH, TOKENS))
    bands, frames = getattr(config, "num_mel_bins", 80), getattr(config, "max_source_positions", 32)
    makers = {
        "input_ids": lambda: ids,
        "pixel_values": lambda: torch.randn(BATCH, getattr(vision, "num_channels", 3), *side),
        "input_values": lambda: torch.randn(BATCH, 4000),
        "input_features": lambda: torch.randn(BATCH, bands, 2 * frames),
    }
    present = [name for name in makers if name in names]
    extra = {"decoder_input_ids": ids[:, :5]} if "decoder_input_ids" in names else {}
    for chosen in (present[:1], present):
        yield {name: makers[name]() for name in chosen} | extra


def results_of(model, inputs):
    torch.manual_seed(0)
    leaves = tree_leaves(model(**inputs))
    outputs = [y for y in leaves if isinstance(y, torch.Tensor) and y.is_floating_point()]
    finite = [y.nan_to_num(0, 0, 0).clamp(-1e4, 1e4) for y in outputs]
    loss = sum((y * torch.randn(y.shape)).sum() for y in finite)
    return [*outputs, gradients_of(model, loss)]


def build(model_type, sizes):
    """The model, its inputs and its results, or None if these sizes don't suit it."""
    try:
        if (model := shrunk_model(transformers.AutoModel, model_type, sizes)) is None:
            return None
        candidates = list(inputs_of(model))
    except Exception:
        return None
    for name, parameter in model.named_parameters():
        if "norm" in name.lower():  # whose first values, 0 and 1, would hide a mistake
            parameter.data += 0.2 * torch.randn_like(parameter)
    for inputs in candidates:
        try:
            results_of(model, inputs)  # some change themselves in their first call
            return model, inputs, results_of(model, inputs)
        except Exception:
            continue
    return None


def outcome(model_type):
    torch.manual_seed(0)
    if (built := build(model_type, SMALL) or build(model_type, WITH_WHOLE_HEADS)) is None:
        return "not built", ""
    model, inputs, stock = built
    report = mt.patch(model)
    patched, fell_back = results_of(model, inputs), bool(report.fallbacks)
    assert [each.stride() for each in patched] == [each.stride() for each in stock]
    if (change := distance(patched, stock)) > 1e-3:
        # Some models move as far when their weights change in the last bit.
        report.undo()
        for parameter in model.parameters():
            parameter.data *= 1 + 2**-23 * torch.randn_like(parameter)
        noise = distance(results_of(model, inputs), stock)
        assert change < 4 * noise, f"it moves by {change:.2g}, and by {noise:.2g} for a last bit"
    if not report.replaced:
        return "untouched", ""
    return "partial" if report.skipped or fell_back else "whole", ""


@pytest.mark.slow
@pytest.mark.release
@pytest.mark.filterwarnings("ignore")
def test_no_model_crashes_or_changes():
    counts = sweep(outcome, EVERY)
    assert counts["FAILED"] == 0
    assert counts["whole"] > 250


if __name__ == "__main__":
    main(outcome, EVERY)

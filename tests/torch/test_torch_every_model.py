"""`patch` changes nothing in any model of transformers that can be built small.

Run as a program, with or without model types, it prints each one's outcome.
"""

import inspect
import sys
import warnings
from collections import Counter

import mortar.torch as mt
import pytest
import torch
from small_models import transformers
from torch.utils._pytree import tree_leaves

# Batch, tokens, heads and widths all differ, so that a mistaken axis shows.
BATCH, TOKENS = 2, 7
SIZES = {
    48: "hidden_size d_model n_embd embed_dim dim embedding_size hidden_dim emb_dim out_hidden_size"
    " projection_dim word_embed_proj_dim",
    80: "intermediate_size ffn_dim d_ff encoder_ffn_dim decoder_ffn_dim n_inner ffn_hidden_size"
    " moe_intermediate_size shared_expert_intermediate_size intermediate_size_mlp mlp_dim",
    3: "num_attention_heads num_key_value_heads n_head num_heads n_heads encoder_attention_heads"
    " decoder_attention_heads attention_heads",
    16: "head_dim d_kv qk_rope_head_dim qk_nope_head_dim v_head_dim global_head_dim",
    8: "rotary_dim num_experts num_local_experts n_routed_experts",
    24: "q_lora_rank kv_lora_rank",
    2: "num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers depth"
    " num_decoder_layers num_experts_per_tok",
    1: "n_group topk_group",
    300: "vocab_size vocab_size_per_layer_input",
}
SMALL = {key: size for size, keys in SIZES.items() for key in keys.split()}
# For models whose other settings, such as M-RoPE's sections, fix the width of a head.
WITH_WHOLE_HEADS = {key: 384 if size == 48 else size for key, size in SMALL.items() if size != 16}
MOST_PARAMETERS = 40_000_000
EVERY = transformers.models.auto.modeling_auto.MODEL_MAPPING_NAMES


def shrunk(config, sizes):
    """The arguments of a small config of the same class."""
    changes = {}
    for key, value in vars(config).items():
        if isinstance(value, transformers.PreTrainedConfig):
            changes[key] = type(value)(**shrunk(value, sizes))
        elif key in sizes and (type(value) is int or key.endswith(("heads", "head_dim"))):
            changes[key] = sizes[key] if "head" in key else min(value, sizes[key])
        elif key.endswith("_token_id") and type(value) is int:
            changes[key] = min(value, 9)
        elif key == "layer_types" and value:
            changes[key] = [value[0], value[-1]]
    return changes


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
    parameters = [each for each in model.parameters() if each.requires_grad]
    gradients = torch.autograd.grad(loss, parameters, allow_unused=True)
    return [*outputs, torch.cat([each.flatten() for each in gradients if each is not None])]


def build(model_type, sizes):
    """The model, its inputs and its results, or None if these sizes don't suit it."""
    try:
        config = transformers.AutoConfig.for_model(model_type)
        config = type(config)(**shrunk(config, sizes))
        with torch.device("meta"):
            if transformers.AutoModel.from_config(config).num_parameters() > MOST_PARAMETERS:
                return None
        model = transformers.AutoModel.from_config(config).float().eval()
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


def distance(results, stock):
    """The largest relative error of a tensor, in the L2 norm."""
    errors = []
    for got, want in zip(results, stock, strict=True):
        assert torch.equal(got.isfinite(), want.isfinite())
        error, size = (each.nan_to_num(0, 0, 0).double().norm() for each in (got - want, want))
        errors.append((error / (size + 1e-30)).item())
    return max(errors)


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


def sweep(outcome, model_types):
    counts = Counter()
    for model_type in model_types:
        try:
            word, cause = outcome(model_type)
        except Exception as error:
            word, cause = "FAILED", repr(error)
        print(model_type, word, cause, flush=True)
        counts[word] += 1
    print(dict(counts))
    return counts


@pytest.mark.slow
@pytest.mark.release
@pytest.mark.filterwarnings("ignore")
def test_no_model_crashes_or_changes():
    counts = sweep(outcome, EVERY)
    assert counts["FAILED"] == 0
    assert counts["whole"] > 250


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    sweep(outcome, sys.argv[1:] or EVERY)

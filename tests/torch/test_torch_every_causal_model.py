"""`save_memory` keeps every causal model's loss and gradients, and leaves few of them eager work.

Run as a program, with or without model types, it prints each one's outcome.
"""

import mortar.torch as mt
import pytest
import torch
from eager_work import EagerWork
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

CAUSAL = transformers.models.auto.modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
EXPERTS = {"num_experts_per_tok": 2, "n_routed_experts": 8, "n_shared_experts": 1}
# What these need besides, since their defaults are incomplete or depend on the sizes.
OWN_SIZES = {
    "deepseek_v2": EXPERTS,
    "diffllama": {"num_attention_heads": 4, "num_key_value_heads": 2},
    "dots1": EXPERTS,
    "gemma3n_text": {"num_kv_shared_layers": 0, "intermediate_size": 80},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    "mamba2": {"num_heads": 6, "n_groups": 1},
    "xmod": {"default_language": "en_XX"},
    "zamba2": {"layers_block_type": ["mamba", "hybrid"]},
}


def results_of(model, ids):
    torch.manual_seed(0)
    loss = model(input_ids=ids, labels=ids, use_cache=False).loss
    return [loss.detach(), gradients_of(model, loss)]


def build(model_type, sizes, ids):
    """The model and its results, or None if these sizes don't suit it."""
    try:
        own_sizes = OWN_SIZES.get(model_type, {})
        model = shrunk_model(transformers.AutoModelForCausalLM, model_type, sizes, **own_sizes)
        if model is None:
            return None
        results_of(model, ids)  # some change themselves in their first call
        return model, results_of(model, ids)
    except Exception:
        return None


def outcome(model_type):
    torch.manual_seed(0)
    ids = torch.randint(10, 20, (BATCH, TOKENS))
    built = build(model_type, SMALL, ids) or build(model_type, WITH_WHOLE_HEADS, ids)
    if built is None:
        return "not built", ""
    model, stock = built
    report = mt.patch(model, save_memory=True)
    change = distance(results_of(model, ids), stock)
    assert change < 1e-3, f"it moves by {change:.2g}"
    with EagerWork() as work:
        model(input_ids=ids, labels=ids, use_cache=False)
    reasons = sorted({*report.skipped.values(), *report.fallbacks.values()})
    return "partial" if work.found else "whole", "; ".join([*sorted(work.found), *reasons])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_an_l2norm_takes_a_convolutions_strided_rows():
    assert outcome("olmo_hybrid") == ("whole", "")


@pytest.mark.slow
@pytest.mark.release
@pytest.mark.filterwarnings("ignore")
def test_nineteen_in_twenty_are_left_no_eager_row_work():
    counts = sweep(outcome, CAUSAL)
    assert counts["FAILED"] == 0
    assert counts["whole"] >= 0.95 * (counts["whole"] + counts["partial"]) > 100


if __name__ == "__main__":
    main(outcome, CAUSAL)

"""Runs SmolLM2-135M's own activations and weights through Mortar, and compares the results.

Usage: python examples/smollm2.py [MODEL]. It needs torch and transformers, and downloads the model
from huggingface.co. MODEL may be any Llama model with plain RoPE, by name or folder.
"""

import sys
from collections.abc import Iterator
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import mortar

MODEL = "HuggingFaceTB/SmolLM2-135M"
PROMPT = "Mortar is the paste that holds bricks together. It is usually made of sand, water and"

# What was compared, its worst error, and the most that is allowed.
Comparison = tuple[str, float, float]


def error(got: Any, want: Any) -> float:
    """The worst error of any row, as a share of that row's largest value."""
    difference = (got.double() - want.double()).abs().amax(-1)
    return float((difference / want.double().abs().amax(-1)).max())


def compare(name: str, dtype: Any) -> Iterator[Comparison]:
    model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
    config, layers = model.config, model.model.layers
    tokens = AutoTokenizer.from_pretrained(name)(PROMPT, return_tensors="pt").input_ids
    positions = torch.arange(tokens.shape[1])
    norms = [module for module in model.modules() if type(module).__name__.endswith("RMSNorm")]

    seen: dict[Any, tuple[Any, Any]] = {}
    hooks = [
        module.register_forward_hook(lambda module, x, y: seen.update({module: (x[0], y)}))
        for module in norms + [layer.self_attn.k_proj for layer in layers]
    ]
    stock = model(tokens, use_cache=True)
    for hook in hooks:
        hook.remove()

    # In bf16 a rounding may fall the other way. In f32 only the order of the sums differs.
    limit = 1e-6 if dtype == torch.float32 else 2**-7

    def rms_norm(norm: Any, x: Any) -> Any:
        return mortar.rms_norm(x, norm.weight, config.rms_norm_eps, rounding="before_weight")

    worst = max(error(rms_norm(norm, seen[norm][0]), seen[norm][1]) for norm in norms)
    yield f"RMSNorm, all {len(norms)}", worst, limit

    # The model's cache holds its keys as it rotated them.
    rope = mortar.Rope.from_frequencies(
        config.head_dim, model.model.rotary_emb.inv_freq, angles="f32"
    )
    cache = stock.cache if hasattr(stock, "cache") else stock.past_key_values
    worst = 0.0
    for layer, cached in zip(layers, cache.layers, strict=True):
        keys = seen[layer.self_attn.k_proj][1].unflatten(-1, (-1, config.head_dim)).transpose(1, 2)
        rotated = rope(keys, positions, layout="bhsd", rounding="each_step")
        worst = max(worst, error(rotated, cached.keys))
    yield f"RoPE on the keys of {len(layers)} layers", worst, limit

    restored = {norm: mortar.dequantize(mortar.quantize(seen[norm][1])) for norm in norms}
    worst = max(error(restored[norm], seen[norm][1]) for norm in norms)
    yield "int8 and back, within half a step", worst, 0.501 / 127

    if dtype == torch.float32:
        for norm in norms:
            norm.register_forward_hook(lambda module, x, _: rms_norm(module, x[0]))
        yield "logits, with Mortar's norms", error(model(tokens).logits, stock.logits), 1e-4


def main() -> int:
    name = sys.argv[1] if len(sys.argv) > 1 else MODEL
    torch.set_grad_enabled(False)
    print(f"{name}: the worst error, as a share of its row's largest value")
    agreed = True
    for label, dtype in (("f32", torch.float32), ("bf16", torch.bfloat16)):
        for what, worst, limit in compare(name, dtype):
            print(f"  {label:5}{what:38}{worst:9.1e}  (limit {limit:.1e})")
            agreed &= worst <= limit
    print("Mortar agrees with the model." if agreed else "Mortar does NOT agree with the model.")
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())

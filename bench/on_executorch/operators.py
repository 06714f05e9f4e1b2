"""The operators that Mortar takes, each as a model of its own at SmolLM2-135M's widths."""

from collections.abc import Callable
from typing import Any, NamedTuple

import executorch.kernels.quantized  # noqa: F401 - the out variants, for export
import torch
from torch import Tensor, nn
from transformers.models.llama.modeling_llama import LlamaRMSNorm, apply_rotary_pos_emb

HIDDEN, INTERMEDIATE, HEAD, Q_HEADS, K_HEADS = 576, 1536, 64, 9, 3

_quantized = torch.ops.quantized_decomposed
_INT8 = -128, 127, torch.int8


class Rope(nn.Module):
    def forward(self, q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> Any:
        return apply_rotary_pos_emb(q, k, cos, sin)


class SwiGlu(nn.Module):
    def forward(self, gate: Tensor, up: Tensor) -> Tensor:
        return nn.functional.silu(gate) * up


class Quantize(nn.Module):
    def forward(self, x: Tensor) -> Any:
        params = _quantized.choose_qparams_per_token_asymmetric(x, torch.int8)
        return _quantized.quantize_per_token(x, *params, *_INT8)


class Dequantize(nn.Module):
    def forward(self, codes: Tensor, scale: Tensor, zero_point: Tensor) -> Any:
        return _quantized.dequantize_per_token(codes, scale, zero_point, *_INT8, torch.float32)


class Operator(NamedTuple):
    name: str
    precision: str
    model: nn.Module
    inputs: Callable[[int], tuple[Tensor, ...]]  # for that many tokens, along the last axis but one
    exported: bool = False  # or else Mortar gets the stock program


def _normal(
    dtype: torch.dtype, width: int, *leading: tuple[int, ...]
) -> Callable[[int], tuple[Tensor, ...]]:
    return lambda tokens: tuple(torch.randn(*axes, tokens, width, dtype=dtype) for axes in leading)


def _codes(tokens: int) -> tuple[Tensor, ...]:
    scale = torch.rand(1, tokens, 1, dtype=torch.float64)
    codes = torch.randint(-128, 128, (1, tokens, HIDDEN), dtype=torch.int8)
    return codes, scale, torch.randint(-9, 9, scale.shape)


def operators() -> list[Operator]:
    found = []
    for precision, dtype in (("f32", torch.float32), ("bf16", torch.bfloat16)):
        hidden = _normal(dtype, HIDDEN, (1,))
        heads = _normal(dtype, HEAD, (1, Q_HEADS), (1, K_HEADS), (1,), (1,))
        found += [
            Operator("RMSNorm", precision, LlamaRMSNorm(HIDDEN).to(dtype), hidden, True),
            Operator("RoPE", precision, Rope(), heads, True),
            Operator("SwiGLU", precision, SwiGlu(), _normal(dtype, INTERMEDIATE, (1,), (1,)), True),
            Operator("LayerNorm", precision, nn.LayerNorm(HIDDEN, dtype=dtype), hidden),
        ]
    return [
        *found,
        Operator("Choose and quantise", "int8", Quantize(), _normal(torch.float32, HIDDEN, (1,))),
        Operator("Dequantise", "int8", Dequantize(), _codes),
    ]

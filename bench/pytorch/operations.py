"""The work that the benchmarks time: Mortar's calls on bf16, each beside its formula in PyTorch."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import mortar.torch as mt
import torch
from torch import Tensor
from torch.nn import functional

from harness.formulas import as_fp8, as_int8, normed, rotated
from mortar import Quant, Quantized

HEAD = GROUP = 128


class Operation(NamedTuple):
    name: str
    call: Callable[..., Any]
    formula: Callable[..., Any]
    tensors: tuple[Tensor, ...]


def _leaf(device: str, *shape: int) -> Tensor:
    return torch.randn(shape, device=device).bfloat16().requires_grad_()


def differentiable(tokens: int, width: int, device: str) -> Iterator[Operation]:
    leaf = partial(_leaf, device)
    x, residual, weight, bias = leaf(tokens, width), leaf(tokens, width), leaf(width), leaf(width)
    yield Operation("rms_norm", mt.rms_norm, normed, (x, weight))
    yield Operation(
        "layer_norm",
        mt.layer_norm,
        lambda x, w, b: functional.layer_norm(x, (width,), w, b),
        (x, weight, bias),
    )
    yield Operation(
        "l2_norm",
        partial(mt.l2_norm, eps=1e-12, eps_mode="floor"),
        lambda x: functional.normalize(x, dim=-1),
        (x,),
    )
    yield Operation(
        "add_rms_norm",
        mt.add_rms_norm,
        lambda x, r, w: (normed(total := x + r, w), total),
        (x, residual, weight),
    )

    # The formulas are given their tables, even where Mortar works from the positions.
    q, k = leaf(1, tokens, width // HEAD, HEAD), leaf(1, tokens, width // HEAD // 4, HEAD)
    rope, positions = mt.Rope(HEAD), torch.arange(tokens, device=device)
    cos, sin = rope.tables(positions[:, None], dtype="bf16")
    by_pair = rope.tables(positions[:, None], table="pair", dtype="bf16")
    by_tables = partial(rotated, cos=by_pair[0], sin=by_pair[1])
    yield Operation("apply_rope", partial(mt.apply_rope, cos=cos, sin=sin), by_tables, (q,))
    yield Operation("rope", partial(rope, positions=positions), by_tables, (q,))
    yield Operation(
        "qk_norm_rope",
        lambda q, k, a, b: mt.qk_norm_rope(q, k, rope, positions, q_weight=a, k_weight=b),
        lambda q, k, a, b: (by_tables(normed(q, a)), by_tables(normed(k, b))),
        (q, k, leaf(HEAD), leaf(HEAD)),
    )


def _parts(quantized: Any, *others: Tensor) -> tuple[Tensor, ...]:
    return quantized.values, quantized.scale, *others


def _quantising(
    suffix: str, quant: Quant, formula: Callable[..., Any], x: Tensor, residual: Tensor, w: Tensor
) -> Iterator[Operation]:
    yield Operation(f"quantize:{suffix}", lambda x: _parts(mt.quantize(x, quant)), formula, (x,))
    yield Operation(
        f"rms_norm:{suffix}",
        lambda x, w: _parts(mt.rms_norm(x, w, quant=quant)),
        lambda x, w: formula(normed(x, w)),
        (x, w),
    )
    yield Operation(
        f"add_rms_norm:{suffix}",
        lambda x, r, w: _parts(*mt.add_rms_norm(x, r, w, quant=quant)),
        lambda x, r, w: (*formula(normed(total := x + r, w)), total),
        (x, residual, w),
    )


def quantising(tokens: int, width: int, device: str) -> Iterator[Operation]:
    leaf = partial(_leaf, device)
    tensors = leaf(tokens, width), leaf(tokens, width), leaf(width)
    yield from _quantising("int8", Quant("int8"), as_int8, *tensors)
    yield from _quantising("fp8", Quant("fp8_e4m3"), partial(as_fp8, group=width), *tensors)
    in_groups = Quant("fp8_e4m3", group_size=GROUP)
    yield from _quantising("fp8_groups", in_groups, partial(as_fp8, group=GROUP), *tensors)
    yield Operation(
        "dequantize",
        lambda codes, scale: mt.dequantize(Quantized(codes, scale), "bf16"),
        lambda codes, scale: (codes * scale).bfloat16(),
        as_int8(tensors[0].detach()),
    )


def step(
    function: Callable[..., Any], tensors: Sequence[Tensor], dys: list[Tensor]
) -> list[Tensor]:
    """The results, and in grad mode the tensors' gradients. The first step draws `dys`."""
    result = function(*tensors)
    ys = list(result) if isinstance(result, tuple) else [result]
    if not torch.is_grad_enabled():
        return ys
    if not dys:
        dys += map(torch.randn_like, ys)
    return ys + list(torch.autograd.grad(ys, tensors, dys))


def assert_agree(own: list[Tensor], peer: list[Tensor]) -> None:
    """Loosely, as the formulas round at each step. It shows that both do the same work."""
    for got, want in zip(own, peer, strict=True):
        assert got.dtype == want.dtype
        share = 0.08 if want.dtype == torch.float8_e4m3fn else 0.03  # a step of its largest codes
        got, want = got.float(), want.float()
        torch.testing.assert_close(got, want, rtol=0, atol=share * want.abs().max().item())

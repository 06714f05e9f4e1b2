"""From the projections to the attention: the QK-norm with RoPE, and the KV cache."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

import mortar
from mortar._arrays import DTypeLike
from mortar._errors import error
from mortar._norms import NormRounding
from mortar._rope import Layout, RopeRounding

from ._arguments import as_indices, as_tensor, check_out_dtype, pair, require_tensor
from ._autograd import (
    apply_of,
    dense,
    plan,
    wanted,
    with_whole_rows,
)
from ._calls import call, register, write
from ._formulas import Results
from ._mesh import Shards
from ._norm_operator import Rows
from ._operators import Operator
from ._options import (
    Options,
    Output,
    decode,
    encode,
    float_word,
    real,
    remembered,
    word,
)
from ._rope import from_positions, positions_operand


@remembered
def _describe_heads(options: tuple[Any, ...], has_k_cache: bool, has_v_cache: bool) -> str:
    operation = "qk_norm_rope"
    rope, norm, eps, weight_offset, layout, norm_rounding, rope_rounding, out_dtype = options
    values = {
        "norm": bool(norm),
        "eps": real(operation, "eps", eps),
        "weight_offset": real(operation, "weight_offset", weight_offset),
        "layout": word(operation, "layout", layout, Layout),
        "norm_rounding": word(operation, "norm_rounding", norm_rounding, NormRounding),
        "rope_rounding": word(operation, "rope_rounding", rope_rounding, RopeRounding),
        "rope": rope,
    }
    dtype = float_word(operation, out_dtype)
    caches = ["k_cache"] * has_k_cache + ["v_cache"] * has_v_cache
    heads = [Output("q_out", "like", 0, dtype), Output("k_out", "like", 1, dtype)]
    return encode(operation, values, heads + [Output(name, "given") for name in caches])


def qk_norm_rope(
    q: Tensor,
    k: Tensor,
    rope: mortar.Rope,
    positions: Tensor | Sequence[int],
    *,
    norm: bool = True,
    q_weight: Tensor | None = None,
    k_weight: Tensor | None = None,
    eps: float = 1e-6,
    weight_offset: float = 0.0,
    layout: Layout = "bshd",
    norm_rounding: NormRounding = "once",
    rope_rounding: RopeRounding = "once",
    v: Tensor | None = None,
    k_cache: Tensor | None = None,
    v_cache: Tensor | None = None,
    slots: Tensor | Sequence[int] | None = None,
    k_scale: Tensor | float | None = None,
    v_scale: Tensor | float | None = None,
    out: tuple[Tensor, Tensor] | None = None,
    out_dtype: DTypeLike | None = None,
) -> tuple[Tensor, Tensor]:
    """RMSNorm over each head of q and k, then `rope`, then k and v into their caches, in one pass.

    q, k and the weights get gradients. Caches are for inference, on local tensors, and are
    `[blocks, block_size, heads, dim]`. Each token has a slot, `block * block_size + offset`, or -1
    for padding. An fp8 or int8 cache holds values over their scale. `out=(q, k)` is in place.
    """
    operation = "qk_norm_rope"
    if not isinstance(rope, mortar.Rope):
        got = type(rope).__name__
        raise error("invalid_argument", f"{operation}: rope must be a Rope, got {got}")
    roundings = norm_rounding, rope_rounding
    options = rope._traits[0], norm, eps, weight_offset, layout, *roundings, out_dtype
    text = _describe_heads(options, k_cache is not None, v_cache is not None)
    inputs = q, k, as_indices(positions), q_weight, k_weight
    if out is None and v is k_cache is v_cache is slots is k_scale is v_scale is None:
        results = call(QK_NORM_ROPE, text, *inputs)
        return results[0], results[1]
    outputs = [*pair(operation, out, "q, k")]
    for given in outputs if out_dtype is not None else ():
        check_out_dtype(operation, given, out_dtype)
    outputs += [cache for cache in (k_cache, v_cache) if cache is not None]
    scales = as_tensor(k_scale, torch.float32, q), as_tensor(v_scale, torch.float32, q)
    results = write(QK_NORM_ROPE, text, outputs, *inputs, v, as_indices(slots), *scales)
    return results[0], results[1]


@remembered
def _describe_caches(layout: str, has_v_cache: bool) -> str:
    values = {"layout": word("write_cache", "layout", layout, Layout)}
    caches = ["k_cache"] + ["v_cache"] * has_v_cache
    return encode("write_cache", values, [Output(name, "given") for name in caches])


def write_cache(
    k: Tensor,
    v: Tensor | None,
    *,
    k_cache: Tensor,
    v_cache: Tensor | None,
    slots: Tensor | Sequence[int],
    k_scale: Tensor | float | None = None,
    v_scale: Tensor | float | None = None,
    layout: Layout = "bshd",
) -> None:
    """Copies each token's k and v to its slot, as `qk_norm_rope` ends by doing.

    It is for inference in layers without RoPE, on local tensors. v and its cache may both be None.
    """
    require_tensor("write_cache", "k_cache", k_cache)
    caches = [k_cache] if v_cache is None else [k_cache, v_cache]
    scales = as_tensor(k_scale, torch.float32, k), as_tensor(v_scale, torch.float32, k)
    text = _describe_caches(layout, v_cache is not None)
    write(WRITE_CACHE, text, caches, k, v, as_indices(slots), *scales)


# ---- Formulas


def _heads_last(o: Options, x: Tensor) -> Tensor:
    """So that a weight for each head lines up. It is its own inverse."""
    return x.transpose(o.layout.index("h"), -2)


def _formula(
    o: Options,
    q: Tensor,
    k: Tensor,
    positions: Tensor,
    q_weight: Any,
    k_weight: Any,
    **of_caches: Any,
) -> Results:
    for name, given in of_caches.items():
        if given is not None:
            raise error("invalid_argument", f"{o.operation}: {name} must go with a cache, got none")

    def heads(x: Tensor, weight: Tensor | None) -> Tensor:
        rotation = from_positions(o, x, positions)
        if o.norm:
            step = x.dtype if o.norm_rounding != "once" else None
            y = Rows(_heads_last(o, x), "rms", o.eps).scaled(weight, o.weight_offset, None, step)
            x = _heads_last(o, y).to(x.dtype)
        return rotation.forward(x, o.rope_rounding)

    return {"q_out": heads(q, q_weight), "k_out": heads(k, k_weight)}


def _backward_formula(
    o: Options,
    dq_out: Tensor,
    dk_out: Tensor,
    q: Tensor,
    k: Tensor,
    positions: Tensor,
    q_weight: Any,
    k_weight: Any,
) -> Results:
    def heads(name: str, dy: Tensor, x: Tensor, weight: Tensor | None) -> Results:
        dy = from_positions(o, dy, positions).backward(dy)
        if not o.norm:
            return {name: dy}
        rows, dy = Rows(_heads_last(o, x), "rms", o.eps), _heads_last(o, dy)
        dx = _heads_last(o, rows.gradient(dy, weight, o.weight_offset))
        return {name: dx, f"{name}_weight": dy * rows.n}

    return heads("dq", dq_out, q, q_weight) | heads("dk", dk_out, k, k_weight)


# ---- Autograd


class _QkNormRope(Function):
    @staticmethod
    def forward(ctx: Any, text: str, q: Tensor, k: Tensor, positions: Tensor, *weights: Any) -> Any:
        results = QK_NORM_ROPE.untracked_new(text, q, k, positions, *weights)
        ctx.save_for_backward(*((q, k) if decode(text).norm else (None, None)), positions, *weights)
        *_, dq_weight, dk_weight = ctx.needs_input_grad
        of_heads = ("dq", "q", wanted(q)), ("dk", "k", wanted(k))
        of_weights = ("dq_weight", "q_weight", dq_weight), ("dk_weight", "k_weight", dk_weight)
        ctx.plan = plan(QK_NORM_ROPE_BACKWARD, text, None, *of_heads, None, *of_weights)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, dq_out: Tensor, dk_out: Tensor) -> Any:
        q, k, *rest = ctx.saved_tensors
        dys = dense(dq_out), dense(dk_out)
        heads = dys if q is None else (q, k)  # without the norm, only their shapes count
        return ctx.plan.run(*dys, *heads, *rest)


_norm_and_rotate = apply_of(_QkNormRope)


def _with_gradient(
    text: str,
    q: Tensor,
    k: Any = None,
    positions: Any = None,
    q_weight: Any = None,
    k_weight: Any = None,
) -> Any:
    row = q.shape[-1:]
    weights = (
        w if w is None or w.shape == row else with_whole_rows(row, w)[0]
        for w in (q_weight, k_weight)
    )
    return _norm_and_rotate(text, q, k, positions, *weights)


# ---- DTensors


def _refuse_caches(o: Options, **_: Any) -> list[Tensor]:
    raise error("unsupported", f"{o.operation}: caches must go with local tensors, got a DTensor")


def _sharded(
    o: Options,
    q: Tensor,
    k: Tensor,
    positions: Tensor,
    q_weight: Any,
    k_weight: Any,
    **of_caches: Any,
) -> list[Tensor]:
    if len(o.outputs) > 2 or any(each is not None for each in of_caches.values()):
        _refuse_caches(o)
    head_axis = o.layout.find("h")

    def shards_of(name: str, x: Tensor, weight: Tensor | None) -> Shards:
        rank = 0 if weight is None else weight.dim()
        axes = [*[-1] * rank, head_axis, x.dim() - 1][-rank:][:rank]
        operands = positions_operand(o, positions), (f"{name}_weight", weight, axes)
        return Shards(o.operation, 1, (name, x), *operands)

    def alone(shards: Shards, output: Output) -> Tensor:
        """As q, beside a k of no heads. The real k's few heads may be replicated."""
        outputs = [each._replace(dtype=output.dtype) for each in o.outputs]
        no_heads = shards.x.detach().narrow(head_axis, 0, 0)
        text = encode(o.operation, o.values, outputs)
        return shards.like_x(QK_NORM_ROPE(text, shards.x, no_heads, *shards.others)[0])

    both = shards_of("q", q, q_weight), shards_of("k", k, k_weight)
    return list(map(alone, both, o.outputs))


# ---- The operators. The caches count as differentiable, so that a gradient is refused, not lost.

QK_NORM_ROPE = register(
    Operator(
        "qk_norm_rope",
        ["q_out", "k_out", "k_cache", "v_cache"],
        formula=_formula,
        with_gradient=_with_gradient,
        sharded=_sharded,
    )
)
QK_NORM_ROPE_BACKWARD = register(
    Operator(
        "qk_norm_rope_backward",
        ["dq", "dk"],
        summed=["dq_weight", "dk_weight"],
        formula=_backward_formula,
    )
)
WRITE_CACHE = register(Operator("write_cache", ["k_cache", "v_cache"], sharded=_refuse_caches))

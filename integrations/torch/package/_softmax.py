"""Softmax, and its logarithm."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor
from torch.autograd import Function

from mortar._arrays import DTypeLike

from ._autograd import (
    OneCall,
    apply_of,
    backward_text,
    dense,
    plan,
    refuse_stats,
)
from ._calls import call, register, write_one
from ._formulas import Results, refuse_split, wide
from ._mesh import Shards, cut_back, widened
from ._operators import Operator
from ._options import (
    WORDS,
    Options,
    Output,
    encode,
    float_word,
    real,
    remembered,
)
from ._stats import whole_rows


@remembered
def _describe(scale: float, log: bool, out_dtype: DTypeLike | None) -> str:
    values = {"scale": real("softmax", "scale", scale), "log": bool(log)}
    return encode("softmax", values, [Output("out", dtype=float_word("softmax", out_dtype))])


def softmax(
    x: Tensor,
    *,
    scale: float = 1.0,
    log: bool = False,
    stats: Tensor | None = None,
    out: Tensor | None = None,
    out_dtype: DTypeLike | None = None,
) -> Tensor:
    """The softmax of `scale * x` over the last axis, or its logarithm.

    `out` and `stats`, the combined statistics of a split row, are refused beside a gradient.
    """
    text, inputs = _describe(scale, log, out_dtype), (x,) if stats is None else (x, stats)
    if out is None:
        return call(SOFTMAX, text, *inputs)[0]
    return write_one(SOFTMAX, text, out, out_dtype, *inputs)


# ---- Formulas


def _formula(o: Options, x: Tensor, stats: Any) -> Results:
    refuse_split(o, stats)
    z = wide(x) * o.scale
    return {"out": z.log_softmax(-1) if o.log else z.softmax(-1)}


def _backward_formula(o: Options, dy: Tensor, y: Tensor, row_sums: Any) -> Results:
    refuse_split(o, row_sums, is_split="row_sums_out" in o.names)
    dy, y = wide(dy), wide(y)
    if o.log:
        return {"dx": o.scale * (dy - y.exp() * dy.sum(-1, keepdim=True))}
    return {"dx": o.scale * y * (dy - (dy * y).sum(-1, keepdim=True))}


# ---- Autograd


class _Softmax(OneCall):
    @staticmethod
    def forward(ctx: Any, text: str, x: Tensor) -> Any:
        (y,) = SOFTMAX.untracked_new(text, x)
        ctx.save_for_backward(y)
        ctx.plan = plan(SOFTMAX_BACKWARD, text, None, ("dx", "y", x.dtype))
        return (y,)


_softmax = apply_of(_Softmax)


def _with_gradient(text: str, x: Tensor, stats: Any = None) -> Any:
    refuse_stats(text, stats)
    return _softmax(text, x)


# ---- DTensors


class _SplitSoftmax(Function):
    @staticmethod
    def forward(
        ctx: Any, text: str, add_up: Callable[[Tensor], Tensor], x: Tensor, stats: Tensor
    ) -> Any:
        y = cut_back(SOFTMAX(text, widened(x), stats)[0], x)
        ctx.save_for_backward(y)
        ctx.text, ctx.add_up, ctx.dtype = text, add_up, x.dtype
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        inputs = [widened(each) for each in (dense(dy), *ctx.saved_tensors)]
        first = backward_text(ctx.text, [Output("row_sums_out", "groups", 0, "f32")])
        row_sums = ctx.add_up(*SOFTMAX_BACKWARD(first, *inputs))
        second = backward_text(ctx.text, [Output("dx", "like", 1, WORDS[ctx.dtype])])
        (dx,) = SOFTMAX_BACKWARD(second, *inputs, row_sums)
        return None, None, cut_back(dx, dy), None


def _sharded(o: Options, x: Tensor, stats: Any) -> list[Tensor]:
    shards = Shards(o.operation, 0, ("x", x))
    shards.refuse_stats(stats)
    if not (splitting := shards.splitting(-1)):
        return [shards.like_x(*SOFTMAX(o.text, shards.x))]
    stats = whole_rows(shards, shards.x, {"kind": "softmax", "axis": -1, "scale": o.scale})
    add_up = partial(shards.all_reduce, mesh_axes=splitting)
    return [shards.like_x(_SplitSoftmax.apply(o.text, add_up, shards.x, stats))]


# ---- The operators

SOFTMAX = register(
    Operator("softmax", ["out"], formula=_formula, with_gradient=_with_gradient, sharded=_sharded)
)
SOFTMAX_BACKWARD = register(Operator("softmax_backward", ["dx"], formula=_backward_formula))

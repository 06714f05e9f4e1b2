"""The residual add."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.autograd import Function

from ._arguments import require_tensor
from ._autograd import (
    apply_of,
    dense,
    plan,
    wanted,
    with_whole_rows,
)
from ._calls import call, register, write
from ._formulas import Results, wide
from ._mesh import Shards, beside_x, widened
from ._operators import Operator
from ._options import (
    Options,
    Output,
    encode,
)

SUM = encode("add", {}, [Output("out", source=1)])


def add(
    x: Tensor, residual: Tensor, *, x_scale: Tensor | None = None, out: Tensor | None = None
) -> Tensor:
    """`residual + x_scale * x` in f32, rounded to the residual's dtype. `out` may be either."""
    require_tensor("add", "residual", residual)
    inputs = (x, residual) if x_scale is None else (x, residual, x_scale)
    if out is None:
        return call(ADD, SUM, *inputs)[0]
    return write(ADD, SUM, [out], *inputs)[0]


# ---- Formulas


def add_formula(o: Options, x: Tensor, residual: Tensor, x_scale: Any) -> Results:
    term = x.float() if x_scale is None else wide(x) * wide(x_scale)
    return {"out": (term + residual.float()).float().to(residual.dtype)}


def _backward_formula(o: Options, dy: Tensor, x: Tensor, x_scale: Tensor) -> Results:
    return {"dx": wide(dy) * wide(x_scale), "dx_scale": wide(dy) * wide(x)}


# ---- Autograd


def gradients_of_term(needs: Sequence[bool], dsum: Any, x: Any, x_scale: Any) -> Any:
    """Those of x and x_scale, from the sum's."""
    if x_scale is None or dsum is None or not any(needs):
        return dsum if needs[0] else None, None
    gradients = ("dx", "x", needs[0]), ("dx_scale", "x_scale", needs[1])
    return plan(ADD_BACKWARD, SUM, *gradients).run(dense(dsum), x, x_scale)


def trainable_scale(x: Tensor, x_scale: Any) -> Any:
    return with_whole_rows(x.shape[-1:], x_scale)[0] if wanted(x_scale) else x_scale


class _Add(Function):
    @staticmethod
    def forward(ctx: Any, text: str, x: Tensor, residual: Tensor, x_scale: Any) -> Any:
        ctx.save_for_backward(None if x_scale is None else x, x_scale)
        return tuple(ADD.untracked_new(text, x, residual, x_scale))

    @staticmethod
    def backward(ctx: Any, dsum: Tensor) -> Any:
        dx, dx_scale = gradients_of_term(ctx.needs_input_grad[1::2], dsum, *ctx.saved_tensors)
        return None, dx, dsum, dx_scale


_add = apply_of(_Add)


def _with_gradient(text: str, x: Tensor, residual: Tensor, x_scale: Any = None) -> Any:
    return _add(text, x, residual, trainable_scale(x, x_scale))


# ---- DTensors


def _sharded(o: Options, x: Tensor, **others: Any) -> list[Tensor]:
    shards = Shards(o.operation, 0, ("x", x), *beside_x(**others))
    return shards.outputs(o, ADD(o.text, *map(widened, (shards.x, *shards.others))))


# ---- The operators

ADD = register(
    Operator("add", ["out"], formula=add_formula, with_gradient=_with_gradient, sharded=_sharded)
)
ADD_BACKWARD = register(
    Operator("add_backward", ["dx"], summed=["dx_scale"], formula=_backward_formula)
)

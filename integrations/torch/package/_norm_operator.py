"""The one operator behind all the functions of `_norms.py`.

For its gradient a norm saves only what it read: its statistics are measured again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch._C import _any_requires_grad
from torch.autograd import Function, forward_ad
from torch.compiler import is_compiling

from mortar._activations import Activation
from mortar._core import STATS_WIDTH
from mortar._norms import NormRounding
from mortar._torch import is_intercepted

from ._activations import ACTIVATE, value_and_slope
from ._add import ADD, SUM, add_formula, gradients_of_term, trainable_scale
from ._autograd import (
    OneCall,
    Plan,
    apply_of,
    backward_text,
    dense,
    plan,
    refuse_stats,
    wanted,
    with_whole_rows,
)
from ._calls import LOCAL, call, divert, diverted, register
from ._formulas import Results, refuse_split, rounded, wide
from ._mesh import Shards, beside_x, cut_back, widened
from ._operators import Operator, needs_gradient
from ._options import (
    WORDS,
    Options,
    Output,
    decode,
    encode,
    integer,
    real,
    remember,
    remembered,
    word,
)
from ._quantize import (
    QuantizingOperator,
    describe_ending,
)
from ._stats import whole_rows


@remembered
def describe_norm(options: tuple[Any, ...], quantizer: Any = None, rule: str = "like") -> str:
    """The outputs are y or its codes, then the sum, and then the statistics."""
    operation, eps, weight_offset, rounding, axis, return_stats, out_dtype, *gate = options
    kind, axis = operation.split("_")[-2], integer(operation, "axis", axis)
    ending, outputs = describe_ending(operation, quantizer, out_dtype, rule)
    values = {
        "kind": kind,
        "eps": real(operation, "eps", eps),
        "weight_offset": real(operation, "weight_offset", weight_offset),
        "rounding": word(operation, "rounding", rounding, NormRounding),
        "axis": axis,
        "gate_kind": word(operation, "gate_kind", gate[0], Activation) if gate else None,
        "gate_first": bool(gate[1]) if gate else None,
    }
    if operation.startswith("add"):
        outputs.append(Output("residual_out", source=1))
    if return_stats:
        names = ["mean", "inv_std"] if kind == "layer" else ["inv_std"]
        outputs += [Output(name, "statistic", 0, "f32", axis) for name in names]
    return encode(operation, {**values, **ending}, outputs)


_texts: dict[tuple[Any, ...], str] = {}


def plain_norm(options: tuple[Any, ...], x: Tensor, weight: Any, bias: Any) -> Any:
    """The usual eager call, with as little Python as will do. `call` explains any error."""
    if not is_compiling() and forward_ad._current_level < 0:
        try:
            text = _texts[options]
            if not (is_grad_enabled() and _any_requires_grad(x, weight, bias)):
                return _untracked_plain(text, x, weight, bias)
            axis = options[4]
            if (
                type(x) is Tensor
                and type(weight) in LOCAL
                and type(bias) in LOCAL
                and weight.shape == x.shape[axis:]
                and (bias is None or bias.shape == weight.shape)
                and not is_intercepted()
            ):
                return _plain(text, x, weight, bias)
        except KeyError:
            remember(_texts, options, describe_norm(options))
        except (TypeError, AttributeError, RuntimeError):
            pass
    inputs = (x, None, weight) if bias is None else (x, None, weight, bias)
    return call(NORM, describe_norm(options), *inputs)[0]


# ---- Formulas


class Rows:
    """A tensor's rows, normalised."""

    def __init__(self, x: Tensor, kind: str, eps: float, axis: int = -1) -> None:
        x, self.kind, self.axes = wide(x), kind, tuple(range(axis % x.dim(), x.dim()))
        self.mean = self.total(x)
        centred = x - self.mean if kind == "layer" else x
        self.squares, self.floor = self.total(centred * centred), eps * eps
        size = self.squares.clamp(min=self.floor) if kind == "l2_floor" else self.squares + eps
        self.inv_std = size.rsqrt()
        self.n = centred * self.inv_std

    def total(self, x: Tensor) -> Tensor:
        return (x.sum if self.kind.startswith("l2") else x.mean)(self.axes, keepdim=True)

    def scaled(
        self, weight: Tensor | None, offset: float, bias: Tensor | None, step: torch.dtype | None
    ) -> Tensor:
        y = rounded(self.n, step)
        y = y if weight is None else y * (wide(weight) + offset)
        return y if bias is None else rounded(y, step) + wide(bias)

    def gradient(self, dy: Tensor, weight: Tensor | None, offset: float) -> Tensor:
        g = dy if weight is None else dy * (wide(weight) + offset)
        slope = self.total(g * self.n)
        if self.kind == "l2_floor":
            slope = slope * (self.squares > self.floor)
        return self.inv_std * ((g - self.total(g) if self.kind == "layer" else g) - self.n * slope)


def _formula(
    o: Options,
    x: Tensor,
    residual: Any,
    weight: Any,
    bias: Any,
    stats: Any,
    x_scale: Any,
    gate: Any,
    **_: None,
) -> Results:
    refuse_split(o, stats)
    seen = x if residual is None else add_formula(o, x, residual, x_scale)["out"]
    step = seen.dtype if o.rounding != "once" else None
    factor: Any = None if gate is None else value_and_slope(o.gate_kind, wide(gate))[0]
    rows = Rows(wide(seen) * factor if o.gate_first else seen, o.kind, o.eps, o.axis)
    y = rows.scaled(weight, o.weight_offset, bias, step)
    return {
        "out": y if gate is None or o.gate_first else rounded(y, step) * factor,
        "residual_out": seen,
        "mean": rows.mean.detach(),
        "inv_std": rows.inv_std.detach(),
    }


def _backward_formula(
    o: Options,
    dy: Tensor,
    x: Tensor,
    weight: Any,
    dsum: Any,
    stats: Any,
    row_sums: Any,
    gate: Any,
    bias: Any,
) -> Results:
    refuse_split(o, stats)
    dy, x = wide(dy), wide(x)
    factor, slope = (1, 0) if gate is None else value_and_slope(o.gate_kind, wide(gate))
    rows = Rows(x * factor if o.gate_first else x, o.kind, o.eps, o.axis)
    at_norm = dy if o.gate_first else dy * factor
    dx = rows.gradient(at_norm, weight, o.weight_offset) + (0 if dsum is None else dsum)
    results = {"dx": dx, "dresidual": dx, "dweight": at_norm * rows.n, "dbias": at_norm}
    if o.gate_first:
        results |= {"dx": dx * factor, "dgate": dx * x * slope}
    elif gate is not None:
        results["dgate"] = dy * rows.scaled(weight, o.weight_offset, bias, None) * slope
    return results


# ---- Autograd


class _Norm(OneCall):
    @staticmethod
    def forward(ctx: Any, text: str, x: Tensor, weight: Any, bias: Any) -> Any:
        y = _untracked_plain(text, x, weight, bias)
        ctx.save_for_backward(x, weight)
        ctx.plan = _plain_plan(text, ctx.needs_input_grad, None if bias is None else bias.dtype)
        return y


@lru_cache(1024)
def _plain_plan(text: str, needs: tuple[bool, ...], bias: torch.dtype | None) -> Plan:
    _, dx, dweight, dbias = needs
    affine = ("dweight", "weight", dweight), ("dbias", "weight", dbias and bias)
    return plan(NORM_BACKWARD, text, None, ("dx", "x", dx), *affine)


class _FusedNorm(Function):
    """With a residual, a gate, statistics or codes."""

    @staticmethod
    def forward(ctx: Any, text: str, inputs: tuple[Any, ...], *differentiable: Any) -> Any:
        x, residual, weight, bias, x_scale, gate = differentiable
        results, names = NORM.untracked_new(text, *inputs), decode(text).names
        ctx.y = names.index("out") if "out" in names else None
        ctx.sum = None if residual is None else names.index("residual_out")
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(
            *(each for i, each in enumerate(results) if i not in (ctx.y, ctx.sum))
        )
        of_term = None if x_scale is None else x, x_scale
        if ctx.y is None:
            ctx.save_for_backward(*of_term)
            return tuple(results)
        seen = x if residual is None else results[ctx.sum]
        ctx.save_for_backward(*of_term, seen, weight, gate, None if gate is None else bias)
        dx, dresidual = wanted(x), wanted(residual)
        if x_scale is not None:  # then the norm gives only the sum's gradient
            dx = dresidual = residual.dtype
        ctx.share_a_gradient = dx == dresidual
        ctx.plan = plan(
            NORM_BACKWARD,
            text,
            ("dx", "x", dx),
            ("dresidual", "x", None if ctx.share_a_gradient else dresidual),
            ("dweight", "weight", wanted(weight)),
            ("dbias", "weight", wanted(bias)),
            ("dgate", "gate", wanted(gate)),
        )
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *dys: Any) -> Any:
        dy = None if ctx.y is None else dys[ctx.y]
        dx = dresidual = dsum = None if ctx.sum is None else dys[ctx.sum]
        dweight = dbias = dgate = None
        term, x_scale, *of_norm = ctx.saved_tensors
        if dy is not None:
            seen, weight, gate, bias = of_norm
            dsum = None if dsum is None else dense(dsum)
            inputs = dense(dy), seen, weight, dsum, None, None, gate, bias
            dx, dresidual, dweight, dbias, dgate = ctx.plan.run(*inputs)
            dresidual = dx if ctx.share_a_gradient else dresidual
        needs_x, needs_residual, _, _, needs_scale, _ = ctx.needs_input_grad[2:]
        dx, dx_scale = gradients_of_term((needs_x, needs_scale), dx, term, x_scale)
        dresidual = dresidual if needs_residual else None
        return None, None, dx, dresidual, dweight, dbias, dx_scale, dgate


_plain, _fused = apply_of(_Norm), apply_of(_FusedNorm)


def _trainable_affine(x: Tensor, axis: int, offset: float, weight: Any, bias: Any) -> Sequence[Any]:
    """The backward operator takes the shape of both gradients from the weight."""
    if weight is None and wanted(bias):
        weight = torch.full_like(bias.detach(), 1 - offset)
    return with_whole_rows(x.shape[axis:], weight, bias)


def _with_gradient(
    text: str, x: Tensor, residual: Any = None, weight: Any = None, bias: Any = None, *rest: Any
) -> Any:
    o = decode(text)
    row = x.shape[o.values["axis"] :]
    has_one_row = weight is not None and weight.shape == row and (bias is None or bias.shape == row)
    if not (has_one_row or weight is bias is None):
        weight, bias = _trainable_affine(x, o.axis, o.weight_offset, weight, bias)
    if len(o.names) == 1 and all(each is None for each in rest):
        return (_plain(text, x, weight, bias),)
    inputs: tuple[Any, ...] = x, residual, weight, bias
    x_scale = gate = None
    if rest:
        given = NORM.named((*inputs, *rest))
        if not o.quant:
            refuse_stats(text, given["stats"])
        x_scale = given["x_scale"] = trainable_scale(x, given["x_scale"])
        inputs, gate = tuple(given.values()), given["gate"]
    return _fused(text, inputs, x, residual, weight, bias, x_scale, gate)


# ---- DTensors


class _SplitNorm(Function):
    @staticmethod
    def forward(
        ctx: Any, text: str, add_up: Callable[[Tensor], Tensor], stats: Tensor, *operands: Any
    ) -> Any:
        x, gate, weight, bias = operands
        results = NORM(text, *NORM.ordered(x=x, weight=weight, bias=bias, stats=stats, gate=gate))
        ctx.save_for_backward(x, weight, stats, gate, None if gate is None else bias)
        ctx.text, ctx.add_up, ctx.dtypes = text, add_up, [wanted(each) for each in operands]
        ctx.mark_non_differentiable(*results[1:])
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, dy: Tensor, *unused: Tensor) -> Any:
        """The first call gives this rank's sums, and the second needs those of all ranks."""
        x, weight, stats, gate, bias = ctx.saved_tensors
        inputs = partial(
            NORM_BACKWARD.ordered,
            dy=dense(dy),
            x=x,
            weight=weight,
            stats=stats,
            gate=gate,
            bias=bias,
        )
        dx, dgate, dweight, dbias = ctx.dtypes
        place = NORM_BACKWARD.inputs.index
        affine = [
            Output(name, "like", place("weight"), WORDS[dtype])
            for name, dtype in (("dweight", dweight), ("dbias", dbias))
            if dtype
        ]
        two_per_row = Output("row_sums_out", "groups", place("stats"), "f32", STATS_WIDTH // 2)
        *sums, row_sums = NORM_BACKWARD(backward_text(ctx.text, [*affine, two_per_row]), *inputs())
        of_affine = [sums.pop(0) if dtype else None for dtype in (dweight, dbias)]
        of_rows = None, None
        if dx or dgate:
            second = plan(NORM_BACKWARD, ctx.text, ("dx", "x", dx), ("dgate", "gate", dgate))
            of_rows = second.run(*inputs(row_sums=ctx.add_up(row_sums)))
        return None, None, None, *of_rows, *of_affine


def _split(o: Options, shards: Shards) -> list[Tensor]:
    axis = o.axis % shards.whole.dim() - shards.whole.dim()
    x, residual, weight, bias, x_scale, gate = (
        widened(each, axis) for each in (shards.x, *shards.others)
    )
    seen = measured = x if residual is None else ADD(SUM, x, residual, x_scale)[0]
    if o.gate_first:
        product = encode(o.operation, {"kind": o.gate_kind}, [Output("out", dtype="f32")])
        (measured,) = ACTIVATE(product, gate.detach(), x.detach())
    kind = {"kind": o.kind.removesuffix("_floor"), "axis": axis}
    stats = whole_rows(shards, cut_back(measured, shards.x), kind)
    y, *statistics = (each for each in o.outputs if each.name != "residual_out")
    outputs = [y._replace(dtype=WORDS[y.dtype_beside([x])]), *statistics]
    if needs_gradient(weight, bias):
        weight, bias = _trainable_affine(seen, axis, o.weight_offset, weight, bias)
    add_up = partial(shards.all_reduce, mesh_axes=shards.splitting(axis))
    text = encode(o.operation, o.values, outputs)
    normed, *rest = _SplitNorm.apply(text, add_up, stats, seen, gate, weight, bias)
    return [normed, *rest] if residual is None else [normed, seen, *rest]


def _sharded(o: Options, x: Tensor, stats: Any, **given: Any) -> list[Tensor]:
    others = {name: given[name] for name in ("residual", "weight", "bias", "x_scale", "gate")}
    shards = Shards(o.operation, 0, ("x", x), *beside_x(**others))
    shards.refuse_stats(stats)
    if not -x.dim() <= o.axis < x.dim():
        expected = f"axis must be from {-x.dim()} to {x.dim() - 1}"
        shards.refuse(f"{expected}, got {o.axis}", "out_of_range")
    if splitting := shards.splitting(o.axis):
        return shards.outputs(o, _split(o, shards), splitting)
    local = dict(zip(others, shards.others, strict=True))
    return shards.outputs(o, NORM(o.text, *NORM.ordered(x=shards.x, **local)))


# ---- The operators

NORM = register(
    QuantizingOperator(
        "norm",
        ["out", "residual_out", "float_out"],
        formula=_formula,
        with_gradient=_with_gradient,
        sharded=_sharded,
    )
)
NORM_BACKWARD = register(
    Operator(
        "norm_backward",
        ["dx", "dresidual", "dgate"],
        summed=["dweight", "dbias"],
        formula=_backward_formula,
    )
)


def _divert_plain(text: str, x: Tensor, weight: Any, bias: Any) -> Tensor:
    return diverted(NORM, text, x, None, weight, bias)[0]


_untracked_plain = torch.ops.mortar.norm.untracked_plain._op
divert("norm.untracked_plain", _divert_plain)

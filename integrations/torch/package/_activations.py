"""Activations, plain and gated."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypedDict, overload

import torch
from torch import Tensor

from mortar import Quant, Quantized
from mortar._activations import Activation, ActivationRounding
from mortar._arrays import DTypeLike

from ._arguments import check_out_dtype
from ._autograd import (
    OneCall,
    apply_of,
    plan,
)
from ._calls import call, register, write
from ._formulas import Results, exports_onnx, rounded, wide
from ._mesh import Shards, beside_x, widened
from ._operators import Operator
from ._options import (
    Options,
    decode,
    encode,
    real,
    real_or_none,
    remembered,
    with_output,
    word,
)
from ._quantize import (
    QuantizingOperator,
    as_quant,
    as_quantized,
    code_outputs,
    describe_ending,
    float_out_of,
    settings_of,
    static_parameters,
)

if TYPE_CHECKING:
    from typing_extensions import Unpack


class _Options(TypedDict, total=False):
    """Those that don't change what kind of result there is."""

    kind: Activation
    alpha: float
    x_limit: float | None
    activation_limit: float | None
    up_limit: float | None
    up_offset: float
    rounding: ActivationRounding
    smooth: Tensor | None
    float_out: Tensor | None
    out_dtype: DTypeLike | None


@remembered
def describe_activation(
    options: tuple[Any, ...], out_dtype: DTypeLike | None = None, quantizer: Any = None
) -> str:
    operation = "activate"
    kind, alpha, x_limit, activation_limit, up_limit, up_offset, rounding = options
    ending, outputs = describe_ending(operation, quantizer, out_dtype)
    values = {
        "kind": word(operation, "kind", kind, Activation),
        "alpha": real(operation, "alpha", alpha),
        "x_limit": real_or_none(operation, "x_limit", x_limit),
        "activation_limit": real_or_none(operation, "activation_limit", activation_limit),
        "up_limit": real_or_none(operation, "up_limit", up_limit),
        "up_offset": real(operation, "up_offset", up_offset),
        "rounding": word(operation, "rounding", rounding, ActivationRounding),
    }
    return encode(operation, {**values, **ending}, outputs)


@overload
def activate(
    x: Tensor, up: Tensor | None = ..., *, out: Tensor | None = ..., **options: Unpack[_Options]
) -> Tensor: ...
@overload
def activate(
    x: Tensor,
    up: Tensor | None = ...,
    *,
    quant: Quant | str,
    out: Quantized | None = ...,
    **options: Unpack[_Options],
) -> Quantized: ...
@overload
def activate(
    x: Tensor,
    up: Tensor | None = ...,
    *,
    quant: Quant | str | None = ...,
    out: Any = ...,
    **options: Unpack[_Options],
) -> Any: ...
def activate(
    x: Tensor,
    up: Tensor | None = None,
    *,
    kind: Activation = "silu",
    alpha: float = 1.0,
    x_limit: float | None = None,
    activation_limit: float | None = None,
    up_limit: float | None = None,
    up_offset: float = 0.0,
    rounding: ActivationRounding = "once",
    quant: Quant | str | None = None,
    smooth: Tensor | None = None,
    float_out: Tensor | None = None,
    out: Any = None,
    out_dtype: DTypeLike | None = None,
) -> Tensor | Quantized:
    """`min(f(min(x, x_limit)), activation_limit) * (clamp(up, -up_limit, up_limit) + up_offset)`.

    silu is `x * sigmoid(alpha * x)`. `rounding="before_up"` is the order of transformers' MLPs, and
    "each_step" that of its gpt-oss. x and `up` get gradients, for which only they are saved.
    With `quant` the result is a `Quantized`, and `float_out` gets the floats, before `smooth`.
    """
    options = kind, alpha, x_limit, activation_limit, up_limit, up_offset, rounding
    if quant is None and smooth is float_out is out is None:
        return call(ACTIVATE, describe_activation(options, out_dtype), x, up)[0]
    outputs, settings = [out], None
    static: tuple[Any, ...] = None, None, None
    if quant is not None:
        quant = as_quant(quant)
        settings = settings_of("activate", quant, out)
        outputs, static = code_outputs(settings, out), static_parameters(quant, x)
    elif out_dtype is not None:
        check_out_dtype("activate", out, out_dtype)
    if float_out is not None:
        floats, out_dtype = float_out_of("activate", float_out, out_dtype)
    text, inputs = describe_activation(options, out_dtype, settings), (x, up, *static, smooth)
    if float_out is not None:
        text, outputs = with_output(text, floats), [*outputs, float_out]
    if out is None and float_out is None:
        results = call(ACTIVATE, text, *inputs)
    else:
        results = write(ACTIVATE, text, outputs, *inputs)
    return results[0] if quant is None else as_quantized(results, quant, out)


# ---- Formulas

_ROOT = math.sqrt(2 / math.pi)


def _share(kind: str, alpha: float, x: Tensor) -> tuple[Tensor, Tensor]:
    """What these kinds multiply x by, and its slope."""
    if kind == "gelu":
        z = x / math.sqrt(2)
        twice = 1 + z.erf() if exports_onnx() else (-z).erfc()
        return twice / 2, (-z * z).exp() * _ROOT / 2
    t = alpha * x if kind == "silu" else 2 * _ROOT * (x + 0.044715 * x * x * x)
    rate = alpha if kind == "silu" else 2 * _ROOT * (1 + 3 * 0.044715 * x * x)
    return t.sigmoid(), rate * t.sigmoid() * (-t).sigmoid()


def value_and_slope(kind: str, x: Tensor, alpha: float = 1.0) -> tuple[Tensor, Tensor]:
    if kind == "sigmoid":
        return x.sigmoid(), x.sigmoid() * (-x).sigmoid()
    if kind == "relu":
        return x.relu(), (x > 0).to(x.dtype)
    if kind == "relu2":
        return x.relu() * x.relu(), 2 * x.relu()
    share, rise = _share(kind, alpha, x)
    return x * share, share + x * rise


def _at_most(x: Tensor, limit: float | None) -> Tensor:
    """Whether `clamp` has a gradient on its limit depends on torch's version."""
    return x if limit is None else x.masked_fill(x >= limit, limit)


def _factor(o: Options, up: Tensor) -> Tensor:
    clamped = -_at_most(-_at_most(wide(up), o.up_limit), o.up_limit)
    return clamped + o.up_offset if o.up_offset else clamped


def _formula(o: Options, x: Tensor, up: Any, **_: None) -> Results:
    step, limited = x.dtype if o.rounding != "once" else None, _at_most(wide(x), o.x_limit)
    if o.rounding == "each_step" and o.kind == "silu":
        a = limited * rounded(rounded(o.alpha * limited, step).sigmoid(), step)
    else:
        a = value_and_slope(o.kind, limited, o.alpha)[0]
    a = rounded(_at_most(a, o.activation_limit), step)
    if up is None:
        return {"out": a}
    return {"out": a * rounded(_factor(o, up), step if o.rounding == "each_step" else None)}


def _backward_formula(o: Options, dy: Tensor, x: Tensor, up: Any) -> Results:
    def unless(gradient: Tensor, value: Tensor, limit: float | None) -> Tensor:
        return gradient if limit is None else gradient.masked_fill(value >= limit, 0)

    dy, x = wide(dy), wide(x)
    a, slope = value_and_slope(o.kind, _at_most(x, o.x_limit), o.alpha)
    dx = unless(unless(dy * slope, x, o.x_limit), a, o.activation_limit)
    if up is None:
        return {"dx": dx}
    dup = unless(dy * _at_most(a, o.activation_limit), up.abs(), o.up_limit)
    return {"dx": dx * _factor(o, up), "dup": dup}


# ---- Autograd


@lru_cache(1024)
def _is_plain_relu(text: str) -> bool:
    o = decode(text)
    keeps_dtype = o.outputs[0].dtype == "none"
    return o.kind == "relu" and o.x_limit is o.activation_limit is None and keeps_dtype


class _Activate(OneCall):
    @staticmethod
    def forward(ctx: Any, text: str, x: Tensor, up: Any) -> Any:
        (y,) = ACTIVATE.untracked_new(text, x, up)
        # As in torch, a plain relu keeps its result, which the next layer keeps anyway.
        ctx.save_for_backward(y if up is None and _is_plain_relu(text) else x, up)
        _, dx, dup = ctx.needs_input_grad
        ctx.plan = plan(ACTIVATE_BACKWARD, text, None, ("dx", "x", dx), ("dup", "up", dup))
        return (y,)


_activate = apply_of(_Activate)


def _with_gradient(text: str, x: Tensor, up: Any = None, *of_quantizer: Any) -> Any:
    if "quant" not in decode(text).values and all(each is None for each in of_quantizer):
        return _activate(text, x, up)
    with torch.no_grad():  # codes have none
        return ACTIVATE.untracked_new(text, x, up, *of_quantizer)


# ---- DTensors


def _sharded(o: Options, x: Tensor, up: Any, **_: None) -> list[Tensor]:
    shards = Shards(o.operation, 0, ("x", x), *beside_x(up=up))
    return shards.outputs(o, ACTIVATE(o.text, *map(widened, (shards.x, *shards.others))))


# ---- The operators

ACTIVATE = register(
    QuantizingOperator(
        "activate",
        ["out", "float_out"],
        formula=_formula,
        with_gradient=_with_gradient,
        sharded=_sharded,
    )
)
ACTIVATE_BACKWARD = register(
    Operator("activate_backward", ["dx", "dup"], formula=_backward_formula)
)

from __future__ import annotations

from typing import Any, Literal, TypeAlias

from mortar import _core
from mortar._arrays import Array, DTypeLike, as_kind_of, float_output
from mortar._formats import Quant, Quantized, as_quant
from mortar._quantize import quantized_arrays, quantized_result, rounding_dtype

Activation: TypeAlias = Literal["silu", "gelu", "gelu_tanh", "relu", "relu2", "sigmoid"]
ActivationRounding: TypeAlias = Literal["once", "before_up", "each_step"]


def activate(
    x: Array,
    up: Array | None = None,
    *,
    kind: Activation = "silu",
    alpha: float = 1.0,
    x_limit: float | None = None,
    activation_limit: float | None = None,
    up_limit: float | None = None,
    up_offset: float = 0.0,
    rounding: ActivationRounding = "once",
    quant: Quant | str | None = None,
    smooth: Array | None = None,
    float_out: Array | None = None,
    out: Array | Quantized | None = None,
    out_dtype: DTypeLike | None = None,
) -> Any:
    """`min(f(min(x, x_limit)), activation_limit) * (clamp(up, -up_limit, up_limit) + up_offset)`.

    silu is `x * sigmoid(alpha * x)`. `rounding="before_up"` is the order of transformers' MLPs, and
    "each_step" that of its gpt-oss. x and `up` may be parts of one array, and `out` may be either.
    With `quant` the result is a `Quantized`, and `float_out` gets the floats, before `smooth`.
    """
    y: Any = out
    rounded_to = fields = arrays = None
    if quant is not None:
        quant = as_quant(quant)
        y, arrays = None, quantized_arrays("activate", x, quant, out)
        rounded_to, fields = rounding_dtype("activate", out_dtype), quant._fields_for(x)
    elif out is None or out_dtype is not None:
        y = float_output("activate", x, out, out_dtype)
    _core.activate(
        x, up, kind, alpha, x_limit, activation_limit, up_limit, up_offset, rounding,
        y, rounded_to, fields, arrays, smooth, float_out,
    )  # fmt: skip
    if quant is not None and arrays is not None:
        return quantized_result(x, quant, out, arrays)
    return as_kind_of(x, y) if out is None else out

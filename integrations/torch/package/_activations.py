from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypedDict, overload

from torch import Tensor

from mortar import Quant, Quantized
from mortar._activations import Activation, ActivationRounding
from mortar._arrays import DTypeLike

from ._arguments import check_out_dtype
from ._calls import call, write
from ._operators import ACTIVATE
from ._options import encode, real, real_or_none, remembered, word
from ._quantize import (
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
    outputs, settings, ending = [out], None, ""
    static: tuple[Any, ...] = None, None, None
    if quant is not None:
        quant = as_quant(quant)
        settings = settings_of("activate", quant, out)
        outputs, static = code_outputs(settings, out), static_parameters(quant, x)
    elif out_dtype is not None:
        check_out_dtype("activate", out, out_dtype)
    if float_out is not None:
        ending, out_dtype = float_out_of("activate", float_out, out_dtype)
        outputs.append(float_out)
    text, inputs = (
        describe_activation(options, out_dtype, settings) + ending,
        (x, up, *static, smooth),
    )
    if out is None and float_out is None:
        results = call(ACTIVATE, text, *inputs)
    else:
        results = write(ACTIVATE, text, outputs, *inputs)
    return results[0] if quant is None else as_quantized(results, quant, out)

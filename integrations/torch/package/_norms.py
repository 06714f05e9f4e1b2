"""The norms' public functions. `_norm_operator.py` has all that is behind them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict, overload

from torch import Tensor

from mortar import Quant, Quantized
from mortar._activations import Activation
from mortar._arrays import DTypeLike
from mortar._norms import NormRounding

from ._arguments import check_out_dtype, require_tensor
from ._calls import call, write, write_one
from ._norm_operator import NORM, describe_norm, plain_norm
from ._options import (
    Output,
    encode,
    float_word,
    real,
    remembered,
    with_output,
    word,
)
from ._quantize import (
    as_quant,
    as_quantized,
    code_outputs,
    float_out_of,
    settings_of,
    static_parameters,
)

if TYPE_CHECKING:
    from typing_extensions import Unpack

EpsMode: TypeAlias = Literal["inside", "floor"]


class _Options(TypedDict, total=False):
    """Those that don't change what kind of result there is."""

    weight_offset: float
    rounding: NormRounding
    axis: int
    stats: Tensor | None
    smooth: Tensor | None
    float_out: Tensor | None
    out_dtype: DTypeLike | None


class _GatedOptions(_Options, total=False):
    gate: Tensor | None
    gate_kind: Activation
    gate_first: bool


class _AddOptions(_Options, total=False):
    x_scale: Tensor | None


def _norm(
    options: tuple[Any, ...],
    x: Tensor,
    residual: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    stats: Tensor | None = None,
    quant: Quant | str | None = None,
    smooth: Tensor | None = None,
    float_out: Tensor | None = None,
    out: Any = None,
    residual_out: Tensor | None = None,
    x_scale: Tensor | None = None,
    gate: Tensor | None = None,
) -> Any:
    """`options` is as `describe_norm` takes it."""
    operation, return_stats, out_dtype = options[0], options[5], options[6]
    settings = None
    static: tuple[Any, ...] = None, None, None
    outputs: list[Any] = [out]
    if quant is not None:
        quant = as_quant(quant)
        settings = settings_of(operation, quant, out)
        outputs, static = code_outputs(settings, out), static_parameters(quant, x)
    elif out is not None and out_dtype is not None:
        check_out_dtype(operation, out, out_dtype)
    if float_out is not None:
        floats, out_dtype = float_out_of(operation, float_out, out_dtype)
        options = (*options[:6], out_dtype, *options[7:])
    # An input that is left out costs the dispatcher less than a None.
    inputs: tuple[Any, ...] = (x, residual, weight)
    if not (static[0] is static[1] is static[2] is smooth is x_scale is gate is None):
        inputs = (x, residual, weight, bias, stats, *static, smooth, x_scale, gate)
    elif bias is not None or stats is not None:
        inputs = (x, residual, weight, bias, stats)
    text, count = describe_norm(options, settings), len(outputs)
    if out is None and residual_out is None and float_out is None:
        results = call(NORM, text, *inputs)
    else:
        if residual is not None:
            outputs.append(residual_out)
        if return_stats:
            outputs += [None, None] if "layer" in operation else [None]
        if float_out is None:
            results = write(NORM, text, outputs, *inputs)
        else:
            results = write(NORM, with_output(text, floats), [*outputs, float_out], *inputs)[:-1]
    y = results[0] if quant is None else as_quantized(results, quant, out)
    return y if len(results) == count else (y, *results[count:])


@overload
def rms_norm(
    x: Tensor,
    weight: Tensor | None = ...,
    eps: float = ...,
    *,
    bias: Tensor | None = ...,
    out: Tensor | None = ...,
    **options: Unpack[_GatedOptions],
) -> Tensor: ...
@overload
def rms_norm(
    x: Tensor,
    weight: Tensor | None = ...,
    eps: float = ...,
    *,
    bias: Tensor | None = ...,
    quant: Quant | str,
    out: Quantized | None = ...,
    **options: Unpack[_GatedOptions],
) -> Quantized: ...
@overload
def rms_norm(
    x: Tensor,
    weight: Tensor | None = ...,
    eps: float = ...,
    *,
    bias: Tensor | None = ...,
    return_stats: bool = ...,
    quant: Quant | str | None = ...,
    out: Any = ...,
    **options: Unpack[_GatedOptions],
) -> Any: ...
def rms_norm(
    x: Tensor,
    weight: Tensor | None = None,
    eps: float = 1e-6,
    *,
    gate: Tensor | None = None,
    gate_kind: Activation = "silu",
    gate_first: bool = False,
    bias: Tensor | None = None,
    weight_offset: float = 0.0,
    rounding: NormRounding = "once",
    axis: int = -1,
    stats: Tensor | None = None,
    return_stats: bool = False,
    quant: Quant | str | None = None,
    smooth: Tensor | None = None,
    float_out: Tensor | None = None,
    out: Tensor | Quantized | None = None,
    out_dtype: DTypeLike | None = None,
) -> Tensor | Quantized | tuple[Tensor | Quantized, ...]:
    """`x / sqrt(mean(x**2) + eps) * (weight + weight_offset) + bias`, over the axes from `axis` on.

    `rounding="before_weight"` is Llama's and ONNX's order, and `weight_offset=1` is Gemma's.
    Returns y, or with `return_stats` the pair (y, inv_std). With `quant`, y is a `Quantized`.
    x, the weight and the bias get gradients, though not through codes or statistics. `out` and
    `stats`, the combined statistics of a split row, are refused where a gradient is needed.

    The activation `gate_kind` of `gate` multiplies the result, as in Qwen3.5, or with `gate_first`
    x, as in Mamba2. With `quant`, `float_out` gets the floats, before `smooth`.
    """
    options = "rms_norm", eps, weight_offset, rounding, axis, return_stats, out_dtype
    if quant is None and stats is smooth is float_out is out is gate is None and not return_stats:
        return plain_norm(options, x, weight, bias)  # type: ignore[no-any-return]
    gated = options if gate is None else (*options, gate_kind, gate_first)
    return _norm(gated, x, None, weight, bias, stats, quant, smooth, float_out, out, gate=gate)  # type: ignore[no-any-return]


@overload
def layer_norm(
    x: Tensor,
    weight: Tensor | None = ...,
    bias: Tensor | None = ...,
    eps: float = ...,
    *,
    out: Tensor | None = ...,
    **options: Unpack[_Options],
) -> Tensor: ...
@overload
def layer_norm(
    x: Tensor,
    weight: Tensor | None = ...,
    bias: Tensor | None = ...,
    eps: float = ...,
    *,
    quant: Quant | str,
    out: Quantized | None = ...,
    **options: Unpack[_Options],
) -> Quantized: ...
@overload
def layer_norm(
    x: Tensor,
    weight: Tensor | None = ...,
    bias: Tensor | None = ...,
    eps: float = ...,
    *,
    return_stats: bool = ...,
    quant: Quant | str | None = ...,
    out: Any = ...,
    **options: Unpack[_Options],
) -> Any: ...
def layer_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    weight_offset: float = 0.0,
    rounding: NormRounding = "once",
    axis: int = -1,
    stats: Tensor | None = None,
    return_stats: bool = False,
    quant: Quant | str | None = None,
    smooth: Tensor | None = None,
    float_out: Tensor | None = None,
    out: Tensor | Quantized | None = None,
    out_dtype: DTypeLike | None = None,
) -> Tensor | Quantized | tuple[Tensor | Quantized, ...]:
    """`(x - mean) / sqrt(variance + eps) * (weight + weight_offset) + bias`.

    The options and gradients are `rms_norm`'s. With `return_stats` it gives (y, mean, inv_std).
    """
    options = "layer_norm", eps, weight_offset, rounding, axis, return_stats, out_dtype
    if quant is None and stats is smooth is float_out is out is None and not return_stats:
        return plain_norm(options, x, weight, bias)  # type: ignore[no-any-return]
    return _norm(options, x, None, weight, bias, stats, quant, smooth, float_out, out)  # type: ignore[no-any-return]


@overload
def add_rms_norm(
    x: Tensor,
    residual: Tensor,
    weight: Tensor | None = ...,
    eps: float = ...,
    *,
    bias: Tensor | None = ...,
    out: Tensor | None = ...,
    residual_out: Tensor | None = ...,
    **options: Unpack[_AddOptions],
) -> tuple[Tensor, Tensor]: ...
@overload
def add_rms_norm(
    x: Tensor,
    residual: Tensor,
    weight: Tensor | None = ...,
    eps: float = ...,
    *,
    bias: Tensor | None = ...,
    quant: Quant | str,
    out: Quantized | None = ...,
    residual_out: Tensor | None = ...,
    **options: Unpack[_AddOptions],
) -> tuple[Quantized, Tensor]: ...
@overload
def add_rms_norm(
    x: Tensor,
    residual: Tensor,
    weight: Tensor | None = ...,
    eps: float = ...,
    *,
    bias: Tensor | None = ...,
    return_stats: bool = ...,
    quant: Quant | str | None = ...,
    out: Any = ...,
    residual_out: Tensor | None = ...,
    **options: Unpack[_AddOptions],
) -> Any: ...
def add_rms_norm(
    x: Tensor,
    residual: Tensor,
    weight: Tensor | None = None,
    eps: float = 1e-6,
    *,
    x_scale: Tensor | None = None,
    bias: Tensor | None = None,
    weight_offset: float = 0.0,
    rounding: NormRounding = "once",
    axis: int = -1,
    stats: Tensor | None = None,
    return_stats: bool = False,
    quant: Quant | str | None = None,
    smooth: Tensor | None = None,
    float_out: Tensor | None = None,
    out: Tensor | Quantized | None = None,
    residual_out: Tensor | None = None,
    out_dtype: DTypeLike | None = None,
) -> tuple[Tensor | Quantized, ...]:
    """`add` and then `rms_norm`, in one pass. Returns y and the sum, then any statistics.

    The sum has the residual's dtype, and keeps its gradient even where y is quantised. `out` and
    `residual_out` may each be x or the residual.
    """
    options = "add_rms_norm", eps, weight_offset, rounding, axis, return_stats, out_dtype
    residual = require_tensor("add_rms_norm", "residual", residual)
    ending = stats, quant, smooth, float_out, out
    return _norm(options, x, residual, weight, bias, *ending, residual_out, x_scale)  # type: ignore[no-any-return]


@overload
def add_layer_norm(
    x: Tensor,
    residual: Tensor,
    weight: Tensor | None = ...,
    bias: Tensor | None = ...,
    eps: float = ...,
    *,
    out: Tensor | None = ...,
    residual_out: Tensor | None = ...,
    **options: Unpack[_AddOptions],
) -> tuple[Tensor, Tensor]: ...
@overload
def add_layer_norm(
    x: Tensor,
    residual: Tensor,
    weight: Tensor | None = ...,
    bias: Tensor | None = ...,
    eps: float = ...,
    *,
    quant: Quant | str,
    out: Quantized | None = ...,
    residual_out: Tensor | None = ...,
    **options: Unpack[_AddOptions],
) -> tuple[Quantized, Tensor]: ...
@overload
def add_layer_norm(
    x: Tensor,
    residual: Tensor,
    weight: Tensor | None = ...,
    bias: Tensor | None = ...,
    eps: float = ...,
    *,
    return_stats: bool = ...,
    quant: Quant | str | None = ...,
    out: Any = ...,
    residual_out: Tensor | None = ...,
    **options: Unpack[_AddOptions],
) -> Any: ...
def add_layer_norm(
    x: Tensor,
    residual: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    x_scale: Tensor | None = None,
    weight_offset: float = 0.0,
    rounding: NormRounding = "once",
    axis: int = -1,
    stats: Tensor | None = None,
    return_stats: bool = False,
    quant: Quant | str | None = None,
    smooth: Tensor | None = None,
    float_out: Tensor | None = None,
    out: Tensor | Quantized | None = None,
    residual_out: Tensor | None = None,
    out_dtype: DTypeLike | None = None,
) -> tuple[Tensor | Quantized, ...]:
    """`add` and then `layer_norm`, in one pass, with the options and results of `add_rms_norm`."""
    options = "add_layer_norm", eps, weight_offset, rounding, axis, return_stats, out_dtype
    residual = require_tensor("add_layer_norm", "residual", residual)
    ending = stats, quant, smooth, float_out, out
    return _norm(options, x, residual, weight, bias, *ending, residual_out, x_scale)  # type: ignore[no-any-return]


@remembered
def _describe_l2(eps: float, eps_mode: EpsMode, out_dtype: DTypeLike | None) -> str:
    operation = "l2_norm"
    kind = "l2" if word(operation, "eps_mode", eps_mode, EpsMode) == "inside" else "l2_floor"
    values = {"kind": kind, "eps": real(operation, "eps", eps), "rounding": "once", "axis": -1}
    return encode(operation, values, [Output("out", dtype=float_word(operation, out_dtype))])


def l2_norm(
    x: Tensor,
    eps: float = 1e-6,
    *,
    eps_mode: EpsMode = "inside",
    stats: Tensor | None = None,
    out: Tensor | None = None,
    out_dtype: DTypeLike | None = None,
) -> Tensor:
    """`x / sqrt(sum(x**2) + eps)` over the last axis, or with "floor" `x / max(length, eps)`."""
    text = _describe_l2(eps, eps_mode, out_dtype)
    inputs = (x,) if stats is None else (x, None, None, None, stats)
    if out is None:
        return call(NORM, text, *inputs)[0]
    return write_one(NORM, text, out, out_dtype, *inputs)

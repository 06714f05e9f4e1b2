from __future__ import annotations

from typing import TYPE_CHECKING

from mortar import _core
from mortar._arrays import (
    FLOATS,
    Array,
    DTypeLike,
    as_f32,
    as_kind_of,
    describe,
    dtype_name,
    empty,
    float_output,
)
from mortar._errors import error
from mortar._formats import Quant, Quantized, as_quant, scale_shape
from mortar._plug_ins import require_release

if TYPE_CHECKING:
    from mortar._core import QuantizedArrays
else:

    def __getattr__(name: str) -> None:
        """Release 1.0's PyTorch plug-in does not say which release it is, but it alone asks so."""
        if name == "Scheme":
            require_release("torch", "1.0")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def rounding_dtype(operation: str, out_dtype: DTypeLike | None) -> str | None:
    return None if out_dtype is None else dtype_name(operation, "out_dtype", out_dtype, FLOATS)


def _new_parameters(x: Array, shape: tuple[int, ...], quant: Quant) -> tuple[Array, Array]:
    groups = scale_shape(shape, quant.group_size)
    in_rows = quant.scale_layout == "rows"
    laid_out = groups if in_rows else scale_shape(shape, quant.group_size, quant.scale_layout)
    zero_point = empty(x, groups, quant.zero_point_dtype) if quant._scale_dtype == "f32" else None
    return empty(x, laid_out, quant._scale_dtype), zero_point


def require_quantized(operation: str, name: str, given: object) -> None:
    if not isinstance(given, Quantized):
        got = type(given).__name__
        raise error("invalid_argument", f"{operation}: {name} must be a Quantized, got {got}")


def check_quantized(operation: str, quant: Quant, out: Quantized) -> None:
    require_quantized(operation, "out", out)
    if out.values is None:
        raise error("invalid_argument", f"{operation}: out must have values, got None")
    if out.zero_point is None and quant.zero_point is not None:
        raise error("invalid_argument", f"{operation}: out must have a zero_point, got None")
    if out.code_sums is None and quant.code_sums:
        raise error("invalid_argument", f"{operation}: out must have code_sums, got None")
    if out.outer_scale is None and quant._scale_dtype == "fp8_e4m3":
        raise error("invalid_argument", f"{operation}: out must have an outer_scale, got None")


def quantized_arrays(
    operation: str, x: Array, quant: Quant, out: Quantized | None
) -> QuantizedArrays:
    """The arrays of `out`, or else new ones."""
    if out is None:
        shape, _ = describe(operation, "x", x)
        scale, zero_point = _new_parameters(x, shape, quant)
        sums = empty(x, scale_shape(shape, quant.group_size), "int32") if quant.code_sums else None
        if quant.dtype != "fp4_e2m1":
            return empty(x, shape, quant.dtype), scale, zero_point, sums, None
        is_nvfp4 = quant._scale_dtype == "fp8_e4m3"
        outer_scale = empty(x, scale_shape(shape, None), "f32") if is_nvfp4 else None
        return empty(x, scale_shape(shape, 2), "uint8"), scale, zero_point, sums, outer_scale
    check_quantized(operation, quant, out)
    # Sums that `out` has are written even if unasked, so that they are never stale.
    return out.values, out.scale, out.zero_point, out.code_sums, out.outer_scale


def quantized_result(
    x: Array, quant: Quant, out: Quantized | None, arrays: QuantizedArrays
) -> Quantized:
    if out is None:
        values, scale, zero_point, sums, outer = (as_kind_of(x, array) for array in arrays)
        return Quantized(
            values, scale, zero_point, quant.group_size, sums, outer, quant.scale_layout
        )
    out.group_size, out.scale_layout = quant.group_size, quant.scale_layout
    return out


def choose_qparams(
    x: Array,
    quant: Quant | str = "int8",
    *,
    stats: Array | None = None,
    out: tuple[Array, Array] | None = None,
    out_dtype: DTypeLike | None = None,
) -> tuple[Array, Array]:
    """The scale and zero point that `quantize` would use, each `x.shape[:-1] + (groups,)`.

    A block-scaled format has None for the second. NVFP4 needs its `outer_scale` given.
    """
    quant = as_quant(quant)
    if out is None:
        scale, zero_point = _new_parameters(x, describe("choose_qparams", "x", x)[0], quant)
    elif isinstance(out, tuple | list) and len(out) == 2:
        scale, zero_point = out
    else:
        expected = "out must be a pair (scale, zero_point)"
        raise error("invalid_argument", f"choose_qparams: {expected}, got {type(out).__name__}")
    rounded_to = rounding_dtype("choose_qparams", out_dtype)
    _core.choose_qparams(x, quant._fields_for(x), rounded_to, stats, scale, zero_point)
    return (as_kind_of(x, scale), as_kind_of(x, zero_point)) if out is None else out


def quantize(
    x: Array,
    quant: Quant | str = "int8",
    *,
    smooth: Array | None = None,
    stats: Array | None = None,
    out: Quantized | None = None,
    out_dtype: DTypeLike | None = None,
) -> Quantized:
    """Quantises each row or group of x, after rounding it to `out_dtype` and applying `smooth`.

    A group that holds a NaN or an infinity gets a NaN scale. `stats` is the combined range of
    rows that are split between ranks.
    """
    quant = as_quant(quant)
    arrays = quantized_arrays("quantize", x, quant, out)
    rounded_to = rounding_dtype("quantize", out_dtype)
    _core.quantize(x, quant._fields_for(x), smooth, rounded_to, stats, arrays)
    return quantized_result(x, quant, out, arrays)


def dequantize(
    quantized: Quantized,
    dtype: DTypeLike | None = None,
    *,
    out: Array | None = None,
    out_dtype: DTypeLike | None = None,
) -> Array:
    """`(values - zero_point) * scale`, by default in f32. `dtype` and `out_dtype` mean the same."""
    require_quantized("dequantize", "quantized", quantized)
    if dtype is not None and out_dtype is not None:
        raise error("invalid_argument", "dequantize: one of dtype and out_dtype must be None")
    wanted = out_dtype if dtype is None else dtype
    values = quantized.values
    scale, zero_point = as_f32(quantized.scale, values), as_f32(quantized.zero_point, values)
    if out is None:
        shape, codes = describe("dequantize", "values", values)
        is_fp4 = (
            codes == "uint8"
            and scale is not None
            and describe("dequantize", "scale", scale)[1] != "f32"
        )
        if is_fp4 and shape:
            shape = (*shape[:-1], 2 * shape[-1])
        y = empty(values, shape, rounding_dtype("dequantize", wanted) or "f32")
    else:
        y = float_output("dequantize", values, out, wanted)
    arrays = values, scale, zero_point, None, as_f32(quantized.outer_scale, values)
    _core.dequantize(arrays, quantized.group_size, quantized.scale_layout, y)
    return as_kind_of(values, y) if out is None else out


def check_rescalable(x: Quantized) -> None:
    require_quantized("rescale", "x", x)
    if x.scale_layout != "rows":
        expected = "x must have its scales in rows"
        raise error("invalid_argument", f"rescale: {expected}, got {x.scale_layout}")


def rescale(
    product: Array,
    x: Quantized,
    weight_scale: Array | float,
    *,
    weight_sums: Array | None = None,
    weight_zero_point: Array | float | None = None,
    bias: Array | None = None,
    out: Array | None = None,
    out_dtype: DTypeLike | None = None,
) -> Array:
    """Turns the int32 product of x's codes with a weight's into floats, by default f32.

    x has one scale for each row, and the rest broadcast to the product. A zero point of x needs
    `weight_sums`, the sum of each column's codes. One of the weight needs x's `code_sums`.
    """
    check_rescalable(x)
    wanted = "f32" if out is None and out_dtype is None else out_dtype
    y = float_output("rescale", product, out, wanted, "product")
    arrays = x.values, as_f32(x.scale, product), as_f32(x.zero_point, product), x.code_sums, None
    weight_scale = as_f32(weight_scale, product)
    weight_zero_point = as_f32(weight_zero_point, product)
    _core.rescale(product, arrays, weight_scale, weight_sums, weight_zero_point, bias, y)
    return as_kind_of(product, y) if out is None else out

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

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
from mortar._errors import error, wrong_type

if TYPE_CHECKING:
    from mortar._core import QuantFields, QuantizedArrays

Scheme: TypeAlias = Literal[
    "symmetric",
    "asymmetric",
    "torchao_symmetric",
    "torchao_no_clipping",
    "executorch",
    "decomposed_symmetric",
    "decomposed_asymmetric",
    "onnx",
    "executorch_cpu",
]

_CODES = ("int8", "uint8", "fp8_e4m3", "fp8_e5m2")


@dataclass(frozen=True, eq=False)
class Quant:
    """How to quantise: per row, or per `group_size` columns. A given `scale` makes it static.

    `quant_min` and `quant_max` narrow the dtype's range, and `eps` is the least scale. A static
    `scale` or `zero_point` is a number, or an array that broadcasts to `x.shape[:-1] + (groups,)`.
    `code_sums` asks for the sum of each group's integer codes.
    """

    dtype: DTypeLike = "int8"
    _: KW_ONLY
    scheme: Scheme = "symmetric"
    quant_min: int | None = None
    quant_max: int | None = None
    group_size: int | None = None
    eps: float | None = None
    scale: Array | float | None = None
    zero_point: Array | float | None = None
    zero_point_dtype: DTypeLike = "int32"
    code_sums: bool = False
    _fields: QuantFields = field(init=False, repr=False)

    def __post_init__(self) -> None:
        def number(name: str, convert: Callable[[Any], Any]) -> Any:
            value = getattr(self, name)
            try:
                return None if value is None else convert(value)
            except (TypeError, ValueError):
                kind = "a number" if convert is float else "an integer"
                raise wrong_type(f"Quant: {name} must be {kind}, got {value!r}") from None

        for name, allowed in (("dtype", _CODES), ("zero_point_dtype", ("int32", "f32"))):
            object.__setattr__(self, name, dtype_name("Quant", name, getattr(self, name), allowed))
        fields = (
            self.dtype,
            self.scheme,
            *(number(name, operator.index) for name in ("quant_min", "quant_max", "group_size")),
            number("eps", float),
            as_f32(self.scale),
            as_f32(self.zero_point),
        )
        object.__setattr__(self, "_fields", fields)

    def _fields_for(self, x: Array) -> QuantFields:
        if self.scale is None or _core.gpu_of(x) is None:
            return self._fields
        return (*self._fields[:6], as_f32(self.scale, x), as_f32(self.zero_point, x))


@dataclass(eq=False)
class Quantized:
    """Codes that stand for `(values - zero_point) * scale`, with parameters for each group."""

    values: Array
    scale: Array
    zero_point: Array | None = None
    group_size: int | None = None
    code_sums: Array | None = None


_plain_quant = lru_cache(Quant)


def as_quant(quant: Quant | str) -> Quant:
    return quant if isinstance(quant, Quant) else _plain_quant(quant)


def rounding_dtype(operation: str, out_dtype: DTypeLike | None) -> str | None:
    return None if out_dtype is None else dtype_name(operation, "out_dtype", out_dtype, FLOATS)


def _new_parameters(x: Array, shape: tuple[int, ...], quant: Quant) -> tuple[Array, Array]:
    # A shape or a group size that makes no sense is left for the call to refuse.
    size = quant.group_size or 0
    groups = (*shape[:-1], shape[-1] // size if shape and size > 0 else 1)
    return empty(x, groups, "f32"), empty(x, groups, quant.zero_point_dtype)


def check_quantized(operation: str, quant: Quant, out: object) -> None:
    if not isinstance(out, Quantized):
        got = type(out).__name__
        raise error("invalid_argument", f"{operation}: out must be a Quantized, got {got}")
    if out.values is None:
        raise error("invalid_argument", f"{operation}: out must have values, got None")
    if out.zero_point is None and quant.zero_point is not None:
        raise error("invalid_argument", f"{operation}: out must have a zero_point, got None")
    if out.code_sums is None and quant.code_sums:
        raise error("invalid_argument", f"{operation}: out must have code_sums, got None")


def quantized_arrays(
    operation: str, x: Array, quant: Quant, out: Quantized | None
) -> QuantizedArrays:
    """The arrays of `out`, or else new ones."""
    if out is None:
        shape, _ = describe(operation, "x", x)
        scale, zero_point = _new_parameters(x, shape, quant)
        sums = empty(x, scale.shape, "int32") if quant.code_sums else None
        return empty(x, shape, quant.dtype), scale, zero_point, sums
    check_quantized(operation, quant, out)
    # Sums that `out` has are written even if unasked, so that they are never stale.
    return out.values, out.scale, out.zero_point, out.code_sums


def quantized_result(
    x: Array, quant: Quant, out: Quantized | None, arrays: QuantizedArrays
) -> Quantized:
    if out is None:
        values, scale, zero_point, sums = (as_kind_of(x, array) for array in arrays)
        return Quantized(values, scale, zero_point, quant.group_size, sums)
    out.group_size = quant.group_size
    return out


def choose_qparams(
    x: Array,
    quant: Quant | str = "int8",
    *,
    stats: Array | None = None,
    out: tuple[Array, Array] | None = None,
    out_dtype: DTypeLike | None = None,
) -> tuple[Array, Array]:
    """The scale and zero point that `quantize` would use, each `x.shape[:-1] + (groups,)`."""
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
    if not isinstance(quantized, Quantized):
        got = type(quantized).__name__
        raise error("invalid_argument", f"dequantize: quantized must be a Quantized, got {got}")
    if dtype is not None and out_dtype is not None:
        raise error("invalid_argument", "dequantize: one of dtype and out_dtype must be None")
    wanted = out_dtype if dtype is None else dtype
    values = quantized.values
    y = float_output("dequantize", values, out, "f32" if wanted is None and out is None else wanted)
    scale, zero_point = as_f32(quantized.scale, values), as_f32(quantized.zero_point, values)
    _core.dequantize((values, scale, zero_point, None), quantized.group_size, y)
    return as_kind_of(values, y) if out is None else out

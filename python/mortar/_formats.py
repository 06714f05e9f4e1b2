"""How to quantise, and what comes of it."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from mortar import _core
from mortar._arrays import Array, DTypeLike, as_f32, dtype_name
from mortar._errors import wrong_type

if TYPE_CHECKING:
    from mortar._core import QuantFields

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
    "mx_floor",
    "mx_rceil",
    "mx_even",
    "mx_ceil",
    "nvfp4",
    "nvfp4_vllm",
]
ScaleLayout: TypeAlias = Literal["rows", "columns", "packed", "swizzled"]

CODES = ("int8", "uint8", "fp8_e4m3", "fp8_e5m2", "fp4_e2m1")
USUAL_GROUP_SIZES = {"fp8_e8m0": 32, "fp8_e4m3": 16}
"""By the scales' dtype."""


def scale_dtype(scheme: object) -> str:
    if scheme in ("nvfp4", "nvfp4_vllm"):
        return "fp8_e4m3"
    return "fp8_e8m0" if scheme in ("mx_floor", "mx_rceil", "mx_even", "mx_ceil") else "f32"


def scale_shape(
    shape: Sequence[int], group_size: int | None, layout: str = "rows"
) -> tuple[int, ...]:
    """For rows of this shape. One that makes no sense is left for the call to refuse."""
    size = group_size or 0
    groups = (shape[-1] + size - 1) // size if len(shape) > 0 and size > 0 else 1
    if layout == "rows":
        return (*shape[:-1], groups)
    step, fours = 128 if layout == "swizzled" else 4, (groups + 3) // 4
    rows = (math.prod(shape[:-1]) + step - 1) // step * step
    if layout == "columns":
        return groups, rows
    return (fours, rows, 4) if layout == "packed" else (rows // 4, 16 * fours)


@dataclass(frozen=True, eq=False)
class Quant:
    """How to quantise: per row, or per `group_size` columns. A given `scale` makes it static.

    `quant_min` and `quant_max` narrow the dtype's range, and `eps` is the least scale. A static
    `scale` or `zero_point` is a number, or an array that broadcasts to `x.shape[:-1] + (groups,)`.
    `code_sums` asks for the sum of each group's integer codes.

    The MX schemes have groups of 32 by default, and NVFP4 of 16. Its `outer_scale` is a number or
    has one for each row, and by default is the row's own. `scale_layout` lays the scales out as a
    matrix product reads them.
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
    outer_scale: Array | float | None = None
    scale_layout: ScaleLayout = "rows"
    _scale_dtype: str = field(init=False, repr=False)
    _fields: QuantFields = field(init=False, repr=False)

    def __post_init__(self) -> None:
        def number(name: str, convert: Callable[[Any], Any]) -> Any:
            value = getattr(self, name)
            try:
                return None if value is None else convert(value)
            except (TypeError, ValueError):
                kind = "a number" if convert is float else "an integer"
                raise wrong_type(f"Quant: {name} must be {kind}, got {value!r}") from None

        for name, allowed in (("dtype", CODES), ("zero_point_dtype", ("int32", "f32"))):
            object.__setattr__(self, name, dtype_name("Quant", name, getattr(self, name), allowed))
        object.__setattr__(self, "_scale_dtype", scale_dtype(self.scheme))
        if self.group_size is None:
            object.__setattr__(self, "group_size", USUAL_GROUP_SIZES.get(self._scale_dtype))
        fields = (
            self.dtype,
            self.scheme,
            *(number(name, operator.index) for name in ("quant_min", "quant_max", "group_size")),
            number("eps", float),
            *map(as_f32, (self.scale, self.zero_point, self.outer_scale)),
            self.scale_layout,
        )
        object.__setattr__(self, "_fields", fields)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle may be from a release with fewer fields."""
        vars(self).update(state)
        self.__post_init__()

    def _fields_for(self, x: Array) -> QuantFields:
        if self.scale is self.outer_scale is None or _core.gpu_of(x) is None:
            return self._fields
        scale, zero_point = as_f32(self.scale, x), as_f32(self.zero_point, x)
        outer_scale = as_f32(self.outer_scale, x)
        return *self._fields[:6], scale, zero_point, outer_scale, self.scale_layout


@dataclass(eq=False)
class Quantized:
    """Codes that stand for `(values - zero_point) * scale`, with parameters for each group.

    Beside scales of one byte, uint8 values are pairs of fp4 codes. NVFP4's `outer_scale` is one
    more factor.
    """

    values: Array
    scale: Array
    zero_point: Array | None = None
    group_size: int | None = None
    code_sums: Array | None = None
    outer_scale: Array | None = None
    scale_layout: ScaleLayout = "rows"


NAMED = {
    "mxfp8": Quant("fp8_e4m3", scheme="mx_floor"),
    "mxfp4": Quant("fp4_e2m1", scheme="mx_floor"),
    "nvfp4": Quant("fp4_e2m1", scheme="nvfp4"),
}


@lru_cache
def _named(name: str) -> Quant:
    return NAMED.get(name) or Quant(name)


def as_quant(quant: Quant | str) -> Quant:
    return quant if isinstance(quant, Quant) else _named(quant)

"""Widening to float64, and rounding to the dtypes that are stored."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

F64 = NDArray[np.float64]
I64 = NDArray[np.int64]
Format = Literal["f32", "f16", "bf16"]


def wide(x: ArrayLike) -> F64:
    return np.asarray(x).astype(np.float64)


def require(condition: bool, message: str) -> None:
    if not condition:
        raise ValueError(message)


# significand bits, smallest normal exponent, largest exponent
_FORMATS = {"f32": (24, -126, 127), "f16": (11, -14, 15), "bf16": (8, -126, 127)}


def ulp(x: ArrayLike, fmt: Format) -> F64:
    """Spacing of `fmt` in the binade of x (the subnormal spacing at zero)."""
    bits, emin, _ = _FORMATS[fmt]
    x = wide(x)
    exponent = np.where(x == 0, emin, np.frexp(x)[1] - 1)
    return np.ldexp(1.0, np.maximum(exponent, emin) - (bits - 1))


def round_to(x: ArrayLike, fmt: Format) -> F64:
    """Round once to `fmt`, ties to even. A cast by way of float32 would round twice."""
    x = wide(x)
    step = ulp(x, fmt)
    y = np.rint(x / step) * step
    return np.where(np.abs(y) >= 2.0 ** (_FORMATS[fmt][2] + 1), np.copysign(np.inf, y), y)


def maybe_round(x: F64, fmt: Format | None) -> F64:
    return x if fmt is None else round_to(x, fmt)

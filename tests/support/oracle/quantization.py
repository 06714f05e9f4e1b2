"""The schemes with an f32 scale for each row."""

import math
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .formats import F64, I64, require, wide


class Scheme(Enum):
    EXECUTORCH = "ExecuTorch Vulkan choose_qparams_per_row"
    AO_ASYMMETRIC = "torchao ASYMMETRIC"
    AO_SYMMETRIC = "torchao SYMMETRIC"
    AO_SYMMETRIC_NO_CLIPPING_ERR = "torchao SYMMETRIC_NO_CLIPPING_ERR"
    DECOMPOSED_ASYMMETRIC = "quantized_decomposed choose_qparams_per_token_asymmetric"
    DECOMPOSED_SYMMETRIC = "quantized_decomposed choose_qparams_per_token"
    ONNX_DYNAMIC = "ONNX DynamicQuantizeLinear"


class Rounding(Enum):
    DIVIDE = "round(x / s) + z"
    RECIPROCAL = "round(x * (1 / s)) + z"
    RECIPROCAL_THEN_SHIFT = "round(x * (1 / s) + z)"


class QParams(NamedTuple):
    scale: F64
    zero_point: I64


DEFAULT_FLOOR = {
    Scheme.EXECUTORCH: 6.25e-5,  # 6.1e-5 in earlier releases
    Scheme.AO_ASYMMETRIC: 2.0**-126,  # the three torchao floors are those of float32 input
    Scheme.AO_SYMMETRIC: 2.0**-126,
    Scheme.AO_SYMMETRIC_NO_CLIPPING_ERR: 2.0**-126,
    Scheme.DECOMPOSED_ASYMMETRIC: 2.0**-23,
    Scheme.DECOMPOSED_SYMMETRIC: 1e-5,  # applies to max|x|, not to the scale
    Scheme.ONNX_DYNAMIC: 0.0,
}


def _executorch(lo: Any, hi: Any, qmin: int, qmax: int, floor: Any) -> tuple[Any, Any]:
    steps = qmax - qmin
    raw = (hi - lo) / steps
    with np.errstate(divide="ignore", over="ignore"):
        raw = np.where(np.isinf(np.float32(1) / raw.astype(np.float32)), 0.1, raw)
    scale = np.maximum(raw, floor)
    small, grow = raw < floor, scale / raw
    lo, hi = (
        np.where(small & (hi == 0), -floor * steps, lo * grow),
        np.where(small & (lo == 0), floor * steps, hi * grow),
    )
    from_low = abs(qmin) - np.abs(lo / scale) < abs(qmax) - np.abs(hi / scale)
    return scale, np.where(from_low, qmin - lo / scale, qmax - hi / scale)


def choose_qparams(
    x: ArrayLike,
    scheme: Scheme,
    qmin: int = -128,
    qmax: int = 127,
    *,
    floor: float | None = None,
    arithmetic: type[np.floating[Any]] = np.float64,
) -> QParams:
    """Scale and zero point of each finite row.

    With arithmetic=np.float32 every step rounds as it does in the scheme's own code.
    """
    x = wide(x).astype(arithmetic)
    require(bool(np.isfinite(x).all()), "no scheme defines a result for NaN or infinity")
    require(qmin < qmax, "qmin must be below qmax")
    least = arithmetic(DEFAULT_FLOOR[scheme] if floor is None else floor)
    lo = np.minimum(x.min(-1, keepdims=True), 0)
    hi = np.maximum(x.max(-1, keepdims=True), 0)
    steps, peak = qmax - qmin, np.maximum(-lo, hi)
    middle = np.full_like(lo, math.trunc((qmin + qmax + 1) / 2))

    if scheme is Scheme.EXECUTORCH:
        scale, zero = _executorch(lo, hi, qmin, qmax, least)
    elif scheme is Scheme.AO_ASYMMETRIC:
        scale = np.maximum((hi - lo) / steps, least)
        zero = qmin - np.rint(lo / scale)
    elif scheme is Scheme.AO_SYMMETRIC:
        scale, zero = np.maximum(peak / (steps / 2), least), middle
    elif scheme is Scheme.AO_SYMMETRIC_NO_CLIPPING_ERR:
        require(qmin < 0 < qmax, "this scheme needs a signed range")
        scale, zero = np.maximum(np.maximum(lo / qmin, hi / qmax), least), middle
    elif scheme is Scheme.DECOMPOSED_ASYMMETRIC:
        scale = np.maximum((hi - lo) / steps, least)
        from_low = (qmin + lo / scale) + (qmax + hi / scale) > 0
        zero = np.where(from_low, qmin - lo / scale, qmax - hi / scale)
    elif scheme is Scheme.DECOMPOSED_SYMMETRIC:
        scale, zero = np.maximum(peak, least) / qmax, np.zeros_like(lo)
    else:
        scale = np.where(hi == lo, 1, (hi - lo) / steps)  # 1 is ONNX Runtime's choice
        zero = qmin - lo / scale
    return QParams(wide(scale), np.rint(np.clip(zero, qmin, qmax)).astype(np.int64))


def quantize(
    x: ArrayLike,
    params: QParams,
    qmin: int = -128,
    qmax: int = 127,
    *,
    rounding: Rounding = Rounding.DIVIDE,
    arithmetic: type[np.floating[Any]] = np.float64,
) -> I64:
    x = wide(x).astype(arithmetic)
    scale, zero = params.scale.astype(arithmetic), params.zero_point.astype(arithmetic)
    level = x / scale if rounding is Rounding.DIVIDE else x * (1 / scale)
    code = (
        np.rint(level + zero)
        if rounding is Rounding.RECIPROCAL_THEN_SHIFT
        else np.rint(level) + zero
    )
    return np.clip(code, qmin, qmax).astype(np.int64)


def dequantize(codes: ArrayLike, params: QParams) -> F64:
    return (wide(codes) - params.zero_point) * params.scale

"""RMSNorm, LayerNorm and the L2 norm."""

from enum import Enum
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .formats import F64, Format, maybe_round, wide


class Normed(NamedTuple):
    y: F64
    mean: F64  # zero for RMSNorm
    inv_std: F64


def _norm(
    x: ArrayLike,
    weight: ArrayLike | None,
    bias: ArrayLike | None,
    eps: float,
    axis: int,
    centre: bool,
    round_normalised: Format | None,
) -> Normed:
    x = wide(x)
    axes = tuple(range(axis % x.ndim, x.ndim))
    with np.errstate(divide="ignore", invalid="ignore"):
        mean = x.mean(axes, keepdims=True)
        if centre:
            # The second subtraction removes the rounding error of the first mean.
            x = x - mean
            x = x - x.mean(axes, keepdims=True)
        else:
            mean = np.zeros_like(mean)
        inv_std = 1 / np.sqrt((x * x).mean(axes, keepdims=True) + eps)
        y = maybe_round(x * inv_std, round_normalised)
        if weight is not None:
            y = y * wide(weight)
        if bias is not None:
            y = maybe_round(y, round_normalised) + wide(bias)
    return Normed(y, mean, inv_std)


def rms_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    eps: float = 1e-5,
    *,
    axis: int = -1,
    weight_offset: float = 0.0,
    round_normalised: Format | None = None,
) -> Normed:
    """RMSNorm over axes `axis`..last. Gemma: weight_offset=1. Llama: round_normalised."""
    gain = None if weight is None else wide(weight) + weight_offset
    return _norm(x, gain, None, eps, axis, False, round_normalised)


def layer_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
    *,
    axis: int = -1,
    round_normalised: Format | None = None,
) -> Normed:
    """LayerNorm. `round_normalised` rounds where the ONNX function body does."""
    return _norm(x, weight, bias, eps, axis, True, round_normalised)


class L2Eps(Enum):
    INSIDE = "x / sqrt(sum + eps)"
    FLOOR = "x / max(sqrt(sum), eps)"


def l2_norm(x: ArrayLike, eps: float, convention: L2Eps) -> F64:
    x = wide(x)
    total = (x * x).sum(-1, keepdims=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        if convention is L2Eps.INSIDE:
            return x / np.sqrt(total + eps)
        return x / np.maximum(np.sqrt(total), eps)

"""RoPE from tables, and the tables of a spectrum."""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .formats import F64, I64, require, wide


class TableMode(IntEnum):
    HALF = 0
    INTERLEAVE = 1
    QUARTER = 2
    INTERLEAVE_HALF = 3


class Pairing(NamedTuple):
    """Pair k is read from (src_a[k], src_b[k]) and written to (dst_a[k], dst_b[k])."""

    src_a: I64
    src_b: I64
    dst_a: I64
    dst_b: I64


def pairing(mode: TableMode, width: int) -> Pairing:
    mode = TableMode(mode)
    multiple = 4 if mode is TableMode.QUARTER else 2
    require(width > 0 and width % multiple == 0, f"width must be a multiple of {multiple}")
    k = np.arange(width // 2, dtype=np.int64)
    split, adjacent = (k, k + width // 2), (2 * k, 2 * k + 1)
    if mode is TableMode.HALF:
        return Pairing(*split, *split)
    if mode is TableMode.INTERLEAVE:
        return Pairing(*adjacent, *adjacent)
    if mode is TableMode.INTERLEAVE_HALF:
        return Pairing(*adjacent, *split)
    quarter = width // 4
    a = k + quarter * (k // quarter)
    return Pairing(a, a + quarter, a, a + quarter)


def _operands(x: F64, p: Pairing) -> tuple[F64, F64]:
    """The factors that multiply cos and sin, in output order."""
    straight, turned = np.empty_like(x), np.empty_like(x)
    straight[..., p.dst_a], straight[..., p.dst_b] = x[..., p.src_a], x[..., p.src_b]
    turned[..., p.dst_a], turned[..., p.dst_b] = -x[..., p.src_b], x[..., p.src_a]
    return straight, turned


def rope_table(x: ArrayLike, cos: ArrayLike, sin: ArrayLike, mode: TableMode) -> F64:
    """RoPE from full-width tables, which broadcast against x."""
    x = wide(x)
    straight, turned = _operands(x, pairing(mode, x.shape[-1]))
    return straight * wide(cos) + turned * wide(sin)


def rope_pairs(x: ArrayLike, cos: ArrayLike, sin: ArrayLike, mode: TableMode) -> F64:
    """RoPE from one (cos, sin) per pair. Columns past the rotated ones are copied."""
    x, cos, sin = wide(x), wide(cos), wide(sin)
    require(2 * cos.shape[-1] <= x.shape[-1], "more pairs than the row holds")
    p = pairing(mode, 2 * cos.shape[-1])
    a, b = x[..., p.src_a], x[..., p.src_b]
    y = x.copy()
    y[..., p.dst_a] = a * cos - b * sin
    y[..., p.dst_b] = b * cos + a * sin
    return y


class Spectrum(NamedTuple):
    """Pair k turns by positions[axis[k]] * freq[k]; cos and sin are scaled by `gain`."""

    freq: F64
    axis: I64
    gain: float


def pair_with_turns(turns: float, dims: int, base: float, context: float) -> float:
    """Fractional index of the pair that makes `turns` turns over `context` positions."""
    with np.errstate(divide="ignore"):
        ratio = np.float64(context) / (2 * math.pi * turns)
        return float(dims * np.log(ratio) / (2 * math.log(base)))


def cos_sin(spectrum: Spectrum, positions: ArrayLike) -> tuple[F64, F64]:
    """Tables [tokens, pairs] from positions [tokens] or [axes, tokens]."""
    angle = np.atleast_2d(wide(positions))[spectrum.axis].T * spectrum.freq
    return spectrum.gain * np.cos(angle), spectrum.gain * np.sin(angle)

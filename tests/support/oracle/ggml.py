"""RoPE as ggml defines it."""

import math
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike

from .formats import F64, I64, require, wide
from .rope import Spectrum, TableMode, cos_sin, pair_with_turns, rope_pairs


class GgmlMode(IntEnum):
    NORMAL = 0
    NEOX = 2
    MROPE = 8
    VISION = 24
    IMROPE = 40


@dataclass(frozen=True)
class GgmlRope:
    n_dims: int
    mode: GgmlMode = GgmlMode.NORMAL
    sections: tuple[int, int, int, int] = (0, 0, 0, 0)
    n_ctx_orig: int = 0
    freq_base: float = 10000.0
    freq_scale: float = 1.0
    ext_factor: float = 0.0
    attn_factor: float = 1.0
    beta_fast: float = 32.0
    beta_slow: float = 1.0

    @property
    def pairs(self) -> int:
        return self.n_dims if self.mode == GgmlMode.VISION else self.n_dims // 2


def _ggml_axes(rope: GgmlRope) -> tuple[I64, I64]:
    """Position axis and frequency index of each pair."""
    k = np.arange(rope.pairs, dtype=np.int64)
    if rope.mode in (GgmlMode.NORMAL, GgmlMode.NEOX):
        return np.zeros_like(k), k
    sections = np.asarray(rope.sections, dtype=np.int64)
    require(sections.min() >= 0 and sections[:3].sum() > 0, "sections are empty or negative")
    ends = np.cumsum(sections)
    slot = k % ends[-1]
    if rope.mode == GgmlMode.IMROPE:
        return np.where(slot // 3 < sections[slot % 3], slot % 3, 3), k
    axis = np.searchsorted(ends, slot, side="right").astype(np.int64)
    if rope.mode == GgmlMode.MROPE:
        return axis, k
    require(bool(np.all(np.diff(np.sign(sections)) <= 0)), "empty vision sections must come last")
    return axis, slot - (ends - sections)[axis]


def ggml_spectrum(rope: GgmlRope, freq_factors: ArrayLike | None = None) -> Spectrum:
    require(rope.n_dims > 0 and rope.n_dims % 2 == 0, "n_dims must be positive and even")
    axis, index = _ggml_axes(rope)
    freq = rope.freq_base ** (-2.0 * index / rope.n_dims)
    if freq_factors is not None:
        factors = wide(freq_factors)
        require(factors.size >= rope.pairs, "one frequency factor per pair is needed")
        freq = freq / factors[: rope.pairs]
    if rope.ext_factor == 0:
        return Spectrum(freq * rope.freq_scale, axis, rope.attn_factor)
    shared = (rope.n_dims, rope.freq_base, rope.n_ctx_orig)
    low = max(0.0, float(np.floor(pair_with_turns(rope.beta_fast, *shared))))
    high = min(rope.n_dims - 1.0, float(np.ceil(pair_with_turns(rope.beta_slow, *shared))))
    ramp = np.clip((np.arange(rope.pairs) - low) / max(1e-3, high - low), 0, 1)
    unscaled = rope.ext_factor * (1 - ramp)
    gain = rope.attn_factor * (1 - 0.1 * math.log(rope.freq_scale))
    return Spectrum(freq * (unscaled + rope.freq_scale * (1 - unscaled)), axis, gain)


def rope_ggml(
    x: ArrayLike,
    positions: ArrayLike,
    rope: GgmlRope,
    freq_factors: ArrayLike | None = None,
    *,
    backward: bool = False,
) -> F64:
    """x is [..., tokens, heads, width]. With `backward`, x is dy and the result is dx."""
    x = wide(x)
    if rope.mode == GgmlMode.VISION:
        require(x.shape[-1] == 2 * rope.n_dims, "vision mode needs n_dims = width / 2")
    cos, sin = cos_sin(ggml_spectrum(rope, freq_factors), positions)
    layout = TableMode.INTERLEAVE if rope.mode == GgmlMode.NORMAL else TableMode.HALF
    return rope_pairs(x, cos[:, None], (-sin if backward else sin)[:, None], layout)

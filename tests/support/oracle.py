"""Float64 reference for Mortar's row kernels. The formulas are in docs/numerics.md.

Inputs are widened exactly to float64 and results stay in float64; `round_to` then
gives the value a kernel should store. A row is the last axis. Parameters are taken
at face value, so round them to float32 first when the kernel receives float32.

Limits: an angle p*f is good to about |p*f| * 2**-51 rad, and rows are not rescaled,
so the norms cover every float32, float16 and bfloat16 input but not all of float64.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, IntEnum
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

F64 = NDArray[np.float64]
I64 = NDArray[np.int64]
Format = Literal["f32", "f16", "bf16"]


def _wide(x: ArrayLike) -> F64:
    return np.asarray(x).astype(np.float64)


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise ValueError(message)


# ---------------------------------------------------------------- storage formats

# significand bits, smallest normal exponent, largest exponent
_FORMATS = {"f32": (24, -126, 127), "f16": (11, -14, 15), "bf16": (8, -126, 127)}


def ulp(x: ArrayLike, fmt: Format) -> F64:
    """Spacing of `fmt` in the binade of x (the subnormal spacing at zero)."""
    bits, emin, _ = _FORMATS[fmt]
    x = _wide(x)
    exponent = np.where(x == 0, emin, np.frexp(x)[1] - 1)
    return np.ldexp(1.0, np.maximum(exponent, emin) - (bits - 1))


def round_to(x: ArrayLike, fmt: Format) -> F64:
    """Round once to `fmt`, ties to even. A cast by way of float32 would round twice."""
    x = _wide(x)
    step = ulp(x, fmt)
    y = np.rint(x / step) * step
    return np.where(np.abs(y) >= 2.0 ** (_FORMATS[fmt][2] + 1), np.copysign(np.inf, y), y)


def _maybe_round(x: F64, fmt: Format | None) -> F64:
    return x if fmt is None else round_to(x, fmt)


# ---------------------------------------------------------------- table RoPE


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
    _require(width > 0 and width % multiple == 0, f"width must be a multiple of {multiple}")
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
    x = _wide(x)
    straight, turned = _operands(x, pairing(mode, x.shape[-1]))
    return straight * _wide(cos) + turned * _wide(sin)


def rope_pairs(x: ArrayLike, cos: ArrayLike, sin: ArrayLike, mode: TableMode) -> F64:
    """RoPE from one (cos, sin) per pair. Columns past the rotated ones are copied."""
    x, cos, sin = _wide(x), _wide(cos), _wide(sin)
    _require(2 * cos.shape[-1] <= x.shape[-1], "more pairs than the row holds")
    p = pairing(mode, 2 * cos.shape[-1])
    a, b = x[..., p.src_a], x[..., p.src_b]
    y = x.copy()
    y[..., p.dst_a] = a * cos - b * sin
    y[..., p.dst_b] = b * cos + a * sin
    return y


# ---------------------------------------------------------------- position RoPE, ggml style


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


class Spectrum(NamedTuple):
    """Pair k turns by positions[axis[k]] * freq[k]; cos and sin are scaled by `gain`."""

    freq: F64
    axis: I64
    gain: float


def _pair_with_turns(turns: float, dims: int, base: float, context: float) -> float:
    """Fractional index of the pair that makes `turns` turns over `context` positions."""
    with np.errstate(divide="ignore"):
        ratio = np.float64(context) / (2 * math.pi * turns)
        return float(dims * np.log(ratio) / (2 * math.log(base)))


def _ggml_axes(rope: GgmlRope) -> tuple[I64, I64]:
    """Position axis and frequency index of each pair."""
    k = np.arange(rope.pairs, dtype=np.int64)
    if rope.mode in (GgmlMode.NORMAL, GgmlMode.NEOX):
        return np.zeros_like(k), k
    sections = np.asarray(rope.sections, dtype=np.int64)
    _require(sections.min() >= 0 and sections[:3].sum() > 0, "sections are empty or negative")
    ends = np.cumsum(sections)
    slot = k % ends[-1]
    if rope.mode == GgmlMode.IMROPE:
        return np.where(slot // 3 < sections[slot % 3], slot % 3, 3), k
    axis = np.searchsorted(ends, slot, side="right").astype(np.int64)
    if rope.mode == GgmlMode.MROPE:
        return axis, k
    _require(bool(np.all(np.diff(np.sign(sections)) <= 0)), "empty vision sections must come last")
    return axis, slot - (ends - sections)[axis]


def ggml_spectrum(rope: GgmlRope, freq_factors: ArrayLike | None = None) -> Spectrum:
    _require(rope.n_dims > 0 and rope.n_dims % 2 == 0, "n_dims must be positive and even")
    axis, index = _ggml_axes(rope)
    freq = rope.freq_base ** (-2.0 * index / rope.n_dims)
    if freq_factors is not None:
        factors = _wide(freq_factors)
        _require(factors.size >= rope.pairs, "one frequency factor per pair is needed")
        freq = freq / factors[: rope.pairs]
    if rope.ext_factor == 0:
        return Spectrum(freq * rope.freq_scale, axis, rope.attn_factor)
    shared = (rope.n_dims, rope.freq_base, rope.n_ctx_orig)
    low = max(0.0, float(np.floor(_pair_with_turns(rope.beta_fast, *shared))))
    high = min(rope.n_dims - 1.0, float(np.ceil(_pair_with_turns(rope.beta_slow, *shared))))
    ramp = np.clip((np.arange(rope.pairs) - low) / max(1e-3, high - low), 0, 1)
    unscaled = rope.ext_factor * (1 - ramp)
    gain = rope.attn_factor * (1 - 0.1 * math.log(rope.freq_scale))
    return Spectrum(freq * (unscaled + rope.freq_scale * (1 - unscaled)), axis, gain)


def cos_sin(spectrum: Spectrum, positions: ArrayLike) -> tuple[F64, F64]:
    """Tables [tokens, pairs] from positions [tokens] or [axes, tokens]."""
    angle = np.atleast_2d(_wide(positions))[spectrum.axis].T * spectrum.freq
    return spectrum.gain * np.cos(angle), spectrum.gain * np.sin(angle)


def rope_ggml(
    x: ArrayLike,
    positions: ArrayLike,
    rope: GgmlRope,
    freq_factors: ArrayLike | None = None,
    *,
    backward: bool = False,
) -> F64:
    """x is [..., tokens, heads, width]. With `backward`, x is dy and the result is dx."""
    x = _wide(x)
    if rope.mode == GgmlMode.VISION:
        _require(x.shape[-1] == 2 * rope.n_dims, "vision mode needs n_dims = width / 2")
    cos, sin = cos_sin(ggml_spectrum(rope, freq_factors), positions)
    layout = TableMode.INTERLEAVE if rope.mode == GgmlMode.NORMAL else TableMode.HALF
    return rope_pairs(x, cos[:, None], (-sin if backward else sin)[:, None], layout)


# ---------------------------------------------------------------- transformers configs


def _first(*values: Any) -> Any:
    return next((v for v in values if v is not None), None)


def hf_rope_parameters(config: Mapping[str, Any], layer_type: str | None = None) -> dict[str, Any]:
    """Gather the RoPE keys of a config.json, old or new spelling, into one flat dict."""
    given = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if any(isinstance(v, Mapping) for v in given.values()):
        _require(layer_type in given, "this config has one entry per layer type; name one")
        given = given[layer_type]
    elif layer_type == "sliding_attention" and "rope_local_base_freq" in config:
        given = {"rope_theta": config["rope_local_base_freq"]}
    p = {key: value for key, value in given.items() if value is not None}

    kind = _first(p.get("rope_type"), p.get("type"), "default")
    if kind == "su" or (kind == "yarn" and "long_factor" in p):
        kind = "longrope"
    p["rope_type"] = "default" if kind == "mrope" else kind
    p.setdefault("rope_theta", _first(config.get("rope_theta"), config.get("rotary_emb_base"), 1e4))
    p.setdefault(
        "partial_rotary_factor",
        _first(config.get("partial_rotary_factor"), config.get("rotary_pct"), 1.0),
    )
    p["head_dim"] = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    p["max_position_embeddings"] = config.get("max_position_embeddings")
    key = "original_max_position_embeddings"
    p[key] = _first(config.get(key), p.get(key), p["max_position_embeddings"])
    return p


def _hf_yarn(p: Mapping[str, Any], plain: F64, dims: int, factor: float) -> tuple[F64, float]:
    shared = (dims, p["rope_theta"], p["original_max_position_embeddings"])
    low = _pair_with_turns(p.get("beta_fast") or 32, *shared)
    high = _pair_with_turns(p.get("beta_slow") or 1, *shared)
    if p.get("truncate", True):
        low, high = math.floor(low), math.ceil(high)
    low, high = max(low, 0), min(high, dims - 1)
    ramp = np.clip((np.arange(plain.size) - low) / ((high - low) or 1e-3), 0, 1)

    def magnitude(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(factor, 1))

    both = p.get("mscale") and p.get("mscale_all_dim")
    gain = magnitude(p["mscale"]) / magnitude(p["mscale_all_dim"]) if both else magnitude(1)
    return plain * (1 - ramp + ramp / factor), p.get("attention_factor", gain)


def _hf_axes(p: Mapping[str, Any], pairs: int) -> I64:
    k = np.arange(pairs, dtype=np.int64)
    if "mrope_section" not in p:
        return np.zeros_like(k)
    sections = np.asarray(p["mrope_section"], dtype=np.int64)
    if p.get("mrope_interleaved"):
        return np.where(k // 3 < sections[k % 3], k % 3, 0)
    _require(sections.sum() == pairs, "mrope_section must add up to the number of pairs")
    return np.repeat(np.arange(sections.size, dtype=np.int64) % 3, sections)


def hf_spectrum(
    config: Mapping[str, Any], seq_len: int = 0, layer_type: str | None = None
) -> Spectrum:
    """Frequencies of a config. `seq_len` (largest position + 1) steers dynamic and longrope."""
    p = hf_rope_parameters(config, layer_type)
    kind, base, head_dim = p["rope_type"], p["rope_theta"], p["head_dim"]
    longest, trained = p["max_position_embeddings"], p["original_max_position_embeddings"]
    dims = head_dim if kind == "proportional" else int(head_dim * p["partial_rotary_factor"])
    _require(dims > 0 and dims % 2 == 0, "the rotated width must be positive and even")
    k = np.arange(dims // 2)
    plain, gain = float(base) ** (-2.0 * k / dims), 1.0

    if kind == "default":
        freq = plain
    elif kind == "linear":
        freq = plain / p["factor"]
    elif kind == "proportional":
        turning = int(p["partial_rotary_factor"] * head_dim // 2)
        freq = np.where(k < turning, plain, 0.0) / p.get("factor", 1.0)
    elif kind == "dynamic":
        _require(dims > 2, "dynamic scaling needs more than one pair")
        stretch = 1 + p["factor"] * (max(seq_len, longest) / longest - 1)
        freq = plain * stretch ** (-2.0 * k / (dims - 2))
    elif kind == "yarn":
        freq, gain = _hf_yarn(p, plain, dims, p.get("factor") or longest / trained)
    elif kind == "longrope":
        freq = plain / _wide(p["long_factor" if seq_len > trained else "short_factor"])
        factor = max(p.get("factor") or longest / trained, 1)
        gain = p.get("attention_factor", math.sqrt(1 + math.log(factor) / math.log(trained)))
    elif kind == "llama3":
        low, high = p["low_freq_factor"], p["high_freq_factor"]
        turns = trained * plain / (2 * math.pi)
        kept = np.clip((turns - low) / (high - low), 0, 1) if high > low else 1.0 * (turns >= low)
        freq = plain * (kept + (1 - kept) / p["factor"])
    elif kind == "axial":
        _require(dims % 4 == 0, "axial RoPE needs a width that is a multiple of 4")
        return ggml_spectrum(
            GgmlRope(dims // 2, GgmlMode.VISION, (dims // 4, dims // 4, 0, 0), freq_base=base)
        )
    else:
        raise ValueError(f"unknown rope_type {kind!r}")
    return Spectrum(freq, _hf_axes(p, freq.size), float(gain))


def rope_onnx(
    x: ArrayLike,
    cos_cache: ArrayLike,
    sin_cache: ArrayLike,
    position_ids: ArrayLike | None = None,
    *,
    interleaved: bool = False,
    rotary_embedding_dim: int = 0,
    num_heads: int = 0,
) -> F64:
    """ONNX RotaryEmbedding-23. x is [B, H, S, D], or [B, S, H*D] with `num_heads`."""
    x, cos, sin = _wide(x), _wide(cos_cache), _wide(sin_cache)
    if position_ids is not None:
        ids = np.asarray(position_ids)
        _require(bool(np.all((ids >= 0) & (ids < len(cos)))), "position outside the cache")
        cos, sin = cos[ids], sin[ids]
    _require(x.ndim == 4 or (x.ndim == 3 and num_heads > 0), "3-D input needs num_heads")
    heads, head_axis = (x, 1) if x.ndim == 4 else (x.reshape(*x.shape[:2], num_heads, -1), 2)
    dims = rotary_embedding_dim or heads.shape[-1]
    _require(2 * cos.shape[-1] == dims, "the caches must hold one entry per pair")
    layout = TableMode.INTERLEAVE if interleaved else TableMode.HALF
    y = rope_pairs(heads, np.expand_dims(cos, head_axis), np.expand_dims(sin, head_axis), layout)
    return y.reshape(x.shape)


# ---------------------------------------------------------------- norms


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
    x = _wide(x)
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
        y = _maybe_round(x * inv_std, round_normalised)
        if weight is not None:
            y = y * _wide(weight)
        if bias is not None:
            y = _maybe_round(y, round_normalised) + _wide(bias)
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
    gain = None if weight is None else _wide(weight) + weight_offset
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
    x = _wide(x)
    total = (x * x).sum(-1, keepdims=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        if convention is L2Eps.INSIDE:
            return x / np.sqrt(total + eps)
        return x / np.maximum(np.sqrt(total), eps)


# ---------------------------------------------------------------- per-row quantisation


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
    x = _wide(x).astype(arithmetic)
    _require(bool(np.isfinite(x).all()), "no scheme defines a result for NaN or infinity")
    _require(qmin < qmax, "qmin must be below qmax")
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
        _require(qmin < 0 < qmax, "this scheme needs a signed range")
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
    return QParams(_wide(scale), np.rint(np.clip(zero, qmin, qmax)).astype(np.int64))


def quantize(
    x: ArrayLike,
    params: QParams,
    qmin: int = -128,
    qmax: int = 127,
    *,
    rounding: Rounding = Rounding.DIVIDE,
    arithmetic: type[np.floating[Any]] = np.float64,
) -> I64:
    x = _wide(x).astype(arithmetic)
    scale, zero = params.scale.astype(arithmetic), params.zero_point.astype(arithmetic)
    level = x / scale if rounding is Rounding.DIVIDE else x * (1 / scale)
    code = (
        np.rint(level + zero)
        if rounding is Rounding.RECIPROCAL_THEN_SHIFT
        else np.rint(level) + zero
    )
    return np.clip(code, qmin, qmax).astype(np.int64)


def dequantize(codes: ArrayLike, params: QParams) -> F64:
    return (_wide(codes) - params.zero_point) * params.scale

"""The frequencies that a config.json of transformers stands for."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .formats import F64, I64, require, wide
from .ggml import GgmlMode, GgmlRope, ggml_spectrum
from .rope import Spectrum, pair_with_turns


def _first(*values: Any) -> Any:
    return next((v for v in values if v is not None), None)


def hf_rope_parameters(config: Mapping[str, Any], layer_type: str | None = None) -> dict[str, Any]:
    """Gather the RoPE keys of a config.json, old or new spelling, into one flat dict."""
    given = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if any(isinstance(v, Mapping) for v in given.values()):
        require(layer_type in given, "this config has one entry per layer type; name one")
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
    low = pair_with_turns(p.get("beta_fast") or 32, *shared)
    high = pair_with_turns(p.get("beta_slow") or 1, *shared)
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
    require(sections.sum() == pairs, "mrope_section must add up to the number of pairs")
    return np.repeat(np.arange(sections.size, dtype=np.int64) % 3, sections)


def hf_spectrum(
    config: Mapping[str, Any], seq_len: int = 0, layer_type: str | None = None
) -> Spectrum:
    """Frequencies of a config. `seq_len` (largest position + 1) steers dynamic and longrope."""
    p = hf_rope_parameters(config, layer_type)
    kind, base, head_dim = p["rope_type"], p["rope_theta"], p["head_dim"]
    longest, trained = p["max_position_embeddings"], p["original_max_position_embeddings"]
    dims = head_dim if kind == "proportional" else int(head_dim * p["partial_rotary_factor"])
    require(dims > 0 and dims % 2 == 0, "the rotated width must be positive and even")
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
        require(dims > 2, "dynamic scaling needs more than one pair")
        stretch = 1 + p["factor"] * (max(seq_len, longest) / longest - 1)
        freq = plain * stretch ** (-2.0 * k / (dims - 2))
    elif kind == "yarn":
        freq, gain = _hf_yarn(p, plain, dims, p.get("factor") or longest / trained)
    elif kind == "longrope":
        freq = plain / wide(p["long_factor" if seq_len > trained else "short_factor"])
        factor = max(p.get("factor") or longest / trained, 1)
        gain = p.get("attention_factor", math.sqrt(1 + math.log(factor) / math.log(trained)))
    elif kind == "llama3":
        low, high = p["low_freq_factor"], p["high_freq_factor"]
        turns = trained * plain / (2 * math.pi)
        kept = np.clip((turns - low) / (high - low), 0, 1) if high > low else 1.0 * (turns >= low)
        freq = plain * (kept + (1 - kept) / p["factor"])
    elif kind == "axial":
        require(dims % 4 == 0, "axial RoPE needs a width that is a multiple of 4")
        return ggml_spectrum(
            GgmlRope(dims // 2, GgmlMode.VISION, (dims // 4, dims // 4, 0, 0), freq_base=base)
        )
    else:
        raise ValueError(f"unknown rope_type {kind!r}")
    return Spectrum(freq, _hf_axes(p, freq.size), float(gain))

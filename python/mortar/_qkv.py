from __future__ import annotations

from collections.abc import Sequence

from mortar import _core
from mortar._arrays import Array, DTypeLike, as_f32, as_kind_of, float_output
from mortar._errors import error
from mortar._norms import NormRounding
from mortar._rope import Layout, Rope, RopeRounding

_NAME = "qk_norm_rope"


def qk_norm_rope(
    q: Array,
    k: Array,
    rope: Rope,
    positions: Array | Sequence[int],
    *,
    norm: bool = True,
    q_weight: Array | None = None,
    k_weight: Array | None = None,
    eps: float = 1e-6,
    weight_offset: float = 0.0,
    layout: Layout = "bshd",
    norm_rounding: NormRounding = "once",
    rope_rounding: RopeRounding = "once",
    v: Array | None = None,
    k_cache: Array | None = None,
    v_cache: Array | None = None,
    slots: Array | Sequence[int] | None = None,
    k_scale: Array | float | None = None,
    v_scale: Array | float | None = None,
    out: tuple[Array, Array] | None = None,
    out_dtype: DTypeLike | None = None,
) -> tuple[Array, Array]:
    """RMSNorm over each head of q and k, then `rope`, then k and v into their caches, in one pass.

    Caches are `[blocks, block_size, heads, dim]`. Each token has a slot, `block * block_size +
    offset`, or -1 for padding. An fp8 or int8 cache holds values over their scale: a number, or
    one per head. `out=(q, k)` is in place.
    """
    if not isinstance(rope, Rope):
        raise error("invalid_argument", f"{_NAME}: rope must be a Rope, got {type(rope).__name__}")
    if out is None:
        given_q = given_k = None
    elif isinstance(out, (tuple, list)) and len(out) == 2:
        given_q, given_k = out
    else:
        got = type(out).__name__
        raise error("invalid_argument", f"{_NAME}: out must be a pair (q, k), got {got}")
    q_out, k_out = given_q, given_k
    if q_out is None or k_out is None or out_dtype is not None:
        q_out = float_output(_NAME, q, given_q, out_dtype, "q")
        k_out = float_output(_NAME, k, given_k, out_dtype, "k")
    if k_scale is not None or v_scale is not None:
        k_scale, v_scale = as_f32(k_scale, q), as_f32(v_scale, q)
    _core.qk_norm_rope(
        rope._native, q, k, positions, bool(norm), q_weight, k_weight, eps, weight_offset, layout,
        norm_rounding, rope_rounding, v, k_cache, v_cache, slots, k_scale, v_scale, q_out, k_out,
    )  # fmt: skip
    return (
        as_kind_of(q, q_out) if given_q is None else q_out,
        as_kind_of(k, k_out) if given_k is None else k_out,
    )


def write_cache(
    k: Array,
    v: Array | None,
    *,
    k_cache: Array,
    v_cache: Array | None,
    slots: Array | Sequence[int],
    k_scale: Array | float | None = None,
    v_scale: Array | float | None = None,
    layout: Layout = "bshd",
) -> None:
    """Copies each token's k and v to its slot, as `qk_norm_rope` ends by doing.

    It is for layers without RoPE. v and its cache may both be None.
    """
    k_scale, v_scale = as_f32(k_scale, k), as_f32(v_scale, k)
    _core.write_cache(k, v, k_cache, v_cache, slots, k_scale, v_scale, layout)

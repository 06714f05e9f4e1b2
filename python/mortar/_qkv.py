from __future__ import annotations

from collections.abc import Sequence

from mortar import _core
from mortar._arrays import Array, DTypeLike, as_f32, as_kind_of, float_output
from mortar._devices import context
from mortar._errors import error
from mortar._norms import NormRounding
from mortar._rope import Layout, Rope, RopeRounding, _indices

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
    offset`, or -1 for padding. An fp8 cache holds values over their scale: a number, or one per
    head. `out=(q, k)` is in place.
    """
    if not isinstance(rope, Rope):
        raise error("invalid_argument", f"{_NAME}: rope must be a Rope, got {type(rope).__name__}")
    if out is not None and not (isinstance(out, tuple | list) and len(out) == 2):
        got = type(out).__name__
        raise error("invalid_argument", f"{_NAME}: out must be a pair (q, k), got {got}")
    given_q, given_k = (None, None) if out is None else out
    q_out = float_output(_NAME, q, given_q, out_dtype, "q")
    k_out = float_output(_NAME, k, given_k, out_dtype, "k")
    operands = (q, k, _indices(positions), bool(norm), q_weight, k_weight, eps, weight_offset)
    words = (layout, norm_rounding, rope_rounding)
    caches = (v, k_cache, v_cache, _indices(slots), as_f32(k_scale, q), as_f32(v_scale, q))
    _core.qk_norm_rope(context(), rope._native, *operands, *words, *caches, q_out, k_out)
    return (
        as_kind_of(q, q_out) if given_q is None else q_out,
        as_kind_of(k, k_out) if given_k is None else k_out,
    )

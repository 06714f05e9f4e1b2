"""For rows that are split between ranks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

from mortar import _core
from mortar._arrays import Array, DTypeLike, as_kind_of, describe, empty, stacked
from mortar._errors import error
from mortar._quantize import rounding_dtype

StatsKind: TypeAlias = Literal["rms", "layer", "l2", "range", "softmax"]


def partial_stats(
    x: Array,
    kind: StatsKind,
    *,
    axis: int = -1,
    smooth: Array | None = None,
    scale: float = 1.0,
    softcap: float | None = None,
    targets: Array | Sequence[int] | None = None,
    first_column: int = 0,
    out: Array | None = None,
    out_dtype: DTypeLike | None = None,
) -> Array:
    """What the other ranks need of this shard's rows: f32, with shape `x.shape[:axis] + (8,)`.

    The kind "range" is for the quantisers, and takes their `smooth` and `out_dtype`. "softmax"
    takes the `scale` and `softcap` of `softmax` or `cross_entropy`. The loss also needs its
    `targets`, and the place of this shard's `first_column` in the whole row.
    """
    stats = out
    if out is None:
        shape, _ = describe("partial_stats", "x", x)
        stats = empty(x, (*shape[:axis], _core.STATS_WIDTH), "f32")
    rounded_to = rounding_dtype("partial_stats", out_dtype)
    _core.partial_stats(
        x, kind, axis, smooth, rounded_to, scale, softcap, targets, first_column, stats
    )
    return as_kind_of(x, stats) if out is None else out


def _stacked(parts: Sequence[Array]) -> Array:
    kinds = list(dict.fromkeys(describe("combine_stats", "parts", part) for part in parts))
    if len(kinds) != 1:
        got = " and ".join(f"{dtype} {shape}" for shape, dtype in kinds) or "none"
        expected = "parts must be one or more statistics of one shape and dtype"
        raise error("invalid_shape", f"combine_stats: {expected}, got {got}")
    if len(gpus := dict.fromkeys(map(_core.gpu_of, parts))) > 1:
        got = " and ".join("cpu" if gpu is None else f"cuda:{gpu}" for gpu in gpus)
        raise error("invalid_argument", f"combine_stats: parts must be on one device, got {got}")
    return stacked(parts, *kinds[0])


def combine_stats(parts: Array | Sequence[Array], *, out: Array | None = None) -> Array:
    """The whole rows' statistics, for `stats=`, from a list of the shards' or a stack of them.

    Ranks that give the parts in the same order get the same bits. An empty shard gives zeros.
    """
    like = parts
    if isinstance(parts, list | tuple):
        like, parts = next(iter(parts), None), _stacked(parts)
    stats = out
    if out is None:
        stats = empty(parts, describe("combine_stats", "parts", parts)[0][1:], "f32")
    _core.combine_stats(parts, stats)
    return as_kind_of(like, stats) if out is None else out

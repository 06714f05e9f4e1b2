"""Statistics of rows that are split between ranks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mortar._arrays import DTypeLike
from mortar._core import STATS_WIDTH
from mortar._errors import error
from mortar._stats import StatsKind

from ._arguments import as_indices, require_tensor
from ._calls import call, register, write
from ._mesh import Shards
from ._operators import Operator
from ._options import (
    Options,
    Output,
    encode,
    float_word,
    integer,
    real,
    real_or_none,
    remembered,
    word,
)

_COMBINED = encode("combine_stats", {}, [Output("out", "combined")])


@remembered
def _describe(
    kind: StatsKind, axis: int, out_dtype: DTypeLike | None, of_logits: tuple[Any, ...]
) -> str:
    operation, (scale, softcap, first_column) = "partial_stats", of_logits
    axis = integer(operation, "axis", axis)
    values = {
        "kind": word(operation, "kind", kind, StatsKind),
        "axis": axis,
        "out_dtype": float_word(operation, out_dtype),
        "scale": real(operation, "scale", scale),
        "softcap": real_or_none(operation, "softcap", softcap),
        "first_column": integer(operation, "first_column", first_column),
    }
    return encode(operation, values, [Output("out", "record", 0, "f32", axis)])


def partial_stats(
    x: Tensor,
    kind: StatsKind,
    *,
    axis: int = -1,
    smooth: Tensor | None = None,
    scale: float = 1.0,
    softcap: float | None = None,
    targets: Tensor | Sequence[int] | None = None,
    first_column: int = 0,
    out: Tensor | None = None,
    out_dtype: DTypeLike | None = None,
) -> Tensor:
    """What the other ranks need of this shard's rows: f32, with shape `x.shape[:axis] + (8,)`.

    The kind "range" is for the quantisers, and takes their `smooth` and `out_dtype`. "softmax"
    takes the `scale` and `softcap` of `softmax` or `cross_entropy`. The loss also needs its
    `targets`, and the place of this shard's `first_column` in the whole row.

    The result has no gradient. For one, pass a DTensor to the operation itself.
    """
    text = _describe(kind, axis, out_dtype, (scale, softcap, first_column))
    if out is None:
        return call(PARTIAL_STATS, text, x, smooth, as_indices(targets))[0]
    return write(PARTIAL_STATS, text, [out], x, smooth, as_indices(targets))[0]


def combine_stats(parts: Tensor | Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    """The whole rows' statistics, for `stats=`, from a list of the shards' or a stack of them.

    Ranks that give the parts in the same order get the same bits.
    """
    stacked: Any = parts
    if isinstance(parts, (list, tuple)):
        shapes = [tuple(require_tensor("combine_stats", "each part", part).shape) for part in parts]
        if not shapes or any(shape != shapes[0] for shape in shapes):
            expected = "parts must be one or more statistics of one shape"
            raise error("invalid_shape", f"combine_stats: {expected}, got {shapes}")
        stacked = torch.stack(list(parts))
    if out is None:
        return call(COMBINE_STATS, _COMBINED, stacked)[0]
    return write(COMBINE_STATS, _COMBINED, [out], stacked)[0]


# ---- DTensors


def whole_rows(shards: Shards, x: Tensor, values: dict[str, Any], **others: Any) -> Tensor:
    """The combined statistics. Uneven shards may leave a rank none of the row."""
    axis = values["axis"]
    if math.prod(x.shape[axis:]) > 0:
        text = encode(shards.operation, values, [Output("out", "record", 0, "f32", axis)])
        (own,) = PARTIAL_STATS(text, *PARTIAL_STATS.ordered(x=x, **others))
    else:
        own = x.new_zeros((*x.shape[:axis], STATS_WIDTH), dtype=torch.float32)
    return COMBINE_STATS(_COMBINED, shards.all_gather(own, shards.splitting(axis)))[0]


def _refuse_shards(o: Options, **_: Any) -> list[Tensor]:
    expected = "tensors must be local, as the operations exchange a DTensor's statistics themselves"
    raise error("invalid_argument", f"{o.operation}: {expected}, got a DTensor")


# ---- The operators

PARTIAL_STATS = register(Operator("partial_stats", sharded=_refuse_shards))
COMBINE_STATS = register(Operator("combine_stats", sharded=_refuse_shards))

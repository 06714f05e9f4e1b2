from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from mortar._arrays import DTypeLike
from mortar._core import STATS_WIDTH
from mortar._errors import error
from mortar._stats import StatsKind

from ._arguments import code_of, float_code
from ._operators import call, is_sharded, ops, overwrite


def _refuse_sharded(operation: str, *tensors: Tensor | None) -> None:
    if is_sharded(operation, *tensors):
        expected = "tensors must be local, as the norms exchange a DTensor's statistics themselves"
        raise error("invalid_argument", f"{operation}: {expected}, got a DTensor")


def partial_stats(
    x: Tensor,
    kind: StatsKind,
    *,
    axis: int = -1,
    smooth: Tensor | None = None,
    out: Tensor | None = None,
    out_dtype: DTypeLike | None = None,
) -> Tensor:
    """As `mortar.partial_stats`. The result has no gradient."""
    operation = "partial_stats"
    _refuse_sharded(operation, x, smooth, out)
    overwrite(operation, False, out)
    if out is None:
        out = x.new_empty((*x.shape[:axis], STATS_WIDTH), dtype=torch.float32)
    options = (code_of(operation, "kind", kind), axis, smooth, float_code(operation, out_dtype))
    call(ops.partial_stats_into.default, x, *options, out)
    return out


def combine_stats(parts: Tensor | Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    """As `mortar.combine_stats`."""
    operation = "combine_stats"
    if isinstance(parts, (list, tuple)):
        _refuse_sharded(operation, *parts)
        if not parts or any(part.shape != parts[0].shape for part in parts):
            expected = "parts must be one or more statistics of one shape"
            raise error(
                "invalid_shape",
                f"{operation}: {expected}, got {[tuple(part.shape) for part in parts]}",
            )
    stacked = torch.stack(list(parts)) if isinstance(parts, (list, tuple)) else cast(Tensor, parts)
    _refuse_sharded(operation, stacked, out)
    overwrite(operation, False, out)
    if out is None:
        out = stacked.new_empty(stacked.shape[1:])
    call(ops.combine_stats_into.default, stacked, out)
    return out

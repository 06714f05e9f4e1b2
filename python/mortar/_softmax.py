from __future__ import annotations

from collections.abc import Sequence

from mortar import _core
from mortar._arrays import Array, DTypeLike, as_kind_of, describe, empty, float_output


def softmax(
    x: Array,
    *,
    scale: float = 1.0,
    log: bool = False,
    stats: Array | None = None,
    out: Array | None = None,
    out_dtype: DTypeLike | None = None,
) -> Array:
    """The softmax of `scale * x` over the last axis, or its logarithm.

    `stats` is the combined statistics of rows that are split between ranks.
    """
    y = float_output("softmax", x, out, out_dtype)
    _core.softmax(x, scale, bool(log), stats, y)
    return as_kind_of(x, y) if out is None else out


def cross_entropy(
    logits: Array,
    targets: Array | Sequence[int],
    *,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    scale: float = 1.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
    stats: Array | None = None,
    out: Array | None = None,
) -> Array:
    """An f32 loss for each row of `logits`, whose last axis counts the classes.

    The logits are scaled, and then capped as `softcap * tanh(z / softcap)`. A row whose target is
    `ignore_index` has a loss of 0. `stats` is the combined statistics of a split vocabulary.
    """
    losses = out
    if out is None:
        losses = empty(logits, describe("cross_entropy", "logits", logits)[0][:-1], "f32")
    _core.cross_entropy(
        logits, targets, ignore_index, label_smoothing, scale, softcap, z_loss, stats, losses, None
    )
    return as_kind_of(logits, losses) if out is None else out

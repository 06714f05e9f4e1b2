from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from torch import Tensor

from mortar._arrays import DTypeLike
from mortar._errors import error

from ._arguments import as_indices, check_out_dtype
from ._calls import call, write
from ._operators import CROSS_ENTROPY, SOFTMAX
from ._options import Output, encode, float_word, integer, real, real_or_none, remembered, word

Reduction: TypeAlias = Literal["mean", "sum", "none"]


@remembered
def _describe_softmax(scale: float, log: bool, out_dtype: DTypeLike | None) -> str:
    values = {"scale": real("softmax", "scale", scale), "log": bool(log)}
    return encode("softmax", values, [Output("out", dtype=float_word("softmax", out_dtype))])


def softmax(
    x: Tensor,
    *,
    scale: float = 1.0,
    log: bool = False,
    stats: Tensor | None = None,
    out: Tensor | None = None,
    out_dtype: DTypeLike | None = None,
) -> Tensor:
    """The softmax of `scale * x` over the last axis, or its logarithm.

    `out` and `stats`, the combined statistics of a split row, are refused beside a gradient.
    """
    text, inputs = _describe_softmax(scale, log, out_dtype), (x,) if stats is None else (x, stats)
    if out is None:
        return call(SOFTMAX, text, *inputs)[0]
    if out_dtype is not None:
        check_out_dtype("softmax", out, out_dtype)
    return write(SOFTMAX, text, [out], *inputs)[0]


@remembered
def describe_loss(
    operation: str,
    options: tuple[Any, ...],
    first_column: int | None = None,
    overwrite_logits: bool = False,
) -> str:
    ignore_index, label_smoothing, scale, softcap, z_loss = options
    values = {
        "ignore_index": integer(operation, "ignore_index", ignore_index),
        "label_smoothing": real(operation, "label_smoothing", label_smoothing),
        "scale": real(operation, "scale", scale),
        "softcap": real_or_none(operation, "softcap", softcap),
        "z_loss": real(operation, "z_loss", z_loss),
        "first_column": None
        if first_column is None
        else integer(operation, "first_column", first_column),
        "overwrite_logits": bool(overwrite_logits),
    }
    return encode(operation, values, [Output("out", "per_row", 0, "f32")])


def reduced(losses: Tensor, targets: Tensor, ignore_index: int, reduction: Reduction) -> Tensor:
    if reduction == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.sum() / (targets != ignore_index).sum()


def cross_entropy(
    logits: Tensor,
    targets: Tensor | Sequence[int],
    *,
    reduction: Reduction = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    scale: float = 1.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
    overwrite_logits: bool = False,
    stats: Tensor | None = None,
    first_column: int | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The f32 loss of `logits`, whose last axis counts the classes. It makes no copy of them.

    They are scaled, and then capped as `softcap * tanh(z / softcap)`. The mean is over the rows
    whose target is not `ignore_index`. With `overwrite_logits`, the backward pass may put the
    gradient in their place. For a split vocabulary, pass a DTensor, or else the combined `stats`
    and this shard's `first_column`.
    """
    operation, indices = "cross_entropy", as_indices(targets)
    if reduction not in ("mean", "sum", "none"):
        word(operation, "reduction", reduction, Reduction)
    if first_column is not None and stats is None:
        raise error("invalid_argument", f"{operation}: first_column must go with stats, got none")
    options = ignore_index, label_smoothing, scale, softcap, z_loss
    text = describe_loss(operation, options, first_column, overwrite_logits)
    if out is None:
        (losses,) = call(CROSS_ENTROPY, text, logits, indices, stats)
        return reduced(losses, indices, ignore_index, reduction)
    if reduction != "none":
        raise error(
            "invalid_argument", f"{operation}: out must go with reduction 'none', got {reduction!r}"
        )
    return write(CROSS_ENTROPY, text, [out], logits, indices, stats)[0]

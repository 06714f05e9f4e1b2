"""Cross-entropy, from logits."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd import Function

from mortar._core import REPLICATE
from mortar._errors import error
from mortar._torch import is_intercepted

from ._arguments import as_indices
from ._autograd import (
    apply_of,
)
from ._calls import call, register, write
from ._formulas import Results, refuse_split, wide
from ._mesh import Shards, widened
from ._operators import Operator
from ._options import (
    Options,
    Output,
    decode,
    encode,
    integer,
    integer_or_none,
    real,
    real_or_none,
    remembered,
    with_output,
    word,
)
from ._stats import whole_rows

Reduction: TypeAlias = Literal["mean", "sum", "none"]


def loss_values(operation: str, options: tuple[Any, ...]) -> dict[str, Any]:
    """The options of both the loss and its gradient."""
    ignore_index, label_smoothing, scale, softcap, z_loss = options
    return {
        "ignore_index": integer(operation, "ignore_index", ignore_index),
        "label_smoothing": real(operation, "label_smoothing", label_smoothing),
        "scale": real(operation, "scale", scale),
        "softcap": real_or_none(operation, "softcap", softcap),
        "z_loss": real(operation, "z_loss", z_loss),
    }


@remembered
def describe_loss(
    operation: str,
    options: tuple[Any, ...],
    first_column: int | None = None,
    overwrite_logits: bool = False,
) -> str:
    values = {
        **loss_values(operation, options),
        "first_column": integer_or_none(operation, "first_column", first_column),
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
        expected = "out must go with reduction 'none'"
        raise error("invalid_argument", f"{operation}: {expected}, got {reduction!r}")
    return write(CROSS_ENTROPY, text, [out], logits, indices, stats)[0]


# ---- Formulas


class _Logits:
    def __init__(self, o: Options, logits: Tensor, targets: Tensor) -> None:
        self.ignored = (targets == o.ignore_index).unsqueeze(-1)
        self.columns = targets.unsqueeze(-1).masked_fill(self.ignored, 0).long()
        z = wide(logits).masked_fill(self.ignored, 0) * o.scale
        self.z = z if o.softcap is None else o.softcap * (z / o.softcap).tanh()
        self.log_total = self.z.logsumexp(-1, keepdim=True)


def _formula(o: Options, logits: Tensor, targets: Tensor, stats: Any) -> Results:
    refuse_split(o, stats)
    row = _Logits(o, logits, targets)
    loss = row.log_total - (1 - o.label_smoothing) * row.z.gather(-1, row.columns)
    if o.label_smoothing:
        loss = loss - o.label_smoothing * row.z.mean(-1, keepdim=True)
    if o.z_loss:
        loss = loss + o.z_loss * row.log_total * row.log_total
    return {"out": loss.masked_fill(row.ignored, 0).squeeze(-1)}


def _backward_formula(
    o: Options, logits: Tensor, targets: Tensor, dloss: Tensor, stats: Any
) -> Results:
    refuse_split(o, None, is_split=o.first_column is not None)  # whole rows have stats too
    row, width = _Logits(o, logits, targets), logits.shape[-1]
    is_target = (torch.arange(width, device=logits.device) == row.columns).to(row.z.dtype)
    dz = (row.z - row.log_total).exp() * (1 + 2 * o.z_loss * row.log_total)
    dz = dz - (1 - o.label_smoothing) * is_target - o.label_smoothing / width
    slope = o.scale if o.softcap is None else o.scale * (1 - (row.z / o.softcap) ** 2)
    return {"dlogits": (dloss.unsqueeze(-1) * dz * slope).masked_fill(row.ignored, 0)}


# ---- Autograd


@lru_cache(1024)
def _prepared(text: str) -> tuple[str, str, bool]:
    """The text that also gives statistics, the backward call's, and whether that is in place."""
    o = decode(text)
    shared = {name: value for name, value in o.values.items() if name != "overwrite_logits"}
    with_stats = with_output(text, Output("stats_out", "record", 0, "f32", -1))
    return with_stats, encode(o.operation, shared, [Output("dlogits")]), o.overwrite_logits


class _CrossEntropy(Function):
    @staticmethod
    def forward(ctx: Any, text: str, logits: Tensor, targets: Tensor, stats: Any) -> Any:
        with_stats, ctx.text, ctx.overwrites = _prepared(text)
        if stats is None:
            loss, stats = CROSS_ENTROPY.untracked_new(with_stats, logits, targets)
        else:
            (loss,) = CROSS_ENTROPY.untracked_new(text, logits, targets, stats)
        ctx.save_for_backward(logits, targets, stats)
        return (loss,)

    @staticmethod
    def backward(ctx: Any, dloss: Tensor) -> Any:
        logits, targets, stats = ctx.saved_tensors
        inputs = logits, targets, dloss, stats
        # A compiler plans its own memory, and a second derivative still needs the logits.
        if (
            ctx.overwrites
            and type(logits) is Tensor
            and not (is_intercepted() or is_grad_enabled())
        ):
            (dlogits,) = CROSS_ENTROPY_BACKWARD.write(ctx.text, [logits.detach()], *inputs)
        else:
            (dlogits,) = CROSS_ENTROPY_BACKWARD(ctx.text, *inputs)
        return None, dlogits, None, None


_cross_entropy = apply_of(_CrossEntropy)


def _with_gradient(text: str, logits: Tensor, targets: Tensor, stats: Any = None) -> Any:
    if stats is not None and (o := decode(text)).first_column is None:
        expected = "first_column must be given beside stats, as the gradient needs it"
        raise error("invalid_argument", f"{o.operation}: {expected}, got None")
    return _cross_entropy(text, logits, targets, stats)


# ---- DTensors


def _sharded(o: Options, logits: Tensor, targets: Tensor, stats: Any) -> list[Tensor]:
    shards = Shards(o.operation, 0, ("logits", logits), ("targets", targets, range(targets.dim())))
    shards.refuse_stats(stats)
    text, splitting, (targets,) = o.text, shards.splitting(-1), shards.others
    if splitting:
        place = {"first_column": shards.first_column() if shards.x.shape[-1] > 0 else 0}
        values = {"kind": "softmax", "axis": -1, **o.only("scale", "softcap"), **place}
        stats = whole_rows(shards, shards.x, values, targets=targets)
        text = encode(o.operation, o.values | place, o.outputs)
    (losses,) = CROSS_ENTROPY(text, widened(shards.x), targets, stats)
    return [shards.placed(losses, logits.shape[:-1], dict.fromkeys(splitting, REPLICATE))]


# ---- The operators

CROSS_ENTROPY = register(
    Operator(
        "cross_entropy", ["out"], formula=_formula, with_gradient=_with_gradient, sharded=_sharded
    )
)
CROSS_ENTROPY_BACKWARD = register(
    Operator("cross_entropy_backward", ["dlogits"], formula=_backward_formula)
)

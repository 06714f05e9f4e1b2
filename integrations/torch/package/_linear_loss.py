"""The last matrix product and the loss, a chunk of tokens at a time.

A chunk's gradient overwrites its logits, and goes through the product at once. So for a mean or a
sum, all is done in the forward pass, with no more products than the plain way has.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling
from torch.nn import functional

from mortar._errors import error

from ._arguments import as_indices, require_tensor
from ._autograd import gradients_by_graph, stand_ins
from ._calls import call, is_sharded, write
from ._loss import (
    CROSS_ENTROPY,
    CROSS_ENTROPY_BACKWARD,
    Reduction,
    describe_loss,
    loss_values,
    reduced,
)
from ._options import Output, encode, remembered, word

_OPERATION = "linear_cross_entropy"
_LEAST_CHUNKS = 4
_CHUNK_BYTES = 256 << 20
_EFFICIENT_ROWS = 256  # fewer leave a product waiting for the weight
_SUMS_IN_16_BITS = 8  # of chunks, before they go to a sum in f32


def autocast_dtype(tensor: Tensor) -> torch.dtype:
    """That a matrix product would compute it in."""
    kind = tensor.device.type
    is_cast = tensor.is_floating_point() and tensor.dtype != torch.float64
    if is_cast and torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
        return torch.get_autocast_dtype(kind)
    return tensor.dtype


def _chunks(tokens: int, weight: Tensor) -> list[slice]:
    fitting = max(_CHUNK_BYTES // max(len(weight) * weight.element_size(), 1), _EFFICIENT_ROWS)
    rows = max(min(-(-tokens // _LEAST_CHUNKS), fitting), 1)
    return [slice(first, first + rows) for first in range(0, max(tokens, 1), rows)]


@remembered
def _describe_gradient(options: tuple[Any, ...]) -> str:
    outputs = [Output("dlogits"), Output("loss", "per_row", 0, "f32")]
    return encode(_OPERATION, loss_values(_OPERATION, options), outputs)


class _WeightGradient:
    """In 16 bits, each addition rounds the whole sum. Few chunks need no second copy for that."""

    def __init__(self) -> None:
        self.recent: Any = None
        self.earlier: Any = None
        self.count = 0

    def add(self, dlogits: Tensor, hidden: Tensor) -> None:
        if self.count == _SUMS_IN_16_BITS and self.recent.dtype != torch.float32:
            if self.earlier is None:
                self.earlier = self.recent.float()
            else:
                self.earlier.add_(self.recent)
            self.recent, self.count = None, 0
        if self.recent is None:
            self.recent = dlogits.T @ hidden
        else:
            self.recent.addmm_(dlogits.T, hidden)
        self.count += 1

    def total(self) -> Any:
        if self.earlier is None:
            return self.recent
        return self.recent.copy_(self.earlier.add_(self.recent))


def _losses(text: str, hidden: Tensor, weight: Tensor, bias: Any, targets: Tensor) -> Tensor:
    def of_chunk(rows: slice) -> Tensor:
        logits = functional.linear(hidden[rows], weight, bias)
        return call(CROSS_ENTROPY, text, logits, targets[rows])[0]

    return torch.cat([of_chunk(rows) for rows in _chunks(len(hidden), weight)])


def _with_gradients(
    text: str, needs: Sequence[bool], dloss: Tensor, *inputs: Any
) -> tuple[Tensor, list[Any]]:
    """The losses, and the gradients of hidden, the weight and the bias that are needed."""
    hidden, weight, bias, targets = inputs
    losses, dhidden, dweight, dbias = [], [], _WeightGradient(), []
    for rows in _chunks(len(hidden), weight):
        logits = functional.linear(hidden[rows], weight, bias)
        given = logits, targets[rows], dloss.expand(len(hidden))[rows]
        losses.append(write(CROSS_ENTROPY_BACKWARD, text, [logits, None], *given)[1])
        if needs[0]:
            dhidden.append(logits @ weight)
        if needs[1]:
            dweight.add(logits, hidden[rows])
        if needs[2]:
            dbias.append(logits.sum(0))
        del logits, given  # before the next chunk's are made
    return torch.cat(losses), [
        torch.cat(dhidden) if needs[0] else None,
        dweight.total(),
        torch.stack(dbias).sum(0) if dbias else None,
    ]


class _LinearLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, texts: tuple[str, str], ignore_index: int, reduction: Reduction, *inputs: Any
    ) -> Tensor:
        hidden, _, _, targets = inputs
        ctx.save_for_backward(*inputs)
        (ctx.loss_text, ctx.gradient_text), ctx.gradients = texts, []
        ctx.share = hidden.new_ones((), dtype=torch.float32)
        if reduction == "mean":
            ctx.share = ctx.share / (targets != ignore_index).sum()
        # An f16 gradient would underflow without the loss's scale, which is not known yet.
        if reduction == "none" or hidden.dtype == torch.float16:
            losses = _losses(ctx.loss_text, *inputs)
        else:
            needs = ctx.needs_input_grad[3:]
            losses, ctx.gradients = _with_gradients(ctx.gradient_text, needs, ctx.share, *inputs)
        return reduced(losses, targets, ignore_index, reduction)

    @staticmethod
    def backward(ctx: Any, dloss: Tensor) -> Any:
        needs, gradients = ctx.needs_input_grad[3:6], ctx.gradients
        if not is_compiling():
            ctx.gradients = []  # they are scaled in place, so a later pass starts again
        if torch.is_grad_enabled():  # for a second derivative, whose graph keeps all the logits
            saved = stand_ins(ctx.saved_tensors)
            losses = _losses(ctx.loss_text, *saved)
            dlosses = (dloss * ctx.share).expand_as(losses)
            gradients = gradients_by_graph(losses, saved[:3], needs, dlosses)
        elif not gradients:
            inputs = dloss * ctx.share, *ctx.saved_tensors
            _, gradients = _with_gradients(ctx.gradient_text, needs, *inputs)
        else:
            scale = torch.mul if is_compiling() else Tensor.mul_
            gradients = [each if each is None else scale(each, dloss) for each in gradients]
        return None, None, None, *gradients, None


def _check(hidden: Tensor, weight: Tensor, bias: Any, targets: Tensor) -> None:
    def refuse(status: str, expected: str, got: object) -> None:
        raise error(status, f"{_OPERATION}: {expected}, got {got}")

    if is_sharded((hidden, weight, bias, targets)):
        expected = "tensors must be local; `cross_entropy` takes sharded logits"
        refuse("unsupported", expected, "a DTensor")
    if hidden.dim() == 0 or weight.dim() != 2 or weight.shape[1] != hidden.shape[-1]:
        expected = f"weight must be [vocabulary, width] for hidden of shape {tuple(hidden.shape)}"
        refuse("invalid_shape", expected, tuple(weight.shape))
    if bias is not None and bias.shape != weight.shape[:1]:
        expected = f"bias must have shape {tuple(weight.shape[:1])}"
        refuse("invalid_shape", expected, tuple(bias.shape))
    if targets.shape != hidden.shape[:-1]:
        expected = f"targets must have shape {tuple(hidden.shape[:-1])}"
        refuse("invalid_shape", expected, tuple(targets.shape))
    for name, each in (("weight", weight), ("bias", bias)):
        if each is not None and each.dtype != hidden.dtype:
            refuse("unsupported_dtype", f"{name} must be {hidden.dtype} as hidden is", each.dtype)


def linear_cross_entropy(
    hidden: Tensor,
    weight: Tensor,
    targets: Tensor | Sequence[int],
    *,
    bias: Tensor | None = None,
    reduction: Reduction = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    scale: float = 1.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
) -> Tensor:
    """`cross_entropy(linear(hidden, weight, bias), targets)`, without ever holding all the logits.

    Where a gradient is needed, that of a mean or a sum is found at once and kept. With
    `reduction="none"`, or in f16, the backward pass computes the logits again instead.
    """
    word(_OPERATION, "reduction", reduction, Reduction)
    options = ignore_index, label_smoothing, scale, softcap, z_loss
    text = describe_loss(_OPERATION, options)
    given = {"hidden": hidden, "weight": weight} | ({} if bias is None else {"bias": bias})
    cast = [
        require_tensor(_OPERATION, name, each).to(autocast_dtype(each))
        for name, each in given.items()
    ]
    hidden, weight, bias = cast[0], cast[1], cast[2] if bias is not None else None
    indices = require_tensor(_OPERATION, "targets", as_indices(targets))
    _check(hidden, weight, bias, indices)
    inputs = hidden.reshape(indices.numel(), hidden.shape[-1]), weight, bias, indices.reshape(-1)
    # A transform or an exported graph differentiates the chunks itself.
    is_recorded = (
        torch.compiler.is_exporting()
        or forward_ad._current_level >= 0
        or torch._C._are_functorch_transforms_active()
    )
    if is_recorded or not (torch.is_grad_enabled() and any(each.requires_grad for each in cast)):
        loss = reduced(_losses(text, *inputs), indices, ignore_index, reduction)
    else:
        texts = text, _describe_gradient(options)
        loss = _LinearLoss.apply(texts, ignore_index, reduction, *inputs)
    return loss.view(indices.shape) if reduction == "none" else loss

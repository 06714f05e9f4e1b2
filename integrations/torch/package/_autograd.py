"""What the operators' autograd Functions share.

A backward pass calls operators too, so it takes their formulas when it is itself differentiated.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd import Function, forward_ad
from torch.compiler import is_compiling

from mortar._errors import error

from ._operators import Operator
from ._options import (
    WORDS,
    Output,
    decode,
    encode,
)

Gradient = tuple[str, str, "torch.dtype | bool | None"]
"""An output of a backward operator, the input whose shape it has, and its dtype if it is wanted.

True stands for that input's dtype.
"""


def apply_of(function: type[Function]) -> Callable[..., Any]:
    """Without the wrapper for `torch.func`, which never comes this far."""
    return super(Function, function).apply  # type: ignore[misc, no-any-return]


def dense(gradient: Tensor) -> Tensor:
    """That of `y.sum()` is one number with strides of 0, which kernels would read one at a time."""
    return gradient if gradient.stride(-1) == 1 else gradient.contiguous()


def wanted(tensor: Tensor | None) -> torch.dtype | None:
    return tensor.dtype if tensor is not None and tensor.requires_grad else None


def backward_text(forward: str, outputs: Sequence[Output]) -> str:
    """With the options that a backward call shares with its forward call."""
    o = decode(forward)
    shared = {
        name: value
        for name, value in o.values.items()
        if not (name.endswith(("rounding", "out_dtype")) or name.startswith("quant"))
    }
    return encode(o.operation, shared, outputs)


class Plan(NamedTuple):
    """A backward call."""

    operator: Operator
    text: str
    in_order: itemgetter[Any]  # of its results, with a None after them

    def run(self, *inputs: Any) -> Any:
        return self.in_order([*self.operator(self.text, *inputs), None])


@lru_cache(1024)
def plan(operator: Operator, forward: str, *gradients: Gradient | None) -> Plan:
    """It gives these two or more in their order, with None for each that is not wanted."""
    outputs: list[Output] = []
    places = []
    for name, source, dtype in (each or ("", "", None) for each in gradients):
        places.append(len(outputs) if dtype else -1)
        if dtype:
            written = WORDS[dtype] if isinstance(dtype, torch.dtype) else "none"
            outputs.append(Output(name, "like", operator.inputs.index(source), written))
    return Plan(operator, backward_text(forward, outputs), itemgetter(*places))


class OneCall(Function):
    """Its backward pass is `ctx.plan`, on the result's gradient and then the saved tensors."""

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        # `Plan.run` and `dense` are written out, since each frame costs autograd a microsecond.
        operator, text, in_order = ctx.plan
        inputs = dy if dy.stride(-1) == 1 else dy.contiguous(), *ctx.saved_tensors
        if is_grad_enabled() or is_compiling() or forward_ad._current_level >= 0:
            return in_order([*operator(text, *inputs), None])
        try:
            return in_order([*operator.untracked_new(text, *inputs), None])
        except RuntimeError as cause:
            raise operator.explained(cause, text, inputs) from None


def stand_ins(tensors: Sequence[Any]) -> list[Any]:
    """Views with nodes of their own, from which to make a graph for `gradients_by_graph`.

    One tensor may come from another, as hidden states do from a tied weight. Asked about the
    tensors themselves, autograd would count that path, and the outer pass would count it again.
    """
    # Any other view passes back a view of its gradient, which autograd can't add to in place.
    return [None if each is None else torch.ops.aten.alias(each) for each in tensors]


def gradients_by_graph(
    y: Tensor, inputs: Sequence[Any], needs: Sequence[bool], dy: Tensor
) -> list[Any]:
    """Within a backward pass, those that are needed of the `stand_ins` that y was made from."""
    needed = [each for each, need in zip(inputs, needs, strict=True) if need]
    found = iter(
        torch.autograd.grad(y, needed, dy, retain_graph=True, create_graph=is_grad_enabled())
    )
    return [next(found) if need else None for need in needs]


def with_whole_rows(row: Sequence[int], *operands: Any) -> Sequence[Any]:
    """The core sums gradients into one shape that has whole rows. Autograd sums the rest."""
    shapes = [each.shape for each in operands if each is not None]
    if all(shape == shapes[0] and shape[-len(row) :] == row for shape in shapes):
        return operands
    try:
        shape = torch.broadcast_shapes(row, *shapes)
    except RuntimeError:
        return operands  # for the call to refuse
    return [
        each if each is None or each.dtype not in WORDS else each.float().expand(shape)
        for each in operands
    ]


def refuse_stats(text: str, stats: Tensor | None) -> None:
    if stats is not None:
        expected = "stats must be used under torch.no_grad(), or x be a DTensor"
        reason = "as the gradient needs the other ranks"
        raise error("unsupported", f"{decode(text).operation}: {expected}, {reason}")

"""Logits that are not computed, unless something other than the loss asks for them.

The model's own code scales, caps, shifts and flattens them, and calls PyTorch's cross-entropy. This
tensor only notes those steps, so the loss follows that code whatever the model. Any other use makes
the real logits, by the same steps.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._pytree import tree_map_only

from .._linear_loss import autocast_dtype, linear_cross_entropy

_FACTS = {
    "shape",
    "dtype",
    "device",
    "ndim",
    "layout",
    "is_cuda",
    "size",
    "dim",
    "numel",
    "is_floating_point",
}
_LOSS = inspect.signature(functional.cross_entropy)


@dataclass(frozen=True)
class _Formula:
    """factor * tanh(inner * z) if `inner` is not None, and otherwise factor * z."""

    hidden: Tensor
    dtype: torch.dtype
    factor: float = 1.0
    inner: float | None = None


@dataclass(eq=False)
class Head:
    """One call of a linear layer, and all that has been derived from its result."""

    hidden: Tensor
    weight: Tensor
    bias: Tensor | None
    steps: list[Callable[[], Tensor]] = field(default_factory=list)
    real: list[Tensor] = field(default_factory=list)  # what they gave, once they had to run
    needed_by: str = ""
    gave_loss: bool = False

    def logits(self) -> PendingLogits:
        # No step may hold this object, or only the collector would free the graph.
        dtype, inputs = autocast_dtype(self.hidden), (self.hidden, self.weight, self.bias)

        def product() -> Tensor:
            return functional.linear(*(each.to(dtype) for each in inputs if each is not None))

        return self.pending(_Formula(self.hidden, dtype), product)

    def pending(self, formula: _Formula, step: Callable[[], Tensor]) -> PendingLogits:
        self.steps.append(step)
        place = len(self.steps) - 1
        made: PendingLogits = _Differentiable.apply(
            self, place, formula, self.hidden, self.weight, self.bias
        )
        made.head, made.place, made.formula = self, place, formula
        return made

    def realise(self, place: int, needed_by: str) -> Tensor:
        """All at once and in order, so that views see one another's later writes."""
        self.needed_by = self.needed_by or needed_by
        if place >= len(self.real):
            with torch.enable_grad(), torch.autocast(self.weight.device.type, enabled=False):
                for step in self.steps[len(self.real) :]:
                    self.real.append(step())
        return self.real[place]


class _Differentiable(torch.autograd.Function):
    """Another `Function` takes its input's place in the graph unseen, so this gives it one."""

    @staticmethod
    def forward(ctx: Any, head: Head, place: int, formula: _Formula, *inputs: Any) -> Any:
        ctx.real, ctx.inputs = partial(head.realise, place, "a gradient"), inputs
        shape = (*formula.hidden.shape[:-1], len(head.weight))
        return Tensor._make_wrapper_subclass(
            PendingLogits, shape, dtype=formula.dtype, device=head.weight.device
        )

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        needs = ctx.needs_input_grad[3:]
        wanted = [each for each, need in zip(ctx.inputs, needs, strict=True) if need]
        gradients = iter(torch.autograd.grad(ctx.real(), wanted, dy, retain_graph=True))
        return None, None, None, *(next(gradients) if need else None for need in needs)


def _real(func: Any, args: Any, kwargs: Any) -> Any:
    name = getattr(func, "__name__", str(func))
    args, kwargs = tree_map_only(
        PendingLogits, lambda each: each.head.realise(each.place, name), (args, kwargs)
    )
    return func(*args, **kwargs)


class PendingLogits(Tensor):
    head: Head
    place: int
    formula: _Formula

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        return _real(func, args, kwargs or {})

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if name == "__get__":
            name = getattr(func.__self__, "__name__", "")
        if name in _FACTS:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs)
        if func is functional.cross_entropy:
            given = _LOSS.bind(*args, **kwargs)
            given.apply_defaults()
            if (loss := _loss(**given.arguments)) is not None:
                return loss
        elif args and isinstance(logits := args[0], PendingLogits) and not logits.head.real:
            others = args[1:]
            formula = None if "out" in kwargs else _after(logits, name, func, others, kwargs)
            if formula is not None:
                before = partial(logits.head.real.__getitem__, logits.place)
                return logits.head.pending(formula, lambda: func(before(), *others, **kwargs))
        return _real(func, args, kwargs)


def _after(logits: PendingLogits, name: str, func: Any, others: Any, named: Any) -> _Formula | None:
    """The formula after one more step. None for a step that none can hold."""
    formula, hidden = logits.formula, logits.formula.hidden
    number = others[0] if len(others) == 1 and not named and type(others[0]) in (int, float) else 0
    if name in ("mul", "__mul__", "__rmul__") and 0 < abs(number) < math.inf:
        return replace(formula, factor=formula.factor * number)
    if name in ("div", "__truediv__") and 0 < abs(number) < math.inf:
        return replace(formula, factor=formula.factor / number)
    if name == "tanh" and formula.inner is None:
        return replace(formula, factor=1.0, inner=formula.factor)
    if any(isinstance(each, Tensor) for each in (*others, *named.values())):
        return None
    if name in ("float", "to", "contiguous"):
        probe = func(torch.empty(0, dtype=formula.dtype, device=hidden.device), *others, **named)
        is_same = probe.device == hidden.device and probe.dtype in (formula.dtype, torch.float32)
        return replace(formula, dtype=probe.dtype) if is_same else None
    if name in ("view", "reshape", "flatten"):
        probe = func(
            torch.empty(logits.shape, dtype=formula.dtype, device="meta"), *others, **named
        )
        keeps_rows = probe.shape[-1:] == logits.shape[-1:] and probe.dtype == formula.dtype
        return (
            replace(formula, hidden=hidden.reshape(*probe.shape[:-1], hidden.shape[-1]))
            if keeps_rows
            else None
        )
    if name == "__getitem__":
        index = others[0] if isinstance(others[0], tuple) else others
        if all(each is ... or isinstance(each, slice) for each in index) and (
            (isinstance(index[-1], slice) and index[-1] == slice(None))
            or (... not in index and len(index) < hidden.dim())
        ):
            return replace(formula, hidden=hidden[index])
    return None


def _loss(
    input: Any, target: Any, reduction: Any, ignore_index: int, label_smoothing: float, **rest: Any
) -> Tensor | None:
    if (
        not isinstance(input, PendingLogits)
        or input.head.real
        or any(each is not None for each in rest.values())
    ):
        return None
    head, formula = input.head, input.formula
    if (
        input.dim() != 2
        or type(target) is not Tensor
        or target.dtype != torch.int64
        or target.shape != input.shape[:1]
    ):
        return None
    scale, softcap = formula.factor, None
    if formula.inner is not None:
        scale, softcap = formula.inner * formula.factor, abs(formula.factor)
    head.gave_loss = True
    loss = linear_cross_entropy(
        formula.hidden,
        head.weight,
        target,
        bias=head.bias,
        reduction=reduction,
        ignore_index=ignore_index,
        label_smoothing=label_smoothing,
        scale=scale,
        softcap=softcap,
    )
    return loss if torch.is_autocast_enabled(loss.device.type) else loss.to(formula.dtype)

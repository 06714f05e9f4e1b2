"""Logits that are not computed, unless something other than the loss asks for them.

The model's own code scales, caps, shifts and flattens them, and calls PyTorch's cross-entropy. This
tensor only notes those steps, so the loss follows that code whatever the model. Any other use makes
the real logits, by the same steps.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._pytree import tree_map_only

from mortar._errors import error

from .._autograd import gradients_by_graph, stand_ins
from .._linear_loss import autocast_dtype, linear_cross_entropy

_FACTS = {"shape", "dtype", "device", "ndim", "layout", "is_cuda"}
_FACTS |= {"size", "dim", "numel", "is_floating_point"}
_LOSS = inspect.signature(functional.cross_entropy)


@dataclass(frozen=True)
class _Formula:
    """factor * tanh(inner * z) if `inner` is not None, and otherwise factor * z."""

    hidden: Tensor
    dtype: torch.dtype
    factor: float = 1.0
    inner: float | None = None


class Head:
    """One call of a linear layer, and all that has been derived from its result."""

    def __init__(self, hidden: Tensor, weight: Tensor, bias: Tensor | None) -> None:
        self.hidden, self.weight, self.bias = self.inputs = stand_ins((hidden, weight, bias))
        # As they are at the layer's call, which is what counts.
        self.dtype, self.has_gradient = autocast_dtype(hidden), torch.is_grad_enabled()
        self._versions = self._current_versions()
        self.steps: list[Callable[[], Tensor]] = []
        self.real: list[Tensor] = []  # what they gave, once they had to run
        self.needed_by, self.gave_loss = "", False

    def _current_versions(self) -> list[int]:
        return [t._version for t in self.inputs if t is not None and not t.is_inference()]

    def require_unchanged(self) -> None:
        if self._current_versions() != self._versions:
            expected = (
                "the head's input and weights must stay as they are until the logits are used"
            )
            raise error("unsupported", f"save_memory: {expected}, got one that changed in place")

    def can_wait(self) -> bool:
        """Whether one more step can be put off."""
        return not self.real and torch.is_grad_enabled() == self.has_gradient

    def logits(self) -> PendingLogits:
        # No step may hold this object, or only the collector would free the graph.
        dtype, inputs = self.dtype, self.inputs

        def product() -> Tensor:
            return functional.linear(*(each.to(dtype) for each in inputs if each is not None))

        return self.pending(_Formula(self.hidden, dtype), product)

    def pending(self, formula: _Formula, step: Callable[[], Tensor]) -> PendingLogits:
        self.steps.append(step)
        place = len(self.steps) - 1
        made: PendingLogits = _Differentiable.apply(self, place, formula, *self.inputs)
        made.head, made.place, made.formula = self, place, formula
        return made

    def without_autocast(self) -> torch.autocast:
        return torch.autocast(self.weight.device.type, enabled=False)

    def realise(self, place: int, needed_by: str) -> Tensor:
        """All at once and in order, so that views see one another's later writes."""
        self.needed_by = self.needed_by or needed_by
        if place >= len(self.real):
            self.require_unchanged()
            with torch.set_grad_enabled(self.has_gradient), self.without_autocast():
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
        return None, None, None, *gradients_by_graph(ctx.real(), ctx.inputs, needs, dy)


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
        elif args and isinstance(logits := args[0], PendingLogits) and logits.head.can_wait():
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
        empty = torch.empty(logits.shape, dtype=formula.dtype, device="meta")
        probe = func(empty, *others, **named)
        if probe.shape[-1:] == logits.shape[-1:] and probe.dtype == formula.dtype:
            return replace(formula, hidden=hidden.reshape(*probe.shape[:-1], hidden.shape[-1]))
    if name == "__getitem__":
        index = others[0] if isinstance(others[0], tuple) else others
        if _keeps_rows(index, hidden.dim()):
            return replace(formula, hidden=hidden[index])
    return None


def _keeps_rows(index: tuple[Any, ...], rank: int) -> bool:
    if not all(each is ... or isinstance(each, slice) for each in index):
        return False
    return index[-1:] == (slice(None),) or (... not in index and len(index) < rank)


def _loss(
    input: Any, target: Any, reduction: Any, ignore_index: int, label_smoothing: float, **rest: Any
) -> Tensor | None:
    """`functional.cross_entropy`, or None if that needs the real logits."""
    if not isinstance(input, PendingLogits) or any(each is not None for each in rest.values()):
        return None
    head, formula = input.head, input.formula
    are_classes = type(target) is Tensor and target.dtype == torch.int64
    if not (
        head.can_wait() and are_classes and input.dim() == 2 and target.shape == input.shape[:1]
    ):
        return None
    scale, softcap = formula.factor, None
    if formula.inner is not None:
        scale, softcap = formula.inner * formula.factor, abs(formula.factor)
    head.require_unchanged()
    head.gave_loss = True
    with head.without_autocast():
        loss = linear_cross_entropy(
            formula.hidden.to(head.dtype),
            head.weight.to(head.dtype),
            target,
            bias=None if head.bias is None else head.bias.to(head.dtype),
            reduction=reduction,
            ignore_index=ignore_index,
            label_smoothing=label_smoothing,
            scale=scale,
            softcap=softcap,
        )
    return loss if torch.is_autocast_enabled(loss.device.type) else loss.to(formula.dtype)

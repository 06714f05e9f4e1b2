"""Finds how Mortar computes an activation: a module, a method or a function of one tensor."""

from __future__ import annotations

import inspect
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, get_args

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from mortar import Error
from mortar._activations import Activation as Kind

from .._activations import ACTIVATE, describe_activation
from .._calls import call
from .probing import (
    BF16,
    F32,
    FLOATS,
    Spy,
    Unmatched,
    Watched,
    attempt,
    changed,
    draw,
    match_once,
    settings_of,
)
from .recomputing import recomputable
from .replacement import Function, has_global_hooks, is_plain, obstacle

_NAMED = re.compile(r"[ei]lu|swish|mish|activation", re.IGNORECASE)
FUNCTIONS = ("silu", "gelu", "relu", "sigmoid")
# CUDA's autocast, which no trial runs under, leaves these in the dtype that they are given.
_NEVER_WIDENED = {*FUNCTIONS, "mul", "add", "clamp", "chunk", "split", "__getitem__", "__get__"}


def is_named_so(callee: Any) -> bool:
    """Whether it is worth a trial."""
    if isinstance(callee, nn.Module):
        return bool(_NAMED.search(type(callee).__name__)) and not callee._modules
    return inspect.isroutine(callee) and callee.__name__ in FUNCTIONS


def _taken_apart(callee: Any) -> tuple[nn.Module | None, Function]:
    """The module that it belongs to, if any, and the function that it runs."""
    if isinstance(callee, nn.Module):
        return callee, type(callee).forward
    if inspect.ismethod(callee) and isinstance(callee.__self__, nn.Module):
        return callee.__self__, callee.__func__
    return None, callee


class Formula(NamedTuple):
    kind: str
    alpha: float = 1.0
    x_limit: float | None = None
    activation_limit: float | None = None
    up_limit: float | None = None
    up_offset: float = 0.0
    packing: str | None = None  # of a projection that holds both x and up

    def run(self, x: Tensor, up: Tensor | None, rounding: str) -> Tensor:
        # Unlike two slices, each of these has one cheap step as its gradient.
        if self.packing == "alternate":
            x, up = x.unflatten(-1, (-1, 2)).unbind(-1)
        elif self.packing:
            x, up = x.chunk(2, -1)[:: 1 if self.packing == "halves" else -1]
        text = describe_activation((*self[:6], rounding))
        (y,) = call(ACTIVATE, text, x, up)
        if up is not None or self.kind != "relu":  # whose own gradient keeps y, and not x
            recomputable(y, ACTIVATE, text, (x, up))
        return y


@dataclass(frozen=True, eq=False)
class Activation:
    """A formula, and the calls for which the trials have shown that it holds."""

    function: Function
    formula: Formula
    roundings: dict[torch.dtype, str] = field(default_factory=dict)
    may_widen: bool = False
    watched: Watched = ()
    inner: tuple[tuple[str, Activation], ...] = ()  # the module's own activations that it calls

    def objection_to(self, callee: Any) -> str | None:
        """Why this can't stand for a call of that."""
        module, function = _taken_apart(callee)
        has_hooks = isinstance(callee, nn.Module) and (has_global_hooks() or not is_plain(callee))
        if function is not self.function or has_hooks:
            return "it has been replaced, or has hooks"
        return self.change_in(module)

    def change_in(self, module: Any) -> str | None:
        for name, activation in self.inner:
            if reason := activation.objection_to(getattr(module, name, None)):
                return f"of its {name}, {reason}"
        return changed(module, self.watched)

    def serve(self, x: Any, up: Tensor | None = None) -> Tensor | str:
        """The result, or the reason that there is none."""
        if reason := obstacle(x):
            return reason
        rounding = self.roundings.get(x.dtype)
        if rounding is None:
            return f"no trial covers {x.dtype}"
        if self.may_widen and x.is_cuda and x.dtype != F32 and torch.is_autocast_enabled("cuda"):
            return f"no trial covers {x.dtype} under autocast"
        if not 0 < x.dim() < 8 or x.shape[-1] == 0 or (self.formula.packing and x.shape[-1] % 2):
            return "no trial covers the shape of its input"
        try:
            return self.formula.run(x, up, _with_product(rounding, up is not None))
        except Error as refusal:
            return str(refusal)

    def described(self, gated: bool = False) -> str:
        values, defaults = self.formula._asdict(), Formula._field_defaults
        options = [f"{k}={value!r}" for k, value in values.items() if value != defaults.get(k)]
        rounding = _with_product(self.roundings.get(BF16, "once"), gated)
        return f"activate({'up, ' * gated}{', '.join(options)}, {rounding=})"


def _with_product(rounding: str, gated: bool) -> str:
    """The stock code rounds an activation's result before it multiplies that."""
    return "before_up" if gated and rounding == "once" else rounding


class _Steps(TorchFunctionMode):
    def __init__(self) -> None:
        self.names: set[str] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.names.add(func.__name__)
        return func(*args, **(kwargs or {}))


def _formulas(numbers: Sequence[float], packed: bool) -> Iterator[Formula]:
    functions = [(kind, 1.0) for kind in get_args(Kind)]
    functions += [("silu", alpha) for alpha in (1.702, *numbers)]
    if not packed:
        return (Formula(*function) for function in functions)
    limits = [
        (None, None, None),
        *((n, None, n) for n in numbers),
        *((None, n, n) for n in numbers),
    ]
    choices = itertools.product(("halves", "alternate", "swapped"), functions, limits, (0.0, 1.0))
    return (
        Formula._make((*function, *limit, offset, packing))
        for packing, function, limit, offset in choices
    )


def _match(module: nn.Module | None, function: Function, packed: bool) -> Activation:
    spy = None if module is None else Spy(module)

    def stock(x: Tensor, training: bool = False) -> Any:
        return function(x) if spy is None else function(spy.twin(training=training), x)

    def judge(dtype: torch.dtype, deviation: float, training: bool = False) -> Callable[..., bool]:
        x = draw((4, 3, 512), dtype, deviation)
        trial = attempt(partial(stock, x, training), [x])
        return lambda formula, rounding: (
            trial is not None and trial.passes(partial(formula.run, x, None, rounding))
        )

    # Small values show the slope at 0, and large ones a clamp.
    judges = [judge(F32, 2), judge(F32, 1e-3, True), judge(F32, 1e3), judge(F32, 8, True)]
    values = {} if spy is None else spy.values()
    numbers = [float(n) for n in values.values() if type(n) in (int, float) and n > 0]
    fitting = (f for f in _formulas(numbers, packed) if all(j(f, "once") for j in judges))
    formula = next(fitting, None)
    if formula is None:
        raise Unmatched("no options of activate give its results")

    roundings = {}
    for dtype in FLOATS:
        judges = [judge(dtype, 2), judge(dtype, 5, True)]
        for rounding in ("each_step", "before_up", "once") if packed else ("each_step", "once"):
            if all(j(formula, rounding) for j in judges):
                roundings[dtype] = rounding
    x = draw((2, 8), BF16)
    with _Steps() as steps:
        stock(x)
    inner = {name: match(each) for name, each in values.items() if isinstance(each, nn.Module)}
    watched = () if spy is None else spy.watched(*inner)
    may_widen = not steps.names <= _NEVER_WIDENED
    return Activation(function, formula, roundings, may_widen, watched, tuple(inner.items()))


def match(callee: Any, packed: bool = False) -> Activation:
    module, function = _taken_apart(callee)
    if isinstance(callee, nn.Module) and (tensors := [*callee._parameters, *callee._buffers]):
        raise Unmatched(f"it has the tensors {', '.join(tensors)}")
    key: tuple[Any, ...] = function, packed
    if module is not None:
        key += (type(module), *settings_of(module), *map(type, module.children()))
    work = partial(_match, module, function, packed)
    return match_once(key, work, lambda found: not found.change_in(module))

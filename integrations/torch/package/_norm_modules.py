"""Finds how Mortar computes what a norm module does, and for which calls."""

from __future__ import annotations

import inspect
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from mortar import Error

from ._calls import call_plain_norm
from ._modules import LayerNorm, RMSNorm
from ._norms import describe_norm
from ._probing import (
    BF16,
    DTYPE_PAIRS,
    F32,
    FLOATS,
    Trial,
    Unmatched,
    attempt,
    draw,
    in_isolation,
    in_other_layouts,
)
from ._replacement import Findings, Function, as_forward, note_fallback, obstacle, rule_for

_TORCH_EPS = 2**-23  # what an eps of None means to torch, in 16 bits too
_OWN_STATE = {*vars(nn.Module()), "forward"}
_LEADING = (2, 3, 5, 2)  # unequal, so that no axis passes for another


@dataclass(frozen=True)
class _Formula:
    function: str
    weight: str | None  # the names of the module's attributes
    bias: str | None
    eps_name: str | None
    eps: float | None  # the constant, or what the attribute's None means
    weight_offset: float
    axis: int

    def tensors_of(self, module: nn.Module) -> tuple[Any, Any]:
        weight = None if self.weight is None else getattr(module, self.weight, None)
        return weight, None if self.bias is None else getattr(module, self.bias, None)

    def eps_of(self, module: nn.Module) -> Any:
        eps = None if self.eps_name is None else getattr(module, self.eps_name)
        return self.eps if eps is None else eps

    def run(
        self, x: Tensor, weight: Any, bias: Any, eps: float, rounding: str, dtype: Any, rule: str
    ) -> Tensor:
        options = self.function, eps, self.weight_offset, rounding, self.axis, False, dtype
        text = describe_norm(options, None, rule)
        return call_plain_norm(text, x, weight, bias)

    def on(
        self,
        module: nn.Module,
        x: Tensor,
        rounding: str = "once",
        dtype: Any = None,
        rule: str = "like",
    ) -> Tensor:
        return self.run(x, *self.tensors_of(module), self.eps_of(module), rounding, dtype, rule)


@dataclass(frozen=True)
class _Norm:
    """A formula, and the calls for which the trials have shown that it holds."""

    formula: _Formula
    shape: tuple[int, ...] | None  # of the weight and the bias
    row: tuple[int, ...]  # that x must end in
    watched: tuple[tuple[str, Any], ...]  # all else that the module's code reads
    rules: dict[int, str | None] = field(hash=False)  # by x's rank, for an x that is not contiguous
    # By the dtypes of x and of the weight, and by autocast: the rounding and the result's dtype.
    roundings: dict[tuple[Any, Any, bool], tuple[str, torch.dtype]] = field(hash=False)

    def serve(self, module: nn.Module, x: Any) -> Tensor | str:
        """The result, or the reason that there is none."""
        formula = self.formula
        weight, bias = formula.tensors_of(module)
        tensors = [] if formula.weight is None else [weight]
        if formula.bias is not None:
            tensors.append(bias)
        if reason := obstacle(x, *tensors):
            return reason
        dtype = tensors[0].dtype if tensors else x.dtype
        for each in tensors:
            if each.shape != self.shape or each.dtype != dtype:
                return "its weight or bias has changed"
        for name, value in self.watched:
            if _state(getattr(module, name, None)) != value:
                return f"its {name} has changed"
        eps, rank = formula.eps_of(module), x.dim()
        if not isinstance(eps, int | float) or eps < 0:
            return "its eps has changed"
        autocast = torch.is_autocast_enabled("cpu" if x.is_cpu else "cuda")
        # The trials' autocast is the CPU's. CUDA's also widens many operations to f32.
        found = self.roundings.get((x.dtype, dtype, autocast))
        if found is None or (autocast and x.is_cuda and x.dtype != F32):
            return (
                f"no trial covers {x.dtype} beside {dtype}{' under autocast' if autocast else ''}"
            )
        if (
            rank not in self.rules
            or x.shape[rank - len(self.row) :] != self.row
            or x.shape[-1] == 0
        ):
            return "no trial covers the shape of its input"
        if (rule := rule_for(x, self.rules[rank])) is None:
            return "no trial covers the strides of its input"
        try:
            return formula.run(x, weight, bias, eps, *found, rule)
        except Error as refusal:
            return str(refusal)


@lru_cache(256)
def _forward_of(stock: Function, norm: _Norm) -> Function:
    first = list(inspect.signature(stock).parameters)[1]

    def run(module: nn.Module, *arguments: Any, **named: Any) -> Any:
        result: Tensor | str = "it was given more than x"
        if len(arguments) + len(named) == 1:
            result = norm.serve(module, arguments[0] if arguments else named.get(first))
        if not isinstance(result, str):
            return result
        note_fallback(module, "", result)
        return stock(module, *arguments, **named)

    return as_forward(stock, run)


def _state(value: Any) -> Any:
    """In a form that stays as it is, and is the same for every module that has it."""
    return tuple(value) if isinstance(value, list) else getattr(value, "__func__", value)


def _can_watch(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_can_watch, value))
    return (
        value is None
        or isinstance(value, int | float | str | torch.dtype)
        or inspect.isfunction(value)
    )


class _Subject:
    """Tries a module's code on stand-ins with other weights, since its own may be all ones."""

    def __init__(self, module: nn.Module, shapes: dict[str, tuple[int, ...]]) -> None:
        self.module, self.shapes = module, shapes
        self.shape = next(iter(shapes.values()), None)
        declared = getattr(module, "normalized_shape", None) or getattr(module, "dim", None)
        declared = (declared,) if isinstance(declared, int) and declared > 1 else declared
        row = self.shape or (declared if isinstance(declared, tuple | list) else (64,))
        self.row = (*itertools.dropwhile(lambda size: size == 1, row[:-1]), row[-1])
        self.reads: set[str] = set()
        reads, base = self.reads, type(module)

        def note(twin: nn.Module, name: str) -> Any:
            reads.add(name)
            return base.__getattribute__(twin, name)

        self.spy = type(base.__name__, (base,), {"__getattribute__": note})

    def twin(self, dtype: torch.dtype, **state: Any) -> tuple[nn.Module, list[Tensor]]:
        tensors = {name: draw(shape, dtype, 0.3, 1) for name, shape in self.shapes.items()}
        twin: nn.Module = object.__new__(self.spy)
        own = {name: value for name, value in vars(self.module).items() if name != "forward"}
        object.__setattr__(twin, "__dict__", own | {"training": False} | state | tensors)
        return twin, list(tensors.values())

    def trial(
        self, x: Tensor, dtype: torch.dtype = F32, autocast: bool = False, **state: Any
    ) -> Callable[..., bool] | None:
        """A judge of formulas and their options. None where the module's code can't take x."""
        twin, tensors = self.twin(dtype, **state)
        leaves = [x, *tensors] if x.requires_grad else []
        trial: Trial | None = attempt(partial(self.spy.forward, twin, x), leaves, autocast)  # type: ignore[attr-defined]
        if trial is None:
            return None
        own = object.__new__(type(self.module))  # what a formula reads is not the code's reading
        vars(own).update(vars(twin))
        return lambda formula, *options: trial.passes(partial(formula.on, own, x, *options))

    def x(
        self, rank: int, dtype: torch.dtype = F32, deviation: float = 1, elements: int = 0
    ) -> Tensor:
        leading = [*_LEADING[: rank - len(self.row)]]
        if leading:
            leading[0] += elements // math.prod((*leading[1:], *self.row))
        return draw((*leading, *self.row), dtype, deviation, deviation / 2)  # a mean shows centring

    def formulas(self) -> Iterator[_Formula]:
        values = {name: getattr(self.module, name, "") for name in sorted(self.reads - _OWN_STATE)}
        epsilons: list[tuple[str | None, float | None]] = [
            (name, _TORCH_EPS if value is None else None)
            for name, value in values.items()
            if isinstance(value, float) or ("eps" in name and (value is None or value == 0))
        ]
        own = [value for value in values.values() if isinstance(value, float)]
        epsilons += [(None, eps) for eps in (*own, 1e-5, 1e-6, 1e-8, 1e-12, _TORCH_EPS)]
        roles = itertools.permutations([*self.shapes, None, None][:2])
        for function, (weight, bias), (eps_name, eps), offset, axis in itertools.product(
            ("rms_norm", "layer_norm"),
            dict.fromkeys(roles),
            epsilons,
            (0.0, 1.0),
            {-1, -len(self.row)},
        ):
            yield _Formula(function, weight, bias, eps_name, eps, offset, axis)


def _find_formula(subject: _Subject, rank: int) -> _Formula:
    # Small values show eps, and large ones a clamp.
    judges = [
        subject.trial(subject.x(rank, F32, deviation), training=training)
        for deviation, training in ((1, False), (1e-3, True), (1e3, False), (1e-6, False))
    ]
    for formula in subject.formulas():
        # An attribute counts as eps only if the results follow it.
        others: list[dict[str, Any]] = (
            [] if formula.eps_name is None else [{formula.eps_name: eps} for eps in (0.3, 1e-20)]
        )
        if all(judge and judge(formula) for judge in judges) and all(
            (judge := subject.trial(subject.x(rank, F32, 1e-6), **state)) and judge(formula)
            for state in others
        ):
            return formula
    raise Unmatched("no options of rms_norm or layer_norm give its results")


def _find_rules(subject: _Subject, formula: _Formula) -> dict[int, str | None]:
    rules: dict[int, str | None] = {}
    for rank in range(len(subject.row), len(subject.row) + len(_LEADING) + 1):
        x = subject.x(rank)
        if (judge := subject.trial(x)) and judge(formula):
            judges = (
                [subject.trial(each) for each in in_other_layouts(x.shape)] if rank <= 4 else [None]
            )
            fitting = (
                r
                for r in ("like", "dense")
                if all(j and j(formula, "once", None, r) for j in judges)
            )
            rules[rank] = next(fitting, None)
    return rules


def _find_roundings(subject: _Subject, formula: _Formula, rank: int) -> dict[Any, Any]:
    roundings = {}
    for (dtype, own), autocast in itertools.product(DTYPE_PAIRS, (False, True)):
        judges = [
            subject.trial(subject.x(rank, dtype, size, 4096), own, autocast) for size in (1, 1e-2)
        ]
        for options in itertools.product(
            ("once", "before_weight"), dict.fromkeys((dtype, own, F32))
        ):
            if all(judge and judge(formula, *options) for judge in judges):
                roundings[dtype, own, autocast] = options
                break
    return roundings


def _match(subject: _Subject) -> _Norm:
    ranks = (len(subject.row) + more for more in (2, 1, 3))
    rank = next((rank for rank in ranks if subject.trial(subject.x(rank))), None)
    if rank is None:
        raise Unmatched("it does not run on rows of its weight's shape")
    formula = _find_formula(subject, rank)
    rules, roundings = _find_rules(subject, formula), _find_roundings(subject, formula, rank)
    other_width = None if subject.shape else subject.trial(draw((*_LEADING[: rank - 1], 24)))
    row = () if other_width and other_width(replace(formula, axis=-1)) else subject.row

    names = subject.reads - _OWN_STATE - {*subject.shapes, formula.eps_name}
    watched = {
        name: _state(getattr(subject.module, name, None))
        for name in sorted(names)
        if not name.startswith("__")
    }
    for name, value in watched.items():
        if not _can_watch(value):
            raise Unmatched(
                f"it reads {name}, a {type(value).__name__} whose changes Mortar can't see"
            )
    return _Norm(formula, subject.shape, row, tuple(watched.items()), rules, roundings)


_matched: dict[Any, _Norm | str] = {}


def _match_once(module: nn.Module, shapes: dict[str, tuple[int, ...]]) -> _Norm:
    """The layers of a model, and its copies, share their trials."""
    state = {name: _state(value) for name, value in vars(module).items() if name not in _OWN_STATE}
    plain = [each for each in state.items() if _can_watch(each[1])]
    key = type(module), type(module).forward, *shapes.items(), *sorted(plain)
    found = _matched.get(key)
    if isinstance(found, _Norm) and any(
        _state(getattr(module, name, None)) != value for name, value in found.watched
    ):
        found = None
    if found is None:
        try:
            found = in_isolation(lambda: _match(_Subject(module, shapes)))
        except Unmatched as reason:
            found = str(reason)
        if len(_matched) == 1024:
            _matched.clear()
        _matched[key] = found
    if isinstance(found, str):
        raise Unmatched(found)
    return found


def _tensors_of(module: nn.Module) -> dict[str, Tensor]:
    if next(module.children(), None) is not None:
        raise Unmatched("it has modules of its own")
    parameters = list(inspect.signature(type(module).forward).parameters.values())[2:]
    if any(
        each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD
        for each in parameters
    ):
        raise Unmatched("its forward takes more than x")
    tensors: dict[str, Tensor] = dict(
        itertools.chain(module.named_parameters(), module.named_buffers())
    )
    if len(tensors) > 2 or len({each.shape for each in tensors.values()}) > 1:
        raise Unmatched(f"it has the tensors {', '.join(tensors)}")
    for name, tensor in tensors.items():
        if tensor.device.type not in ("cpu", "cuda", "meta") or tensor.dtype not in FLOATS:
            raise Unmatched(f"its {name} is {tensor.dtype} on {tensor.device}")
        if tensor.numel() == 0:
            raise Unmatched(f"its {name} is empty")
    return tensors


def parts(module: nn.Module) -> list[str]:
    is_norm = "norm" in type(module).__name__.lower() or isinstance(
        module, nn.LayerNorm | nn.RMSNorm
    )
    return [""] * is_norm


def examine(module: nn.Module) -> Findings:
    if isinstance(module, RMSNorm | LayerNorm):
        raise Unmatched("it runs on Mortar already")
    tensors = _tensors_of(module)
    norm = _match_once(module, {name: tuple(each.shape) for name, each in tensors.items()})
    dtype, formula = next((each.dtype for each in tensors.values()), F32), norm.formula
    if (dtype, dtype, False) not in norm.roundings:
        raise Unmatched(f"no options of {formula.function} give its results in {dtype}")
    rounding = norm.roundings.get((BF16, BF16, False), ("once",))[0]
    options = (
        f"eps={formula.eps_of(module)!r}, weight_offset={formula.weight_offset!r}, {rounding=}"
    )
    described = f"{formula.function}({options}, axis={formula.axis})"
    return Findings({"": described}, {}, _forward_of(type(module).forward, norm))

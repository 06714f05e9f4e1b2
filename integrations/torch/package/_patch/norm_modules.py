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

from .._calls import call
from .._modules import LayerNorm, RMSNorm
from .._norm_operator import NORM, describe_norm, plain_norm
from .probing import (
    BF16,
    DTYPE_PAIRS,
    F32,
    FLOATS,
    Spy,
    Unmatched,
    Watched,
    attempt,
    changed,
    draw,
    in_other_layouts,
    match_once,
    settings_of,
    with_strided_rows,
)
from .recomputing import recomputable
from .replacement import Findings, Function, note_fallback, obstacle, rule_for

_TORCH_EPS = 2**-23  # what an eps of None means to torch, in 16 bits too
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
    gate: tuple[str, bool] | tuple[()]  # its kind, and whether it comes first
    group_size: int | None

    def tensors_of(self, module: nn.Module) -> tuple[Any, Any]:
        weight = None if self.weight is None else getattr(module, self.weight, None)
        return weight, None if self.bias is None else getattr(module, self.bias, None)

    def eps_of(self, module: nn.Module) -> Any:
        eps = None if self.eps_name is None else getattr(module, self.eps_name)
        return self.eps if eps is None else eps

    def run(
        self,
        x: Any,
        gate: Any,
        weight: Any,
        bias: Any,
        eps: float,
        rounding: str,
        dtype: Any,
        rule: str,
    ) -> Tensor:
        options = self.function, eps, self.weight_offset, rounding, self.axis, False, dtype
        text = describe_norm((*options, *self.gate), None, rule)
        if self.group_size:
            x, gate, weight, bias = (
                each if each is None else each.unflatten(-1, (-1, self.group_size))
                for each in (x, gate, weight, bias)
            )
        inputs: tuple[Any, ...] = x, None, weight, bias
        if gate is not None:
            inputs = NORM.ordered(x=x, weight=weight, bias=bias, gate=gate)
        if gate is None and rule == "like":
            y: Tensor = plain_norm(options, x, weight, bias)
        else:
            (y,) = call(NORM, text, *inputs)
        recomputable(y, NORM, text, inputs)
        return y.flatten(-2) if self.group_size else y

    def on(
        self,
        module: nn.Module,
        x: Tensor,
        gate: Any,
        rounding: str = "once",
        dtype: Any = None,
        rule: str = "like",
    ) -> Tensor:
        weight, bias = self.tensors_of(module)
        return self.run(x, gate, weight, bias, self.eps_of(module), rounding, dtype, rule)


@dataclass(frozen=True)
class _Norm:
    """A formula, and the calls for which the trials have shown that it holds."""

    formula: _Formula
    shape: tuple[int, ...] | None  # of the weight and the bias
    row: tuple[int, ...]  # that x must end in
    watched: Watched  # all else that the module's code reads
    rules: dict[int, list[str | None]] = field(hash=False)  # by x's rank, as `rule_for` takes them
    # By the dtypes of x, the weight and the gate, and by autocast: the rounding and y's dtype.
    roundings: dict[tuple[Any, Any, Any, bool], tuple[str, torch.dtype]] = field(hash=False)

    def serve(self, module: nn.Module, x: Any, gate: Any) -> Tensor | str:
        """The result, or the reason that there is none."""
        formula = self.formula
        weight, bias = formula.tensors_of(module)
        tensors = [] if formula.weight is None else [weight]
        if formula.bias is not None:
            tensors.append(bias)
        if reason := obstacle(x, *tensors) or (gate is not None and obstacle(gate)):
            return reason
        dtype = tensors[0].dtype if tensors else x.dtype
        for each in tensors:
            if each.shape != self.shape or each.dtype != dtype:
                return "its weight or bias has changed"
        if reason := changed(module, self.watched):
            return reason
        eps, rank = formula.eps_of(module), x.dim()
        if not isinstance(eps, int | float) or eps < 0:
            return "its eps has changed"
        autocast = torch.is_autocast_enabled("cpu" if x.is_cpu else "cuda")
        # The trials' autocast is the CPU's. CUDA's also widens many operations to f32.
        found = self.roundings.get((x.dtype, dtype, None if gate is None else gate.dtype, autocast))
        if found is None or (autocast and x.is_cuda and x.dtype != F32):
            return f"no trial covers {x.dtype} beside {dtype}{' under autocast' * autocast}"
        ends_in_row = x.shape[rank - len(self.row) :] == self.row
        if rank not in self.rules or not ends_in_row or x.shape[-1] == 0:
            return "no trial covers the shape of its input"
        if (rule := rule_for(x, *self.rules[rank])) is None:
            return "no trial covers the strides of its input"
        try:
            return formula.run(x, gate, weight, bias, eps, *found, rule)
        except Error as refusal:
            return str(refusal)


@lru_cache(256)
def _run_of(stock: Function, plain: _Norm | None, gated: _Norm | None) -> Function:
    names = list(inspect.signature(stock).parameters)[1 : 2 if gated is None else 3]

    def run(module: nn.Module, *arguments: Any, **named: Any) -> Any:
        given = [*arguments, *[named[name] for name in names[len(arguments) :] if name in named]]
        result: Tensor | str = "it was given more than x"
        if len(arguments) + len(named) == len(given) <= len(names) and given:
            gate = given[1] if len(given) > 1 else None
            norm = plain if gate is None else gated
            result = "it was given no gate" if norm is None else norm.serve(module, given[0], gate)
        if not isinstance(result, str):
            return result
        note_fallback(module, "", result)
        return stock(module, *arguments, **named)

    return run


class _Subject:
    """Tries a module's code on stand-ins with other weights, since its own may be all ones."""

    def __init__(self, module: nn.Module, shapes: dict[str, tuple[int, ...]], gated: bool) -> None:
        self.module, self.shapes, self.gated, self.spy = module, shapes, gated, Spy(module)
        self.shape = next(iter(shapes.values()), None)
        declared = getattr(module, "normalized_shape", None) or getattr(module, "dim", None)
        declared = (declared,) if isinstance(declared, int) and declared > 1 else declared
        row = self.shape or (declared if isinstance(declared, tuple | list) else (64,))
        self.row = (*itertools.dropwhile(lambda size: size == 1, row[:-1]), row[-1])

    def trial(
        self,
        x: Tensor,
        dtype: torch.dtype = F32,
        autocast: bool = False,
        gate_dtype: Any = F32,
        **state: Any,
    ) -> Callable[..., bool] | None:
        """A judge of formulas and their options. None where the module's code can't take x."""
        tensors = {name: draw(shape, dtype, 0.3, 1) for name, shape in self.shapes.items()}
        twin = self.spy.twin(**state, **tensors)
        gates = [draw(x.shape, gate_dtype, 2)] if self.gated else []
        leaves = [x, *gates, *tensors.values()] if x.requires_grad else []
        trial = attempt(partial(self.spy.type.forward, twin, x, *gates), leaves, autocast)
        if trial is None:
            return None
        own = object.__new__(type(self.module))  # what a formula reads is not the code's reading
        vars(own).update(vars(twin))
        gate = next(iter(gates), None)
        return lambda formula, *options: trial.passes(partial(formula.on, own, x, gate, *options))

    def x(
        self, rank: int, dtype: torch.dtype = F32, deviation: float = 1, elements: int = 0
    ) -> Tensor:
        leading = [*_LEADING[: rank - len(self.row)]]
        if leading:
            leading[0] += elements // math.prod((*leading[1:], *self.row))
        return draw((*leading, *self.row), dtype, deviation, deviation / 2)  # a mean shows centring

    def formulas(self) -> Iterator[_Formula]:
        values = self.spy.values()
        epsilons: list[tuple[str | None, float | None]] = [
            (name, _TORCH_EPS if value is None else None)
            for name, value in values.items()
            if isinstance(value, float) or ("eps" in name and (value is None or value == 0))
        ]
        own = [value for value in values.values() if isinstance(value, float)]
        epsilons += [(None, eps) for eps in (*own, 1e-5, 1e-6, 1e-8, 1e-12, _TORCH_EPS)]
        roles = dict.fromkeys(itertools.permutations([*self.shapes, None, None][:2]))
        width = self.row[-1]
        counts = [n for n in values.values() if type(n) is int and 1 < n < width and width % n == 0]
        group_sizes = dict.fromkeys([None, *counts, *(width // n for n in counts)])
        gates: Any = itertools.product(("silu", "sigmoid"), (False, True)) if self.gated else [()]
        functions = ["rms_norm"]
        if not self.gated:
            functions += ["layer_norm"] if self.shapes else ["layer_norm", "l2_norm"]
        choices = group_sizes, gates, functions, roles, epsilons, (0.0, 1.0), {-1, -len(self.row)}
        for choice in itertools.product(*choices):
            group_size, gate, function, (weight, bias), (eps_name, eps), offset, axis = choice
            yield _Formula(function, weight, bias, eps_name, eps, offset, axis, gate, group_size)


def _find_formula(subject: _Subject, rank: int) -> _Formula:
    # Small values show eps, and large ones a clamp.
    judges = [
        subject.trial(subject.x(rank, F32, deviation), training=training)
        for deviation, training in ((1, False), (1e-3, True), (1e3, False), (1e-6, False))
    ]

    def follows_eps(formula: _Formula, eps: float) -> bool:
        """An attribute counts as eps only if the results follow it."""
        if formula.eps_name is None:
            return True
        state: dict[str, Any] = {formula.eps_name: eps}
        judge = subject.trial(subject.x(rank, F32, 1e-6), **state)
        return judge is not None and judge(formula)

    for formula in subject.formulas():
        passes = all(judge and judge(formula) for judge in judges)
        if passes and follows_eps(formula, 0.3) and follows_eps(formula, 1e-20):
            return formula
    raise Unmatched("no options of rms_norm or layer_norm give its results")


def _find_rules(subject: _Subject, formula: _Formula) -> dict[int, list[str | None]]:
    def fitting(xs: Iterator[Tensor]) -> str | None:
        judges = [subject.trial(each) for each in xs]
        for rule in ("like", "dense"):
            if all(judge and judge(formula, "once", None, rule) for judge in judges):
                return rule
        return None

    rules: dict[int, list[str | None]] = {}
    for rank in range(len(subject.row), len(subject.row) + len(_LEADING) + 1):
        x = subject.x(rank)
        if (judge := subject.trial(x)) and judge(formula):
            layouts = in_other_layouts, with_strided_rows
            rules[rank] = [fitting(each(x.shape)) if rank <= 4 else None for each in layouts]
    return rules


def _find_roundings(subject: _Subject, formula: _Formula, rank: int) -> dict[Any, Any]:
    roundings = {}
    gates = FLOATS if subject.gated else [None]
    for (dtype, own), gate, autocast in itertools.product(DTYPE_PAIRS, gates, (False, True)):
        if gate not in (None, dtype, own) and not autocast:
            continue
        judges = [
            subject.trial(subject.x(rank, dtype, size, 4096), own, autocast, gate)
            for size in (1, 1e-2)
        ]
        results = dict.fromkeys((dtype, own, F32))
        for options in itertools.product(("once", "before_weight"), results):
            if all(judge and judge(formula, *options) for judge in judges):
                roundings[dtype, own, gate, autocast] = options
                break
    return roundings


def _match(subject: _Subject) -> _Norm:
    ranks = (len(subject.row) + more for more in (2, 1, 3))
    rank = next((rank for rank in ranks if subject.trial(subject.x(rank))), None)
    if rank is None and subject.shapes and not subject.shapes.keys() & subject.spy.values():
        return _match(_Subject(subject.module, {}, subject.gated))  # it never reads its tensors
    if rank is None:
        raise Unmatched("it does not run on rows of its weight's shape")
    formula = _find_formula(subject, rank)
    rules, roundings = _find_rules(subject, formula), _find_roundings(subject, formula, rank)
    other_width = None if subject.shape else subject.trial(draw((*_LEADING[: rank - 1], 24)))
    row = () if other_width and other_width(replace(formula, axis=-1)) else subject.row
    watched = subject.spy.watched(*subject.shapes, formula.eps_name)
    return _Norm(formula, subject.shape, row, watched, rules, roundings)


def _match_once(module: nn.Module, shapes: dict[str, tuple[int, ...]], gated: bool) -> _Norm:
    return match_once(
        (type(module), type(module).forward, gated, *shapes.items(), *settings_of(module)),
        lambda: _match(_Subject(module, shapes, gated)),
        lambda norm: not changed(module, norm.watched),
    )


def _forms_of(module: nn.Module) -> list[bool]:
    """Whether it is called without a gate, with one, or either way."""
    others = list(inspect.signature(type(module).forward).parameters.values())[2:]
    needed = [
        each
        for each in others
        if each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD
    ]
    has_gate = bool(others) and ("gate" in others[0].name or others[0].name == "z")
    if needed not in ([], others[:1] if has_gate else []):
        raise Unmatched("its forward takes more than x and a gate")
    return [False] * (not needed) + [True] * has_gate


def _tensors_of(module: nn.Module) -> dict[str, Tensor]:
    if next(module.children(), None) is not None:
        raise Unmatched("it has modules of its own")
    tensors: dict[str, Tensor] = dict([*module.named_parameters(), *module.named_buffers()])
    if len(tensors) > 2 or len({each.shape for each in tensors.values()}) > 1:
        raise Unmatched(f"it has the tensors {', '.join(tensors)}")
    for name, tensor in tensors.items():
        if tensor.device.type not in ("cpu", "cuda", "meta") or tensor.dtype not in FLOATS:
            raise Unmatched(f"its {name} is {tensor.dtype} on {tensor.device}")
        if tensor.numel() == 0:
            raise Unmatched(f"its {name} is empty")
    return tensors


def parts(module: nn.Module) -> list[str]:
    is_named_so = "norm" in type(module).__name__.lower()
    return [""] * (is_named_so or isinstance(module, nn.LayerNorm | nn.RMSNorm))


def examine(module: nn.Module, forward: Function) -> Findings:
    if isinstance(module, RMSNorm | LayerNorm):
        raise Unmatched("it runs on Mortar already")
    if isinstance(module, nn.GroupNorm):
        raise Unmatched("its channels are not the last axis")
    tensors, forms = _tensors_of(module), _forms_of(module)
    shapes = {name: tuple(each.shape) for name, each in tensors.items()}
    norms: dict[bool, _Norm] = {}
    for gated in forms:
        try:
            norms[gated] = norm = _match_once(module, shapes, gated)
        except Unmatched:
            if gated == forms[-1] and not norms:
                raise
    dtype, formula = next((each.dtype for each in tensors.values()), F32), norm.formula
    if (dtype, dtype, dtype if formula.gate else None, False) not in norm.roundings:
        raise Unmatched(f"no options of {formula.function} give its results in {dtype}")
    rounding = norm.roundings.get((BF16, BF16, BF16 if formula.gate else None, False), ("once",))[0]
    eps, weight_offset = formula.eps_of(module), formula.weight_offset
    options = f"{eps=}, {weight_offset=}, {rounding=}"
    if formula.gate:
        options += f", gate_kind={formula.gate[0]!r}, gate_first={formula.gate[1]}"
    groups = f" on groups of {formula.group_size}" if formula.group_size else ""
    described = f"{formula.function}({options}, axis={formula.axis}){groups}"
    return Findings({"": described}, {}, _run_of(forward, norms.get(False), norms.get(True)))

"""Finds how Mortar computes what an attention module's RoPE function does, and for which calls.

The module keeps making its own cos and sin, so its angles stay the same to the last bit.
"""

from __future__ import annotations

import dis
import inspect
import itertools
import sys
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, NamedTuple, get_args

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling

from mortar import Error
from mortar._rope import Pairing

from ._calls import call
from ._operators import APPLY_ROPE
from ._probing import (
    BF16,
    DTYPE_PAIRS,
    F32,
    Trial,
    Unmatched,
    attempt,
    draw,
    in_isolation,
    in_other_layouts,
)
from ._replacement import (
    Findings,
    Function,
    as_forward,
    disguised,
    note_fallback,
    obstacle,
    rule_for,
)
from ._rope import describe_tables

# A trial's leading axes are all alike, so that the tables fit however a function lines them up.
_SIZE, _HEAD = 3, 32
_RANKS = ((4, 3), (4, 2), (3, 2), (4, 4), (3, 3))  # of x, and of the tables
_ENTRIES = {"whole": _HEAD, "half": _HEAD // 2, "less": _HEAD // 4, "more": _HEAD * 3 // 4}


class _Case(NamedTuple):
    """All that may change how a function treats its tensors' shapes."""

    rank: int
    table_rank: int
    entries: str  # as a share of the head
    unsqueeze_dim: int | None  # as it is passed
    has_ids: bool


class _Formula(NamedTuple):
    pairing: Pairing
    form: str  # "column", "pair", or "repeated": of an entry per column, the first half as pairs
    head_axis: int | None  # that the tables get

    def tables(self, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
        if self.form == "repeated":
            cos, sin = cos[..., : cos.shape[-1] // 2], sin[..., : sin.shape[-1] // 2]
        if self.head_axis is None:
            return cos, sin
        return cos.unsqueeze(self.head_axis), sin.unsqueeze(self.head_axis)

    def run(
        self,
        heads: Sequence[Tensor],
        cos: Tensor,
        sin: Tensor,
        rules: Sequence[Any],
        rounding: str = "once",
        dtype: Any = None,
    ) -> Any:
        """With the tables that `tables` gives."""
        table, width = (
            ("column", cos.shape[-1]) if self.form == "column" else ("pair", 2 * cos.shape[-1])
        )
        results = []
        for x, rule in zip(heads, rules):  # noqa: B905
            rotary_dim = None if width == x.shape[-1] else width
            text = describe_tables(
                "apply_rope", self.pairing, table, rotary_dim, rounding, dtype, rule
            )
            results.append(call(APPLY_ROPE, text, x, cos, sin)[0])
        return results[0] if len(results) == 1 else tuple(results)


def _share(entries: int, width: int) -> str:
    if entries in (width, width // 2):
        return "whole" if entries == width else "half"
    return "less" if 2 * entries < width else "more"


def _fits(formula: _Formula, x: Tensor, cos: Tensor) -> bool:
    """What the operator would refuse, which a compiled graph could not take back."""
    width = cos.shape[-1] * (1 if formula.form == "column" else 2)
    if not 0 < width <= x.shape[-1] or width % (4 if formula.pairing == "quarter" else 2) != 0:
        return False
    return all(cos.shape[-i] == 1 or cos.shape[-i] == x.shape[-i] for i in range(2, cos.dim() + 1))


@dataclass(frozen=True)
class _Rotation:
    """The calls of a function such as `apply_rotary_pos_emb(q, k, cos, sin)` that trials cover."""

    parameters: tuple[str, ...]
    rotated: tuple[str, ...]
    # Each with the rule for an x that is not contiguous.
    formulas: dict[_Case, tuple[_Formula, str | None]] = field(default_factory=dict)
    # By the dtypes of x and of the tables, and by autocast: the rounding and the result's dtype.
    roundings: dict[tuple[Any, Any, bool], tuple[str, torch.dtype]] = field(default_factory=dict)

    def serve(self, arguments: Sequence[Any], named: dict[str, Any]) -> Any:
        """The result, or the reason that there is none."""
        given = dict(zip(self.parameters, arguments), **named)  # noqa: B905
        if len(given) != len(arguments) + len(named):
            return "its arguments do not fit"
        heads = [given.pop(name, None) for name in self.rotated]
        cos, sin = given.pop("cos", None), given.pop("sin", None)
        axis, ids = given.pop("unsqueeze_dim", None), given.pop("position_ids", None)
        if given:
            return f"it was given {', '.join(given)}"
        if reason := obstacle(*heads, cos, sin):
            return reason
        x, last = heads[0], heads[-1]
        autocast = torch.is_autocast_enabled("cpu" if x.is_cpu else "cuda")
        options = self.roundings.get((x.dtype, cos.dtype, autocast))
        if options is None or last.dtype != x.dtype or sin.dtype != cos.dtype:
            return f"no trial covers {x.dtype} and {last.dtype} beside {cos.dtype}"
        found = None
        if (
            x.dim() == last.dim() > 0 < cos.dim()
            and x.shape[-1] == last.shape[-1]
            and cos.shape == sin.shape
        ):
            share = _share(cos.shape[-1], x.shape[-1])
            found = self.formulas.get((x.dim(), cos.dim(), share, axis, ids is not None))  # type: ignore[call-overload]
        if found is None:
            return "no trial covers the shapes of its inputs"
        formula, otherwise = found
        rules = [rule_for(each, otherwise) for each in heads]
        if None in rules:
            return "no trial covers the strides of its inputs"
        cos, sin = formula.tables(cos, sin)
        if is_compiling() and not (_fits(formula, x, cos) and _fits(formula, last, cos)):
            return "its tables do not fit"
        try:
            return formula.run(heads, cos, sin, rules, *options)
        except Error as refusal:
            return str(refusal)


class _Call:
    """A trial of the function on one case."""

    def __init__(self, function: Function, rotation: _Rotation, case: _Case) -> None:
        self.function, self.rotated, self.case = function, rotation.rotated, case
        self.shape = (*[_SIZE] * (case.rank - 1), _HEAD)

    def judge(
        self,
        dtype: torch.dtype = F32,
        table_dtype: torch.dtype = F32,
        autocast: bool = False,
        x: Tensor | None = None,
    ) -> Callable[..., bool] | None:
        case = self.case
        heads = [draw(self.shape, dtype) if x is None else x for _ in self.rotated]
        # The tables' random entries show which of them are read.
        shape = (*[_SIZE] * (case.table_rank - 1), _ENTRIES[case.entries])
        cos, sin = draw(shape, table_dtype), draw(shape, table_dtype)
        named: dict[str, Any] = dict(zip(self.rotated, heads, strict=True), cos=cos, sin=sin)
        if case.unsqueeze_dim is not None:
            named["unsqueeze_dim"] = case.unsqueeze_dim
        if case.has_ids:
            named["position_ids"] = torch.arange(_SIZE).flip(0).expand(_SIZE, _SIZE)
        leaves = [*heads, cos, sin] if x is None else []
        trial: Trial | None = attempt(partial(self.function, **named), leaves, autocast)

        def passes(formula: _Formula, rule: str = "like", *options: Any) -> bool:
            return trial is not None and trial.passes(
                lambda: formula.run(heads, *formula.tables(cos, sin), [rule] * 2, *options)
            )

        return passes if trial else None

    def rule(self, formula: _Formula) -> str | None:
        judges = [self.judge(x=x) for x in in_other_layouts(self.shape)]
        return next(
            (r for r in ("like", "dense") if all(j and j(formula, r) for j in judges)), None
        )


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    """transformers may wrap the function in a module whose `forward` passes anything on."""
    if not isinstance(function, nn.Module):
        return inspect.signature(function)
    held = (cell.cell_contents for cell in getattr(function.forward, "__closure__", None) or ())
    return inspect.signature(next(filter(inspect.isfunction, held), function.forward))


def _match(function: Function) -> _Rotation:
    parameters = _signature(function).parameters
    required = [
        name
        for name, each in parameters.items()
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    rotated = tuple(
        name for name in required if name not in ("cos", "sin", "position_ids", "unsqueeze_dim")
    )
    if not {"cos", "sin"} <= set(parameters) or len(rotated) not in (1, 2):
        raise Unmatched(f"it takes ({', '.join(parameters)}), not tensors with cos and sin")
    rotation = _Rotation(tuple(parameters), rotated)
    axes = (None, 1, 2, -2) if "unsqueeze_dim" in parameters else (None,)
    ids = (False, True) if "position_ids" in parameters else (False,)
    kinds = list(itertools.product(get_args(Pairing), ("column", "pair", "repeated")))
    calls = []
    for ranks, entries, passed, has_ids in itertools.product(_RANKS, _ENTRIES, axes, ids):
        trial = _Call(function, rotation, _Case(*ranks, entries, passed, has_ids))
        judge = trial.judge()
        formulas = (
            _Formula(pairing, form, axis) for pairing, form in kinds for axis in (1, 2, -2, 0, None)
        )
        if judge and (formula := next(filter(judge, formulas), None)):
            rotation.formulas[trial.case] = formula, trial.rule(formula)
            kinds = [formula[:2]]  # a function has one, and the others take time to try
            calls.append(partial(_rounding_of, trial, formula))
    if not calls:
        raise Unmatched("no options of apply_rope give its results")
    for key in itertools.product(DTYPE_PAIRS, (False, True)):
        found = {each(*key[0], key[1]) for each in (calls[0], calls[-1])}
        if len(found) == 1 and (options := found.pop()):
            rotation.roundings[(*key[0], key[1])] = options
    return rotation


def _rounding_of(
    trial: _Call, formula: _Formula, dtype: torch.dtype, table_dtype: torch.dtype, autocast: bool
) -> tuple[str, torch.dtype] | None:
    judge = trial.judge(dtype, table_dtype, autocast)
    # In f32 both pass, and rounding each step gives the bits of plain PyTorch.
    options = itertools.product(("each_step", "once"), dict.fromkeys((dtype, F32)))
    return next((each for each in options if judge and judge(formula, "like", *each)), None)


@lru_cache(256)
def _match_once(function: Function) -> _Rotation | str:
    try:
        return in_isolation(partial(_match, function))
    except Unmatched as reason:
        return str(reason)


def _stand_in(scope: dict[str, Any], name: str, rotation: _Rotation) -> Function:
    stock = scope[name]

    def run(current: Function, arguments: Sequence[Any], named: dict[str, Any]) -> Any:
        result = rotation.serve(arguments, named) if current is stock else "it has been replaced"
        if not isinstance(result, str):
            return result
        if not is_compiling():
            forward = sys._getframe(2)  # whose first argument is the module
            note_fallback(forward.f_locals.get(forward.f_code.co_varnames[0]), name, result)
        return current(*arguments, **named)

    def stand_in(*arguments: Any, **named: Any) -> Any:
        return run(scope[name], arguments, named)

    return disguised(stand_in, stock)


def _calling(function: Any, aliases: dict[str, str]) -> Any:
    """A copy that calls other globals, and shares the rest. Decorators around it are copied too."""
    inner = getattr(function, "__wrapped__", None)
    code, cells = function.__code__, function.__closure__
    if inner is None:
        code = code.replace(co_names=tuple(aliases.get(name, name) for name in code.co_names))
    elif any(cell.cell_contents is inner for cell in cells or ()):
        copied = types.CellType(_calling(inner, aliases))
        cells = tuple(copied if cell.cell_contents is inner else cell for cell in cells)
    else:
        raise Unmatched("its forward has a decorator that can't be copied")
    copy = types.FunctionType(
        code, function.__globals__, function.__name__, function.__defaults__, cells
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


@lru_cache(256)
def _names_in(forward: Any) -> list[str]:
    """The globals that are named like RoPE, unless it also has attributes of those names."""
    if not isinstance(inner := inspect.unwrap(forward), types.FunctionType):
        return []
    named = [
        name for name in inner.__code__.co_names if "rotary" in name or "rope" in name.split("_")
    ]
    steps = dis.get_instructions(inner) if named else ()
    others = {
        step.argval for step in steps if step.opcode in dis.hasname and step.opname != "LOAD_GLOBAL"
    }
    return [name for name in named if name not in others and callable(inner.__globals__.get(name))]


def parts(module: nn.Module) -> list[str]:
    return _names_in(getattr(type(module), "forward", None))


@lru_cache(256)
def _examine(stock: Function, functions: tuple[tuple[str, Function], ...]) -> Findings:
    scope, replaced, skipped, aliases = inspect.unwrap(stock).__globals__, {}, {}, {}
    for name, function in functions:
        if isinstance(rotation := _match_once(function), str):
            skipped[name] = rotation
            continue
        # A function can call only what its module has, so the stand-in goes there too.
        aliases[name] = f"_mortar_{name}_{id(function):x}"
        scope.setdefault(aliases[name], _stand_in(scope, name, rotation))
        pairing, form, _ = next(iter(rotation.formulas.values()))[0]
        table = "column" if form == "column" else "pair"
        rounding = rotation.roundings.get((BF16, BF16, False), ("once",))[0]
        replaced[name] = f"apply_rope({pairing=}, {table=}, {rounding=})"
    return Findings(
        replaced, skipped, as_forward(stock, _calling(stock, aliases)) if aliases else None
    )


def examine(module: nn.Module) -> Findings:
    stock = type(module).forward
    scope = inspect.unwrap(stock).__globals__
    return _examine(stock, tuple((name, scope[name]) for name in parts(module)))

"""Finds how Mortar computes what an attention module's RoPE function does, and for which calls.

The module keeps making its own cos and sin, so its angles stay the same to the last bit.
"""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, get_args

import torch
from torch import Tensor
from torch.compiler import is_compiling

from mortar import Error
from mortar._rope import Pairing

from .._apply_rope import APPLY_ROPE, describe_tables
from .._calls import call
from .code import held_by
from .probing import (
    BF16,
    DTYPE_PAIRS,
    F32,
    FLOATS,
    Trial,
    Unmatched,
    attempt,
    draw,
    in_other_layouts,
)
from .recomputing import recomputable
from .replacement import Function, obstacle, rule_for

# A trial's leading axes are all alike, so that the tables fit however a function lines them up.
_SIZE, _HEAD = 3, 32
_RANKS = ((4, 3), (4, 2), (3, 2), (4, 4), (3, 3))  # of x, and of the tables
_ENTRIES = {"whole": _HEAD, "half": _HEAD // 2, "less": _HEAD // 4, "more": _HEAD * 3 // 4}
_FORMS = ("column", "pair", "repeated", "stepped")
_VARIANTS = ((False, False), (True, False), (False, True))  # trailing, backwards
_AXIS_NAMES = ("unsqueeze_dim", "sequence_dim")


class _Tables(NamedTuple):
    """How a function takes cos and sin: as two arguments, as a pair, or as one complex tensor."""

    names: tuple[str, ...]
    is_complex: bool = False

    def passed(self, cos: Tensor, sin: Tensor) -> dict[str, Any]:
        if len(self.names) == 2:
            return dict(zip(self.names, (cos, sin), strict=True))
        return {self.names[0]: torch.complex(cos, sin) if self.is_complex else (cos, sin)}

    def taken(self, given: dict[str, Any]) -> Sequence[Any]:
        values = [given.pop(name, None) for name in self.names]
        if len(values) == 2:
            return values
        if self.is_complex and isinstance(values[0], Tensor) and values[0].is_complex():
            return torch.view_as_real(values[0].resolve_conj()).unbind(-1)
        is_pair = isinstance(values[0], tuple | list) and len(values[0]) == 2
        return values[0] if is_pair and not self.is_complex else (None, None)


class _Case(NamedTuple):
    """All that may change how a function treats its tensors' shapes."""

    rank: int
    table_rank: int
    entries: str  # as a share of the head
    axis: int | None  # as it is passed
    has_ids: bool


class _Formula(NamedTuple):
    pairing: Pairing
    # "column" or "pair". Of an entry per column, "repeated" takes the first half as pairs, and
    # "stepped" cos's even entries and sin's odd ones.
    form: str
    head_axis: int | None  # that the tables get
    trailing: bool  # the head's last columns are rotated, and not its first
    backwards: bool

    def tables(self, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
        if self.form == "repeated":
            cos, sin = cos[..., : cos.shape[-1] // 2], sin[..., : sin.shape[-1] // 2]
        if self.form == "stepped":
            cos, sin = cos[..., 0::2], sin[..., 1::2]
        if self.backwards:
            sin = -sin
        if cos.dtype == torch.float64:
            cos, sin = cos.float(), sin.float()
        if self.head_axis is None:
            return cos, sin
        return cos.unsqueeze(self.head_axis), sin.unsqueeze(self.head_axis)

    def rotated_width(self, cos: Tensor) -> int:
        return cos.shape[-1] * (1 if self.form == "column" else 2)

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
        table = "column" if self.form == "column" else "pair"
        width = self.rotated_width(cos)
        results = []
        for x, rule in zip(heads, rules):  # noqa: B905
            kept, x = x.split([x.shape[-1] - width, width], -1) if self.trailing else (None, x)
            rotary_dim = None if width == x.shape[-1] else width
            text = describe_tables(
                "apply_rope", self.pairing, table, rotary_dim, rounding, dtype, rule
            )
            (y,) = call(APPLY_ROPE, text, x, cos, sin)
            recomputable(y, APPLY_ROPE, text, (x, cos, sin), keeps_inputs=False)
            results.append(y if kept is None else torch.cat((kept, y), -1))
        return results[0] if len(results) == 1 else tuple(results)


def _share(entries: int, width: int) -> str:
    if entries in (width, width // 2):
        return "whole" if entries == width else "half"
    return "less" if 2 * entries < width else "more"


def _fits(formula: _Formula, x: Tensor, cos: Tensor) -> bool:
    """What the operator would refuse, which a compiled graph could not take back."""
    width = formula.rotated_width(cos)
    if not 0 < width <= x.shape[-1] or width % (4 if formula.pairing == "quarter" else 2) != 0:
        return False
    return all(cos.shape[-i] == 1 or cos.shape[-i] == x.shape[-i] for i in range(2, cos.dim() + 1))


@dataclass(frozen=True)
class _Rotation:
    """The calls of a function such as `apply_rotary_pos_emb(q, k, cos, sin)` that trials cover."""

    parameters: tuple[str, ...]
    rotated: tuple[str, ...]
    tables: _Tables
    axis_name: str
    with_k: _Rotation | None  # for the calls that pass an optional k
    # Each with the rule for an x that is not contiguous.
    formulas: dict[_Case, tuple[_Formula, str | None]] = field(default_factory=dict)
    # By the dtypes of x and of the tables, and by autocast: the rounding and the result's dtype.
    roundings: dict[tuple[Any, Any, bool], tuple[str, torch.dtype]] = field(default_factory=dict)

    def serve(self, arguments: Sequence[Any], named: dict[str, Any]) -> Any:
        """The result, or the reason that there is none."""
        given = dict(zip(self.parameters, arguments), **named)  # noqa: B905
        if len(given) != len(arguments) + len(named):
            return "its arguments do not fit"
        if self.with_k is not None and given.pop("k", None) is not None:
            return self.with_k.serve(arguments, named)
        heads = [given.pop(name, None) for name in self.rotated]
        cos, sin = self.tables.taken(given)
        axis, ids = given.pop(self.axis_name, None), given.pop("position_ids", None)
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
        heads_agree = x.dim() == last.dim() > 0 and x.shape[-1] == last.shape[-1]
        if heads_agree and cos.dim() > 0 and cos.shape == sin.shape:
            share = _share(cos.shape[-1], x.shape[-1])
            found = self.formulas.get((x.dim(), cos.dim(), share, axis, ids is not None))  # type: ignore[call-overload]
        if found is None:
            return "no trial covers the shapes of its inputs"
        formula, otherwise = found
        rules = [rule_for(each, otherwise) for each in heads]
        if None in rules:
            return "no trial covers the strides of its inputs"
        cos, sin = formula.tables(cos, sin)
        checks_first = is_compiling() or formula.trailing
        if checks_first and not (_fits(formula, x, cos) and _fits(formula, last, cos)):
            return "its tables do not fit"
        try:
            return formula.run(heads, cos, sin, rules, *options)
        except Error as refusal:
            return str(refusal)

    def described(self) -> str:
        pairing, form, *_ = next(iter(self.formulas.values()))[0]
        table = "column" if form == "column" else "pair"
        rounding = self.roundings.get((BF16, BF16, False), ("once",))[0]
        return f"apply_rope({pairing=}, {table=}, {rounding=})"


class _Call:
    """A trial of the function on one case."""

    def __init__(self, function: Function, rotation: _Rotation, case: _Case) -> None:
        self.function, self.rotation, self.case = function, rotation, case
        self.shape = (*[_SIZE] * (case.rank - 1), _HEAD)

    def judge(
        self,
        dtype: torch.dtype = F32,
        table_dtype: torch.dtype = F32,
        autocast: bool = False,
        x: Tensor | None = None,
    ) -> Callable[..., bool] | None:
        case = self.case
        heads = [draw(self.shape, dtype) if x is None else x for _ in self.rotation.rotated]
        # The tables' random entries show which of them are read.
        shape = (*[_SIZE] * (case.table_rank - 1), _ENTRIES[case.entries])
        cos, sin = draw(shape, table_dtype), draw(shape, table_dtype)
        named: dict[str, Any] = dict(zip(self.rotation.rotated, heads, strict=True))
        if case.axis is not None:
            named[self.rotation.axis_name] = case.axis
        if case.has_ids:
            named["position_ids"] = torch.arange(_SIZE).flip(0).expand(_SIZE, _SIZE)
        leaves = [*heads, cos, sin] if x is None else []
        trial: Trial | None = attempt(
            lambda: self.function(**named, **self.rotation.tables.passed(cos, sin)),
            leaves,
            autocast,
        )

        def passes(formula: _Formula, rule: str = "like", *options: Any) -> bool:
            return trial is not None and trial.passes(
                lambda: formula.run(heads, *formula.tables(cos, sin), [rule] * 2, *options)
            )

        return passes if trial else None

    def rule(self, formula: _Formula) -> str | None:
        judges = [self.judge(x=x) for x in in_other_layouts(self.shape)]
        for rule in ("like", "dense"):
            if all(judge and judge(formula, rule) for judge in judges):
                return rule
        return None


def is_named_so(name: str) -> bool:
    return "rotary" in name or "rope" in name.split("_")


def match(function: Function) -> _Rotation:
    parameters = inspect.signature(held_by(function)).parameters
    required = [
        name
        for name, each in parameters.items()
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    names = tuple(
        name for name in parameters if name.endswith(("cos", "sin")) or name.startswith("freqs_ci")
    )
    rotated = tuple(name for name in required if name not in (*names, "position_ids", *_AXIS_NAMES))
    if len(names) not in (1, 2) or len(rotated) not in (1, 2):
        raise Unmatched(f"it takes ({', '.join(parameters)}), not tensors with cos and sin")
    axis_name = next((name for name in _AXIS_NAMES if name in parameters), "")
    for is_complex in (False, True)[: 3 - len(names)]:
        tables, rotation = _Tables(tuple(sorted(names)), is_complex), None
        has_optional_k = "k" in parameters and "k" not in required
        for each in [(*rotated, "k")] * has_optional_k + [rotated]:
            rotation = _Rotation(tuple(parameters), each, tables, axis_name, rotation)
            _try_every_case(function, rotation)
        if rotation is not None and rotation.formulas:
            return rotation
    raise Unmatched("no options of apply_rope give its results")


def _try_every_case(function: Function, rotation: _Rotation) -> None:
    parameters = rotation.parameters
    axes = (None, 1, 2, -2) if rotation.axis_name else (None,)
    ids = (False, True) if "position_ids" in parameters else (False,)
    kinds = list(itertools.product(get_args(Pairing), _FORMS))
    calls = []
    for ranks, entries, passed, has_ids in itertools.product(_RANKS, _ENTRIES, axes, ids):
        trial = _Call(function, rotation, _Case(*ranks, entries, passed, has_ids))
        judge = trial.judge()
        formulas = (
            _Formula(pairing, form, axis, *variant)
            for variant, (pairing, form), axis in itertools.product(
                _VARIANTS, kinds, (1, 2, -2, 0, None)
            )
        )
        if judge and (formula := next(filter(judge, formulas), None)):
            rotation.formulas[trial.case] = formula, trial.rule(formula)
            kinds = [formula[:2]]  # a function has one, and the others take time to try
            calls.append(partial(_rounding_of, trial, formula))
    pairs = [*DTYPE_PAIRS, *((dtype, torch.float64) for dtype in FLOATS)]
    for pair, autocast in itertools.product(pairs if calls else (), (False, True)):
        found = {each(*pair, autocast) for each in (calls[0], calls[-1])}
        if len(found) == 1 and (options := found.pop()):
            rotation.roundings[(*pair, autocast)] = options


def _rounding_of(
    trial: _Call, formula: _Formula, dtype: torch.dtype, table_dtype: torch.dtype, autocast: bool
) -> tuple[str, torch.dtype] | None:
    judge = trial.judge(dtype, table_dtype, autocast)
    # In f32 both pass, and rounding each step gives the bits of plain PyTorch.
    options = itertools.product(("each_step", "once"), dict.fromkeys((dtype, F32)))
    return next((each for each in options if judge and judge(formula, "like", *each)), None)

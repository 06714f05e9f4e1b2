"""Finds the options with which Mortar computes what an attention module's RoPE function does.

The module keeps making its own cos and sin, so its angles stay the same to the last bit.
"""

from __future__ import annotations

import inspect
import itertools
import types
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, Literal, get_args

import torch
from torch import Tensor, nn

from mortar._rope import Pairing, RopeRounding, Table

from ._arguments import CODES
from ._operators import call, ops
from ._probing import Trial, Unmatched, attempt, draw
from ._rope import apply_rope

# "repeated" has an entry per column, of which only the first half is read, as an entry per pair.
TableForm = Literal["column", "pair", "repeated"]
# Where x and the tables have one dtype, all but "f32" round each step to it. Where they differ, all
# compute in f32, and only "promoted" returns that.
Arithmetic = Literal["promoted", "cast_back", "f32"]
_OPTIONAL = ("position_ids", "unsqueeze_dim")
_F32, _BF16 = torch.float32, torch.bfloat16


_turn_both = ops.apply_rope_qk_no_grad.default


class Rotation:
    """Takes the place of a function such as `apply_rotary_pos_emb(q, k, cos, sin)`."""

    def __init__(
        self,
        parameters: tuple[str, ...],
        turned: tuple[str, ...],
        head_axis: int | None,
        pairing: Pairing,
        form: TableForm,
        arithmetic: Arithmetic,
    ) -> None:
        """The tables get an axis at `head_axis`, unless `unsqueeze_dim` is passed."""
        self.parameters, self.turned, self.head_axis = parameters, turned, head_axis
        self.pairing, self.form, self.arithmetic = pairing, form, arithmetic
        self.table: Table = "column" if form == "column" else "pair"
        self.rounding: RopeRounding = "once" if arithmetic == "f32" else "each_step"
        self.usual = (
            parameters[2:4] == ("cos", "sin") and len(turned) == 2 and head_axis is not None
        )
        self.codes = (
            head_axis,
            CODES["pairing"][pairing],
            CODES["table"][self.table],
            CODES["rounding"][self.rounding],
        )

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        if self.usual and len(arguments) == 4 and not named and not torch.is_grad_enabled():
            q, k, cos, sin = arguments
            if type(q) is type(k) is Tensor and q.dtype == k.dtype == cos.dtype:
                return call(_turn_both, q, k, *self._read(cos, sin), *self.codes)
        named |= zip(self.parameters, arguments, strict=False)
        axis = named.get("unsqueeze_dim", self.head_axis)
        cos, sin = self._read(named["cos"], named["sin"])
        if axis is not None:
            cos, sin = cos.unsqueeze(axis), sin.unsqueeze(axis)
        results = tuple(self._turn(named[name], cos, sin) for name in self.turned)
        return results if len(results) > 1 else results[0]

    def _read(self, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
        if self.form != "repeated":
            return cos, sin
        return cos[..., : cos.shape[-1] // 2], sin[..., : sin.shape[-1] // 2]

    def _turn(self, x: Tensor, cos: Tensor, sin: Tensor) -> Any:
        mixed = x.dtype != cos.dtype
        return apply_rope(
            x,
            cos,
            sin,
            pairing=self.pairing,
            table=self.table,
            rotary_dim=cos.shape[-1] * (1 if self.table == "column" else 2),
            rounding="once" if mixed else self.rounding,
            out_dtype=_F32 if mixed and self.arithmetic == "promoted" else None,
        )

    def __str__(self) -> str:
        options = f"pairing={self.pairing!r}, table={self.table!r}, rounding={self.rounding!r}"
        return f"apply_rope({options})"


def _with_globals(function: Any, replaced: dict[str, Any]) -> Any:
    """A copy that sees other globals. Decorators around it are copied too."""
    inner = getattr(function, "__wrapped__", None)
    scope, cells = function.__globals__, function.__closure__
    if inner is None:
        # With the module's name, torch.compile would look the globals up in the module itself.
        scope = {name: value for name, value in scope.items() if name != "__name__"} | replaced
    elif any(cell.cell_contents is inner for cell in cells or ()):
        copied = types.CellType(_with_globals(inner, replaced))
        cells = tuple(copied if cell.cell_contents is inner else cell for cell in cells)
    else:
        raise Unmatched("its forward has a decorator that can't be copied")
    copy = types.FunctionType(
        function.__code__, scope, function.__name__, function.__defaults__, cells
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


class AttentionForward:
    """One module's own `forward`, in which the names of its RoPE functions mean Mortar's."""

    def __init__(self, module: nn.Module, rotations: dict[str, Rotation]) -> None:
        self.module, self.rotations = module, rotations
        self.function = _with_globals(type(module).forward, rotations)

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self.function(self.module, *arguments, **named)

    def __getstate__(self) -> tuple[Any, ...]:
        return self.module, self.rotations

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        AttentionForward.__init__(self, *state)

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(types.MethodType(type(self.module).forward, self.module))


def rope_functions(module: nn.Module) -> dict[str, Any]:
    """The global functions that its `forward` calls and that are named like RoPE."""
    forward = inspect.unwrap(type(module).forward)
    if not isinstance(forward, types.FunctionType):
        return {}
    found = {name: forward.__globals__.get(name) for name in forward.__code__.co_names}
    return {
        name: value
        for name, value in found.items()
        if callable(value) and ("rotary" in name or "rope" in name.split("_"))
    }


def _trials(
    function: Callable[..., Any], parameters: Collection[str], turned: Sequence[str]
) -> list[tuple[Trial, dict[str, Any]]]:
    """Heads are 32 wide. The tables' random entries show which of them are read.

    The other axes have one size, so that the tables fit however the function lines them up.
    """
    trials = []
    for tokens, width in itertools.product(((6, 6), (6,)), (32, 16, 8)):
        for dtype, table_dtype, extras in (
            (_F32, _F32, {}),
            (_BF16, _BF16, {}),
            (_BF16, _F32, {}),
            (
                _F32,
                _F32,
                {"unsqueeze_dim": 0, "position_ids": torch.randint(6, tokens, device="cpu")},
            ),
        ):
            tensors = {name: draw((6, *tokens, 32), dtype) for name in turned}
            tensors |= {name: draw((*tokens, width), table_dtype) for name in ("cos", "sin")}
            named = tensors | {name: value for name, value in extras.items() if name in parameters}
            if trial := attempt(partial(function, **named), list(tensors.values())):
                trials.append((trial, named))
    return trials


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    """transformers may wrap the function in a module whose `forward` passes anything on."""
    if not isinstance(function, nn.Module):
        return inspect.signature(function)
    held = (cell.cell_contents for cell in getattr(function.forward, "__closure__", None) or ())
    return inspect.signature(next(filter(inspect.isfunction, held), function.forward))


def match_rotation(function: Callable[..., Any]) -> Rotation:
    parameters = _signature(function).parameters
    turned = tuple(name for name in parameters if name not in ("cos", "sin", *_OPTIONAL))
    required = all(parameters[name].default is inspect.Parameter.empty for name in turned)
    if not {"cos", "sin"} <= set(parameters) or len(turned) not in (1, 2) or not required:
        raise Unmatched(f"it takes ({', '.join(parameters)}), not tensors with cos and sin")
    given = parameters.get("unsqueeze_dim")
    if given is not None and not isinstance(given.default, int):
        raise Unmatched("its unsqueeze_dim has no default")

    axes = (1, 2, -2, None) if given is None else (given.default,)
    trials = _trials(function, parameters, turned)
    for options in itertools.product(axes, *map(get_args, (Pairing, TableForm, Arithmetic))):
        rotation = Rotation(tuple(parameters), turned, *options)
        if trials and all(trial.passes(partial(rotation, **named)) for trial, named in trials):
            return rotation
    raise Unmatched("no options of apply_rope give its results")

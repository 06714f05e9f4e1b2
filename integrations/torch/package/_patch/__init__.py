"""`patch`: which parts of a model it looks at, and how it puts Mortar in their place."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from types import MethodType
from typing import Any

from torch import nn

from mortar._errors import error

from . import activation_calls, activation_modules, experts, functions, norm_modules, saving_memory
from .probing import Unmatched
from .replacement import MARK, METHODS, Findings, Function, as_method, own_method

# A kind has `parts`, which names what in a module is of that kind, and `examine`.
# That is given the method that it replaces, as the kinds before it have left it.
_WHOLE = (norm_modules, activation_modules)
_WITHIN = (activation_calls, functions, experts)


def _joined(name: str, part: str) -> str:
    return ".".join(filter(None, (name, part)))


@dataclass
class PatchReport:
    """By the name of a module, or of a function that it calls: the Mortar call, or the reason."""

    replaced: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    _modules: dict[str, nn.Module] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    @property
    def fallbacks(self) -> dict[str, str]:
        """The replaced parts that have since run their own code in an eager call, and why."""
        return {
            _joined(name, part): reason
            for name, module in self._modules.items()
            for part, reason in getattr(module, MARK, {}).items()
        }

    def undo(self) -> None:
        """Gives the model its own code back."""
        for module in self._modules.values():
            for name in [*_added_to(module), saving_memory.ROLE]:
                vars(module).pop(name, None)
        self._modules.clear()

    def __str__(self) -> str:
        lines = [f"Mortar replaced {len(self.replaced)} and skipped {len(self.skipped)}."]
        lines += [f"  {name}: {reason}" for name, reason in self.skipped.items()]
        if fallbacks := self.fallbacks:
            lines.append(f"{len(fallbacks)} of those that it replaced have run their own code.")
        return "\n".join(lines + [f"  {name}: {reason}" for name, reason in fallbacks.items()])


# ---- One module. Its methods are bound to it, so a copy must not inherit them.


def _install(module: nn.Module, methods: dict[str, Function]) -> None:
    state = vars(module)
    state |= {name: MethodType(method, module) for name, method in methods.items()} | {MARK: {}}
    state["__reduce_ex__"] = MethodType(_reduce, module)  # copy, deepcopy and pickle all call it
    state["_replicate_for_data_parallel"] = MethodType(_replicate, module)


def _own_methods(module: nn.Module) -> dict[str, Function]:
    return {name: method for name in METHODS if (method := own_method(module, name))}


def _added_to(module: nn.Module) -> list[str]:
    names = [MARK, "__reduce_ex__", "_replicate_for_data_parallel", *_own_methods(module)]
    return [name for name in names if name in vars(module)]


def _replicate(module: nn.Module) -> nn.Module:
    replica: nn.Module = type(module)._replicate_for_data_parallel(module)
    for name in _added_to(module):
        del vars(replica)[name]
    if methods := _own_methods(module):
        _install(replica, methods)
    return replica


def _reduce(module: nn.Module, protocol: int) -> Any:
    """The stock module, to be patched again once it is whole. So no file holds a trial's result."""
    reduced: Any = type(module).__reduce_ex__(module, protocol)
    if len(reduced) < 3 or not isinstance(reduced[2], dict):
        return reduced
    make, arguments, state, *rest = reduced
    added = _added_to(module)
    return revive, (make, arguments), {k: v for k, v in state.items() if k not in added}, *rest


def revive(make: Callable[..., nn.Module], arguments: tuple[Any, ...]) -> nn.Module:
    """Pickles name this function, so it keeps its place and its arguments for ever."""
    module = make(*arguments)
    patch_when_restored(module)
    return module


def patch_when_restored(module: nn.Module, dropped: str | None = None) -> None:
    vars(module)["__setstate__"] = partial(_restore, module, dropped)


def _restore(module: nn.Module, dropped: str | None, state: dict[str, Any]) -> None:
    del vars(module)["__setstate__"]
    module.__setstate__({k: v for k, v in state.items() if k != dropped})
    patch_module(module)


def _examine(kind: Any, module: nn.Module, runs: dict[str, Function]) -> Findings:
    """Adds what it finds to `runs`."""
    name, parts = getattr(kind, "METHOD", "forward"), [""]
    try:
        if not (parts := kind.parts(module)):
            return Findings({}, {})
        if MARK in vars(module):
            raise Unmatched("it runs on Mortar already")
        if name in vars(module):
            raise Unmatched(f"something else has replaced its {name}")
        findings: Findings = kind.examine(module, runs.get(name) or getattr(type(module), name))
    except Unmatched as reason:
        return Findings({}, dict.fromkeys(parts, str(reason)))
    except Exception as cause:
        failure = f"examining it raised {type(cause).__name__}: {cause}"
        return Findings({}, dict.fromkeys(parts, failure))
    if findings.run is not None:
        runs[name] = findings.run
    return findings


def patch_module(module: nn.Module) -> Findings:
    runs: dict[str, Function] = {}
    replaced: dict[str, str] = {}
    skipped: dict[str, str] = {}
    for kind in (*_WHOLE, *_WITHIN, saving_memory):
        if kind is saving_memory or ("" not in replaced and "" not in skipped):
            found = _examine(kind, module, runs)
            replaced |= found.replaced
            skipped |= found.skipped
    if runs:
        stock = partial(getattr, type(module))
        _install(module, {name: as_method(name, stock(name), run) for name, run in runs.items()})
    elif MARK not in vars(module):
        vars(module).pop(saving_memory.ROLE, None)
    return Findings(replaced, skipped)


def patch(model: nn.Module, *, save_memory: bool = False) -> PatchReport:
    """Runs this one model's norms, RoPE and activations on Mortar. Classes and `state_dict` stay.

    Each is replaced only if Mortar gives its results, rounding, strides and gradients on random
    inputs. For a call that no such trial covers, it runs its own code. The report lists both.

    With `save_memory`, their outputs are recomputed for the backward pass. A call with labels then
    computes its loss in chunks, and returns no logits.
    """
    if not isinstance(model, nn.Module):
        got = type(model).__name__
        raise error("invalid_argument", f"patch: model must be a Module, got {got}")
    report = PatchReport()
    if save_memory:
        saving_memory.assign_roles(model)
    for name, module in model.named_modules():
        replaced, skipped, _ = patch_module(module)
        report.replaced |= {_joined(name, part): call for part, call in replaced.items()}
        report.skipped |= {_joined(name, part): reason for part, reason in skipped.items()}
        if replaced:
            report._modules[name] = module
    return report

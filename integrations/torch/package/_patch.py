from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from types import MethodType
from typing import Any

from torch import nn

from mortar._errors import error

from . import _norm_modules, _rope_functions
from ._probing import Unmatched
from ._replacement import FORWARD_CODE, MARK, Findings, Function

_KINDS = (_norm_modules, _rope_functions)
"""Each has `parts(module)`, which names what in a module is of its kind, and `examine(module)`."""


def _joined(name: str, part: str) -> str:
    return ".".join(filter(None, (name, part)))


@dataclass
class PatchReport:
    """By the name of a module, or of a function that it calls: the Mortar call, or the reason."""

    replaced: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    _modules: dict[str, nn.Module] = field(default_factory=dict, repr=False, compare=False)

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
            for name in _added_to(module):
                del vars(module)[name]
        self._modules.clear()

    def __str__(self) -> str:
        lines = [f"Mortar replaced {len(self.replaced)} and skipped {len(self.skipped)}."]
        lines += [f"  {name}: {reason}" for name, reason in self.skipped.items()]
        if fallbacks := self.fallbacks:
            lines.append(f"{len(fallbacks)} of those that it replaced have run their own code.")
        return "\n".join(lines + [f"  {name}: {reason}" for name, reason in fallbacks.items()])


# ---- One module. Its `forward` is bound to it, so a copy must not inherit that.


def _install(module: nn.Module, forward: Function) -> None:
    state = vars(module)
    state["forward"], state[MARK] = MethodType(forward, module), {}
    state["__reduce_ex__"] = MethodType(_reduce, module)  # copy, deepcopy and pickle all call it
    state["_replicate_for_data_parallel"] = MethodType(_replicate, module)


def _own_forward(module: nn.Module) -> Function | None:
    """None if something has replaced the patch's since, as offloading does."""
    forward = getattr(vars(module).get("forward"), "__func__", None)
    return forward if getattr(forward, "__code__", None) is FORWARD_CODE else None


def _added_to(module: nn.Module) -> list[str]:
    names = [MARK, "__reduce_ex__", "_replicate_for_data_parallel"]
    return [
        name for name in names + ["forward"] * bool(_own_forward(module)) if name in vars(module)
    ]


def _replicate(module: nn.Module) -> nn.Module:
    replica: nn.Module = type(module)._replicate_for_data_parallel(module)
    for name in _added_to(module):
        del vars(replica)[name]
    if forward := _own_forward(module):
        _install(replica, forward)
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
    """Pickles name this function."""
    module = make(*arguments)
    patch_when_restored(module)
    return module


def patch_when_restored(module: nn.Module, dropped: str | None = None) -> None:
    vars(module)["__setstate__"] = partial(_restore, module, dropped)


def _restore(module: nn.Module, dropped: str | None, state: dict[str, Any]) -> None:
    del vars(module)["__setstate__"]
    module.__setstate__({k: v for k, v in state.items() if k != dropped})
    patch_module(module)


def _examine(kind: Any, module: nn.Module) -> Findings:
    if MARK in vars(module):
        raise Unmatched("it runs on Mortar already")
    if "forward" in vars(module):
        raise Unmatched("something else has replaced its forward")
    findings: Findings = kind.examine(module)
    return findings


def patch_module(module: nn.Module) -> Findings:
    for kind in _KINDS:
        parts = [""]
        try:
            if not (parts := kind.parts(module)):
                continue
            findings = _examine(kind, module)
        except Exception as cause:
            reason = f"examining it raised {type(cause).__name__}: {cause}"
            return Findings(
                {}, dict.fromkeys(parts, str(cause) if isinstance(cause, Unmatched) else reason)
            )
        if findings.forward is not None:
            _install(module, findings.forward)
        return findings
    return Findings({}, {})


def patch(model: nn.Module) -> PatchReport:
    """Runs the norms and the RoPE of this one model on Mortar. Its classes and `state_dict` stay.

    Each is replaced only if Mortar gives its results, rounding, strides and gradients on random
    inputs. For a call that no such trial covers, it runs its own code. The report lists both.
    """
    if not isinstance(model, nn.Module):
        raise error(
            "invalid_argument", f"patch: model must be a Module, got {type(model).__name__}"
        )
    report = PatchReport()
    for name, module in model.named_modules():
        replaced, skipped, forward = patch_module(module)
        report.replaced |= {_joined(name, part): call for part, call in replaced.items()}
        report.skipped |= {_joined(name, part): reason for part, reason in skipped.items()}
        if forward is not None:
            report._modules[name] = module
    return report

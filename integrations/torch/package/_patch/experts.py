"""transformers' experts, whose every implementation hands one projection to `_apply_gate`."""

from __future__ import annotations

from types import MethodType

from torch import nn

from .activation_modules import run_of
from .activations import match
from .replacement import Findings, Function

METHOD = "_apply_gate"


def parts(module: nn.Module) -> list[str]:
    return [METHOD] * (hasattr(type(module), METHOD) and bool(getattr(module, "has_gate", True)))


def examine(module: nn.Module, apply_gate: Function) -> Findings:
    activation = match(MethodType(apply_gate, module), packed=True)
    return Findings({METHOD: activation.described()}, {}, run_of(activation, METHOD))

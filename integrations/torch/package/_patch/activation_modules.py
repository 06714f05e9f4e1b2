"""A module that is an activation."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from torch import Tensor, nn

from .activations import Activation, is_named_so, match
from .replacement import Findings, Function, note_fallback


def parts(module: nn.Module) -> list[str]:
    return [""] * is_named_so(module)


@lru_cache(256)
def run_of(activation: Activation, part: str = "") -> Function:
    """In place of the method that it stands for."""

    def run(module: nn.Module, *arguments: Any, **named: Any) -> Any:
        result: Tensor | str = "it was not given x alone"
        if len(arguments) == 1 and not named:
            result = activation.change_in(module) or activation.serve(arguments[0])
        if not isinstance(result, str):
            return result
        note_fallback(module, part, result)
        return activation.function(module, *arguments, **named)

    return run


def examine(module: nn.Module, forward: Function) -> Findings:
    activation = match(module)
    return Findings({"": activation.described()}, {}, run_of(activation))

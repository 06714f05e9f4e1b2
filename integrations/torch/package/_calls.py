"""How the public functions call an operator: at once if they can, and otherwise by the long way."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch._C import _any_requires_grad, _increment_version
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from . import _autograd  # noqa: F401 - gives the operators their gradients
from ._operators import NORM, OPERATORS, TRANSFORMS, Operator, library, untracked_plain_norm

LOCAL = (Tensor, torch.nn.Parameter, type(None))


def call(operator: Operator, text: str, *inputs: Any) -> Sequence[Tensor]:
    if (
        is_compiling()
        or (is_grad_enabled() and _any_requires_grad(*inputs))
        or forward_ad._current_level >= 0
    ):
        return _tracked(operator, text, *inputs)
    try:
        return operator.untracked_new(text, *inputs)  # type: ignore[no-any-return]
    except RuntimeError as cause:
        raise operator.explained(cause, text, inputs) from None


def call_plain_norm(text: str, x: Tensor, weight: Any, bias: Any) -> Tensor:
    """The same for a norm with one output, which has a cheaper operator."""
    inputs = (x, None, weight) if bias is None else (x, None, weight, bias)
    if (
        is_compiling()
        or (is_grad_enabled() and _any_requires_grad(x, weight, bias))
        or forward_ad._current_level >= 0
    ):
        return _tracked(NORM, text, *inputs)[0]
    try:
        return untracked_plain_norm(text, x, weight, bias)  # type: ignore[no-any-return]
    except RuntimeError as cause:
        raise NORM.explained(cause, text, inputs) from None


def write(operator: Operator, text: str, outputs: list[Any], *inputs: Any) -> Sequence[Tensor]:
    """Writes the outputs that are given, and makes those that are None."""
    if (
        is_compiling()
        or (is_grad_enabled() and _any_requires_grad(*inputs, *outputs))
        or forward_ad._current_level >= 0
    ):
        return _tracked_write(operator, text, outputs, *inputs)
    try:
        made = operator.untracked_into(text, outputs, *inputs)
    except RuntimeError as cause:
        raise operator.explained(cause, text, inputs, outputs) from None
    if made:
        outputs = [made.pop(0) if out is None else out for out in outputs]
    _increment_version(outputs)
    return outputs


def is_sharded(tensors: Sequence[Any]) -> bool:
    """Whether any is a DTensor, without the cost of importing that class."""
    for each in tensors:  # noqa: SIM110 - a generator would take twice as long
        if type(each) not in LOCAL and hasattr(each, "placements"):
            return True
    return False


def _tracked(operator: Operator, text: str, *inputs: Any) -> Sequence[Tensor]:
    if not is_sharded(inputs):
        return operator(text, *inputs)
    from . import _sharded

    return _sharded.call(operator.name, text, None, *inputs)


def _tracked_write(
    operator: Operator, text: str, outputs: list[Any], *inputs: Any
) -> Sequence[Tensor]:
    if not is_sharded((*inputs, *outputs)):
        return operator.write(text, outputs, *inputs)
    from . import _sharded

    return _sharded.call(operator.name, text, outputs, *inputs)


# A tensor's `requires_grad` says nothing of a transform around it, or of a graph's later runs. So
# whatever intercepts an untracked operator is handed the tracked one, at no cost to other calls.
_INTERCEPTORS = (
    *TRANSFORMS,
    "PythonDispatcher",
    "PreDispatch",
    "PythonTLSSnapshot",
    "Tracer",
    "Functionalize",
    "Meta",
)


def _divert_new(operator: Operator, text: str, *inputs: Any) -> list[Tensor]:
    return list(
        (partial(_tracked, operator) if is_sharded(inputs) else operator.recorded)(text, *inputs)
    )


def _divert_into(operator: Operator, text: str, outputs: list[Any], *inputs: Any) -> list[Tensor]:
    results = _tracked_write(operator, text, outputs, *inputs)
    return [result for out, result in zip(outputs, results, strict=True) if out is None]


def _divert_plain_norm(text: str, x: Tensor, weight: Any, bias: Any) -> Tensor:
    return _divert_new(NORM, text, x, None, weight, bias)[0]


def _register(overload: str, divert: Callable[..., Any]) -> None:
    library.impl(overload, torch.library.fallthrough_kernel, "Autograd")
    for key in _INTERCEPTORS:
        library.impl(overload, divert, key)


_register("norm.untracked_plain", _divert_plain_norm)
for _name, _operator in OPERATORS.items():
    _register(f"{_name}.untracked_new", partial(_divert_new, _operator))
    _register(f"{_name}.untracked_into", partial(_divert_into, _operator))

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

from ._arguments import check_out_dtype
from ._operators import OPERATORS, TRANSFORMS, Operator, library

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


def write_one(operator: Operator, text: str, out: Any, out_dtype: Any, *inputs: Any) -> Tensor:
    """For a function with one output, which the caller has given."""
    if out_dtype is not None:
        check_out_dtype(text.split()[0], out, out_dtype)
    return write(operator, text, [out], *inputs)[0]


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


def diverted(operator: Operator, text: str, *inputs: Any) -> list[Tensor]:
    if is_sharded(inputs):
        return list(_tracked(operator, text, *inputs))
    return list(operator.recorded(text, *inputs))


def _diverted_write(
    operator: Operator, text: str, outputs: list[Any], *inputs: Any
) -> list[Tensor]:
    results = _tracked_write(operator, text, outputs, *inputs)
    return [result for out, result in zip(outputs, results, strict=True) if out is None]


def divert(overload: str, tracked: Callable[..., Any]) -> None:
    library.impl(overload, torch.library.fallthrough_kernel, "Autograd")
    for key in _INTERCEPTORS:
        library.impl(overload, tracked, key)


def register(operator: Operator) -> Operator:
    """Tells the dispatcher all that it must know of an operator, beyond its kernels."""
    OPERATORS[operator.name] = operator
    operator.implement()
    divert(f"{operator.name}.untracked_new", partial(diverted, operator))
    divert(f"{operator.name}.untracked_into", partial(_diverted_write, operator))
    return operator

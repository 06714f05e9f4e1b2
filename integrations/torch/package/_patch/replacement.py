"""What every kind of patched module has in common.

A patched module keeps its class, and gets a `forward` of its own. Such a function holds no module,
so all layers of a model share it, and it reads the module's state at each call.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import _C, Tensor, nn
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling

import mortar

from .._formulas import exports_onnx

Function = Callable[..., Any]

MARK = "_mortar_fallbacks"
"""The attribute of a patched module: why it has run its own code, by the name of the part."""

METHODS = ("forward", "_apply_gate")
"""Those that a patch may replace."""

_PLAIN = (Tensor, nn.Parameter, FakeTensor, FunctionalTensor)


class Findings(NamedTuple):
    """By the name of a module's part, which is "" for the whole: the Mortar call, or the reason."""

    replaced: dict[str, str]
    skipped: dict[str, str]
    run: Function | None = None  # in place of the kind's method


def disguised(function: Any, stock: Any) -> Function:
    """With the stock function's signature, source and globals, which TorchScript compiles instead.

    So `function` must use no global of its own.
    """
    scope = getattr(stock, "__globals__", function.__globals__)
    copy = types.FunctionType(function.__code__, scope, closure=function.__closure__)
    return functools.update_wrapper(copy, stock, updated=())


@functools.lru_cache(1024)
def as_method(name: str, stock: Function, run: Function) -> Function:
    """It gives way once the patch is undone, or the class is given another such method."""
    mark, has, get, class_of = MARK, hasattr, getattr, type

    def forward(self: nn.Module, *arguments: Any, **named: Any) -> Any:
        own = get(class_of(self), name)
        return (run if own is stock and has(self, mark) else own)(self, *arguments, **named)

    return disguised(forward, stock)


_METHOD_CODE = as_method("", disguised, disguised).__code__


def own_method(module: nn.Module, name: str = "forward") -> Function | None:
    """The patch's. None also if something has replaced that since, as offloading does."""
    method = getattr(vars(module).get(name), "__func__", None)
    return method if getattr(method, "__code__", None) is _METHOD_CODE else None


def is_plain(module: nn.Module) -> bool:
    """Whether to call it is only to run its class's code, or the patch's."""
    in_forward = module._forward_hooks or module._forward_pre_hooks
    if in_forward or module._backward_hooks or module._backward_pre_hooks:
        return False
    return is_compiling() or "forward" not in vars(module) or own_method(module) is not None


def has_global_hooks() -> bool:
    """Those that PyTorch runs for every module."""
    every = nn.modules.module
    in_forward = every._global_forward_hooks or every._global_forward_pre_hooks
    return bool(in_forward or every._global_backward_hooks or every._global_backward_pre_hooks)


def note_fallback(module: Any, part: str, reason: str) -> None:
    if not is_compiling():  # where a change of state would cost a compilation
        getattr(module, MARK, {})[part] = reason


_has_cuda = functools.cache(lambda: any(name.startswith("cuda") for name in mortar.devices()))


def _serves_cuda() -> bool:
    return _has_cuda()


# As torch.compiler.assume_constant_result does, without the second that importing dynamo takes.
_serves_cuda._dynamo_marked_constant = True  # type: ignore[attr-defined]


def obstacle(x: Any, *others: Any) -> str | None:
    """Why no kind of module serves a call on these tensors."""
    for each in (x, *others):
        if type(each) not in _PLAIN:
            return f"it was given a {type(each).__name__}"
    if not (x.is_cpu or (x.is_cuda and _serves_cuda())):
        return f"it was given a tensor on {x.device}"
    if x.is_nested or x.layout is not torch.strided:
        return "it was given a nested or sparse tensor"
    if _C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return "it was called under torch.func, or in forward mode"
    if exports_onnx() if is_compiling() else _C._is_tracing():
        return "it was traced for ONNX or TorchScript"
    return None


def rule_for(x: Tensor, otherwise: str | None, strided_rows: str | None = None) -> str | None:
    """How an output gets the stock code's strides. The other two arguments are from the trials."""
    if x.is_contiguous():
        return "like"
    strides = x.stride()
    if 0 in strides:
        return None
    return otherwise if strides[-1] == 1 else strided_rows if 1 in strides else None

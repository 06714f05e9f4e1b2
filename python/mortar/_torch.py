"""What the base package must know of PyTorch, which it never imports."""

from __future__ import annotations

import sys
from functools import cache
from typing import Any


@cache
def _intercepting_keys() -> int:
    core = sys.modules["torch"]._C
    keys = (
        "Python",
        "PreDispatch",
        "Tracer",
        "FuncTorchDynamicLayerFrontMode",
        "VmapMode",
        "Functionalize",
    )
    bits = 0
    for name in keys:
        bits |= core.DispatchKeySet(core._dispatch_key_parse(name)).raw_repr()
    return bits


def is_intercepted() -> bool:
    """Whether a mode, a tracer or a transform is to see this thread's operators."""
    included = sys.modules["torch"]._C._dispatch_tls_local_include_set()
    return bool(included.raw_repr() & _intercepting_keys())


def _is_traced(torch: Any, tensor: Any) -> bool:
    modes = torch._C._TorchDispatchModeKey
    return bool(
        torch._C._is_tracing()
        or torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        or torch._ops._len_torch_dispatch_stack_pre_dispatch()
        or any(
            torch._C._get_dispatch_mode(key) for key in (modes.PROXY, modes.FAKE, modes.FUNCTIONAL)
        )
    )


def objection(torch: Any, tensor: Any) -> tuple[str, str, str] | None:
    """Why it can't be used behind PyTorch's back: a status, what it must be, and what it is."""
    if tensor.requires_grad and torch.is_grad_enabled():
        expected = "be detached or used under torch.no_grad(), as no gradient is recorded"
        return "invalid_argument", expected, "a tensor that requires one"
    dual = torch.autograd.forward_ad
    if dual._current_level >= 0 and dual.unpack_dual(tensor).tangent is not None:
        return "unsupported", "go to mortar.torch, which keeps its tangent", "a dual tensor"
    if is_intercepted() and _is_traced(torch, tensor):
        return (
            "unsupported",
            "go to mortar.torch, whose calls a tracer sees",
            "a tensor that is being traced",
        )
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return (
            "unsupported",
            "be a plain tensor, or go to mortar.torch",
            f"a {type(tensor).__name__}",
        )
    if tensor.is_nested or tensor.layout is not torch.strided:
        return (
            "unsupported",
            "be dense",
            "a nested tensor" if tensor.is_nested else str(tensor.layout),
        )
    if tensor.is_neg():
        return "unsupported", "hold its own values", "a lazily negated tensor"
    return None

"""Loads the operators, gives them fake kernels, and calls them.

`name` has autograd and `name_no_grad` is the same without. `name_into` writes given outputs.
"""

from __future__ import annotations

import ctypes
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from mortar import _core
from mortar._errors import error

from ._arguments import dtype_of

# The operators find Mortar's C ABI in the library that the base package has loaded.
ctypes.CDLL(_core.__file__, ctypes.RTLD_GLOBAL)
torch.ops.load_library(str(Path(__file__).with_name("libmortar_torch.so")))

ops = torch.ops.mortar
_library = torch.library.Library("mortar", "IMPL")


def _like(x: Tensor, out_dtype: int) -> Tensor:
    return torch.empty_like(x, dtype=dtype_of(out_dtype, x))


FUNCTIONAL: dict[str, Any] = {
    "norm": lambda x, *rest: _like(x, rest[-1]),
    "add_norm": lambda x, residual, *rest: (_like(x, rest[-1]), _like(residual, 0)),
    "add": lambda x, residual: _like(residual, 0),
    "apply_rope": lambda x, *rest: _like(x, rest[-1]),
    "rope": lambda x, *rest: _like(x, rest[-1]),
    "qk_norm_rope": lambda q, k, *rest: (_like(q, rest[-1]), _like(k, rest[-1])),
}
_WRITING = (
    *("norm", "add", "partial_stats", "combine_stats", "quantize", "dequantize"),
    *("apply_rope", "rope", "tables", "qk_norm_rope"),
    *("norm_backward", "apply_rope_backward", "rope_backward", "qk_norm_rope_backward"),
)
FAKE_KERNELS: dict[str, Any] = {
    **FUNCTIONAL,
    **{f"{name}_no_grad": fake for name, fake in FUNCTIONAL.items()},
    "rms_norm_no_grad": lambda x, *rest: _like(x, 0),
    "apply_rope_qk_no_grad": lambda q, k, *rest: (_like(q, 0), _like(k, 0)),
    **{f"{name}_into": lambda *arguments: None for name in _WRITING},
}


def _on_one_device(fake: Any) -> Any:
    """One tensor on the meta device is enough to bring a call here, where nothing is computed."""

    def checked(*arguments: Any) -> Any:
        devices = sorted({str(each.device) for each in arguments if isinstance(each, Tensor)})
        if len(devices) > 1:
            got = " and ".join(devices)
            raise error(
                "invalid_argument", f"mortar.torch: tensors must be on one device, got {got}"
            )
        return fake(*arguments)

    return checked


for _name, _fake in FAKE_KERNELS.items():
    torch.library.register_fake(f"mortar::{_name}", _on_one_device(_fake))
    if _name not in FUNCTIONAL:
        _library.impl(_name, torch.library.fallthrough_kernel, "Autograd")

_STATUS = re.compile(r"(.*) \[mortar\.(\w+)\]")


def translated(cause: RuntimeError) -> Exception:
    """As the base package would raise it."""
    if found := _STATUS.match(str(cause)):
        return error(found[2], found[1])
    if isinstance(cause, NotImplementedError):
        return error(
            "unsupported", "mortar.torch: tensors must be dense, and on the CPU or on CUDA"
        )
    return cause


def call(operator: Any, *arguments: Any) -> Any:
    if forward_ad._current_level >= 0:  # the tangents would be dropped
        raise error("unsupported", "mortar.torch: differentiation must be in reverse mode")
    try:
        return operator(*arguments)
    except RuntimeError as cause:
        raise translated(cause) from None


def call_twin(wants_gradient: bool, with_autograd: Any, without: Any, *arguments: Any) -> Any:
    return call((with_autograd if wants_gradient else without).default, *arguments)


def needs_gradient(*tensors: Tensor | None) -> bool:
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor is not None and tensor.requires_grad:
                return True
    return False


def is_sharded(operation: str, *tensors: Any) -> bool:
    """Whether any is a DTensor, without the cost of importing that class."""
    sharded = False
    for i, tensor in enumerate(tensors):
        if (
            (tensor is None and i > 0)
            or type(tensor) is Tensor
            or type(tensor) is torch.nn.Parameter
        ):
            continue
        if not isinstance(tensor, Tensor):
            got = type(tensor).__name__
            raise error("invalid_argument", f"{operation}: each array must be a tensor, got {got}")
        sharded = sharded or hasattr(tensor, "placements")
    return sharded


def overwrite(operation: str, wants_gradient: bool, *outputs: Tensor | None) -> None:
    """Comes before writing tensors that the caller passed, so that autograd learns of it."""
    given = [output for output in outputs if output is not None]
    if given and (wants_gradient or needs_gradient(*given)):
        expected = (
            "given outputs must be written under torch.no_grad(), as that records no gradient"
        )
        raise error("invalid_argument", f"{operation}: {expected}, got a tensor that requires one")
    if not torch.compiler.is_compiling():
        torch.autograd.graph.increment_version(given)

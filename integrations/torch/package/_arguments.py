"""From what users pass to the tensors that the operators take."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mortar._arrays import DTypeLike
from mortar._core import nearest_f32
from mortar._errors import error

from ._options import DTYPES, float_word


def as_tensor(given: Any, dtype: torch.dtype, beside: Any = None) -> Any:
    """A number or a list gets the dtype. None stays None.

    Beside a CUDA tensor a number is filled in there, which a graph can capture. A list would have
    to be copied, so it stays on the CPU, for the operator to refuse.
    """
    if given is None or isinstance(given, Tensor):
        return given
    if isinstance(given, float) and not torch.compiler.is_compiling():
        given = nearest_f32(given)  # torch would round it in the host's mode
    if isinstance(beside, Tensor) and beside.is_cuda and isinstance(given, (int, float, np.number)):
        return torch.full((), given, dtype=dtype, device=beside.device)  # type: ignore[arg-type]
    if isinstance(given, (int, float, list, tuple, range)):
        return torch.tensor(
            list(given) if isinstance(given, range) else given, dtype=dtype, device="cpu"
        )
    return torch.as_tensor(given)


def as_indices(given: Tensor | Sequence[int] | None) -> Any:
    if given is None or type(given) is Tensor:
        return given
    if isinstance(given, (list, tuple, range)) and len(given) > 0:
        return torch.tensor(list(given), device="cpu")  # so that floats are refused, not cut short
    return as_tensor(given, torch.int64)


def require_tensor(operation: str, name: str, given: Any) -> Tensor:
    if not isinstance(given, Tensor):
        got = type(given).__name__
        raise error("invalid_argument", f"{operation}: {name} must be a tensor, got {got}")
    return given


def check_out_dtype(operation: str, out: Any, out_dtype: DTypeLike) -> None:
    wanted = DTYPES[float_word(operation, out_dtype)]
    if isinstance(out, Tensor) and out.dtype != wanted:
        expected = f"out must be {wanted} as asked"
        raise error("unsupported_dtype", f"{operation}: {expected}, got {out.dtype}")


def pair(operation: str, out: Any, names: str) -> tuple[Any, Any]:
    if out is None:
        return None, None
    if not isinstance(out, (tuple, list)) or len(out) != 2:
        got = type(out).__name__
        raise error("invalid_argument", f"{operation}: out must be a pair ({names}), got {got}")
    return out[0], out[1]

"""From what users pass to what the operators take."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor

from mortar._arrays import DTypeLike, dtype_name
from mortar._errors import error
from mortar._quantize import Scheme
from mortar._rope import Layout, Pairing, Table

# In the order of Mortar's codes, from 1.
DTYPES = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "int8": torch.int8,
    "uint8": torch.uint8,
    "fp8_e4m3": torch.float8_e4m3fn,
    "fp8_e5m2": torch.float8_e5m2,
    "int32": torch.int32,
}
DTYPE_CODES = {name: code for code, name in enumerate(DTYPES, 1)}
_FLOATS = ("f32", "f16", "bf16")
_FLOAT_CODES = {alias: DTYPE_CODES[name] for name in _FLOATS for alias in (name, DTYPES[name])}
_BY_CODE = (None, *DTYPES.values())

_WORDS = {
    "rounding": ("once", "before_weight", "each_step"),
    "eps_mode": ("inside", "floor"),
    "kind": ("rms", "layer", "l2", "range"),
    "scheme": get_args(Scheme),
    "pairing": get_args(Pairing),
    "table": get_args(Table),
    "layout": get_args(Layout),
}
CODES = {name: {word: code for code, word in enumerate(words)} for name, words in _WORDS.items()}
CODES["norm_rounding"] = CODES["rope_rounding"] = CODES["rounding"]


def code_of(operation: str, argument: str, word: str) -> int:
    code = CODES[argument].get(word)
    if code is None:
        choices = ", ".join(map(repr, CODES[argument]))
        raise error(
            "invalid_argument", f"{operation}: {argument} must be one of {choices}, got {word!r}"
        )
    return code


def float_code(operation: str, dtype: DTypeLike | None) -> int:
    """0 stands for the input's dtype."""
    if dtype is None:
        return 0
    return (
        _FLOAT_CODES.get(dtype) or DTYPE_CODES[dtype_name(operation, "out_dtype", dtype, _FLOATS)]
    )


def dtype_of(code: int, like: Tensor) -> torch.dtype:
    return _BY_CODE[code] or like.dtype


def size_or_default(operation: str, argument: str, size: int | None) -> int:
    if size == 0:
        raise error("invalid_shape", f"{operation}: {argument} must be positive or None, got 0")
    return size or 0


def as_tensor(given: Any, dtype: torch.dtype, beside: Any = None) -> Any:
    """A number or a list gets the dtype. None stays None.

    Beside a CUDA tensor a number is filled in there, which a graph can capture. A list would have
    to be copied, so it stays on the CPU, for the operator to refuse.
    """
    if given is None or isinstance(given, Tensor):
        return given
    if isinstance(beside, Tensor) and beside.is_cuda and isinstance(given, (int, float, np.number)):
        return torch.full((), given, dtype=dtype, device=beside.device)  # type: ignore[arg-type]
    if isinstance(given, (int, float, list, tuple, range)):
        return torch.tensor(
            list(given) if isinstance(given, range) else given, dtype=dtype, device="cpu"
        )
    return torch.as_tensor(given)


def as_indices(given: Tensor | Sequence[int] | None) -> Any:
    if isinstance(given, (list, tuple, range)) and len(given) > 0:
        return torch.tensor(list(given), device="cpu")  # so that floats are refused, not cut short
    return as_tensor(given, torch.int64)


def float_output(operation: str, like: Tensor, out: Tensor | None, code: int) -> Tensor:
    if out is None:
        return torch.empty_like(like, dtype=dtype_of(code, like))
    if code != 0 and out.dtype != dtype_of(code, like):
        expected = f"out must be {dtype_of(code, like)} as asked"
        raise error("unsupported_dtype", f"{operation}: {expected}, got {out.dtype}")
    return out


def pair(operation: str, out: Any, names: str) -> tuple[Any, Any]:
    if out is None:
        return None, None
    if not isinstance(out, (tuple, list)) or len(out) != 2:
        got = type(out).__name__
        raise error("invalid_argument", f"{operation}: out must be a pair ({names}), got {got}")
    return out[0], out[1]

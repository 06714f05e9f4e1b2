"""Dtypes by any library's name, and new arrays of the caller's kind."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from mortar import _core
from mortar._errors import error

Array: TypeAlias = Any
"""A NumPy array, a PyTorch tensor, or anything with DLPack."""

DTypeLike: TypeAlias = Any
"""Mortar's name for a dtype, or a NumPy or PyTorch dtype, or the name of one."""

_NUMPY_DTYPES: dict[str, np.dtype[Any]] = {
    "f32": np.dtype(np.float32),
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "int8": np.dtype(np.int8),
    "uint8": np.dtype(np.uint8),
    "fp8_e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "fp8_e5m2": np.dtype(ml_dtypes.float8_e5m2),
    "int32": np.dtype(np.int32),
    "int64": np.dtype(np.int64),
}
_FULL_NAMES = {name: dtype.name for name, dtype in _NUMPY_DTYPES.items()}
_NAMES: dict[Any, str] = {
    alias: name
    for name, dtype in _NUMPY_DTYPES.items()
    for alias in (name, dtype, dtype.type, dtype.name, f"torch.{dtype.name}")
}

FLOATS = ("f32", "f16", "bf16")


def dtype_name(operation: str, argument: str, dtype: DTypeLike, allowed: Sequence[str]) -> str:
    name = _NAMES.get(dtype) or _NAMES.get(str(dtype)) or _NAMES.get(getattr(dtype, "__name__", ""))
    if name is None or name not in allowed:
        choices = f"{', '.join(allowed[:-1])} or {allowed[-1]}"
        raise error("unsupported_dtype", f"{operation}: {argument} must be {choices}, got {dtype}")
    return name


def describe(operation: str, argument: str, array: Array) -> tuple[tuple[int, ...], str]:
    """An array's shape and dtype."""
    if type(array) is np.ndarray and (name := _NAMES.get(array.dtype)):
        return array.shape, name
    return _core.describe(operation, argument, array)


def as_f32(value: Array | float | None) -> Array | None:
    """A plain number as an array. f32 holds every zero point as well as every scale."""
    if not isinstance(value, int | float | np.generic):
        return value
    with np.errstate(over="ignore"):
        return np.array(value, np.float32)


def _torch_of(array: Array) -> Any:
    torch = sys.modules.get("torch")
    return torch if torch is not None and isinstance(array, torch.Tensor) else None


def empty(like: Array, shape: Sequence[int], dtype: str) -> Array:
    """A new array for a call to write. Pass it through `as_kind_of` afterwards."""
    if type(like) is not np.ndarray and (torch := _torch_of(like)):
        return torch.empty(shape, dtype=getattr(torch, _FULL_NAMES[dtype]), device="cpu")
    return np.empty(shape, _NUMPY_DTYPES[dtype])


def as_kind_of(like: Array, made: Array) -> Array:
    """Hands a written array to the library that `like` is from, if that can take it."""
    if type(like) is type(made) or not isinstance(made, np.ndarray) or isinstance(like, np.ndarray):
        return made
    if hasattr(like, "__array_namespace__"):
        library = like.__array_namespace__()
    else:
        library = sys.modules.get(type(like).__module__.partition(".")[0])
    from_dlpack = getattr(library, "from_dlpack", None)
    return made if from_dlpack is None else from_dlpack(_core.to_dlpack(made))


def float_output(
    operation: str, x: Array, out: Array | None, out_dtype: DTypeLike | None, name: str = "x"
) -> Array:
    """`out`, or else a new array of x's shape."""
    wanted = None if out_dtype is None else dtype_name(operation, "out_dtype", out_dtype, FLOATS)
    if out is None:
        shape, dtype = describe(operation, name, x)
        return empty(x, shape, wanted or dtype)
    if wanted is not None and (got := describe(operation, "out", out)[1]) != wanted:
        raise error("unsupported_dtype", f"{operation}: out must be {wanted} as asked, got {got}")
    return out

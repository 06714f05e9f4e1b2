"""Dtypes by any library's name, and new arrays of the caller's kind."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import ml_dtypes
import numpy as np

from mortar import _core
from mortar._errors import error
from mortar._gpus import FP8, library_if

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
    "fp8_e8m0": np.dtype(ml_dtypes.float8_e8m0fnu),
    "int32": np.dtype(np.int32),
    "int64": np.dtype(np.int64),
}
_FULL_NAMES = {name: dtype.name for name, dtype in _NUMPY_DTYPES.items()}
_NAMES: dict[Any, str] = {
    alias: name
    for name, dtype in _NUMPY_DTYPES.items()
    for alias in (name, dtype, dtype.type, dtype.name, f"torch.{dtype.name}")
}
_NAMES |= dict.fromkeys(("fp4_e2m1", "float4_e2m1fn", "torch.float4_e2m1fn_x2"), "fp4_e2m1")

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


def _library_of(array: Array) -> Any:
    if hasattr(array, "__array_namespace__"):
        return array.__array_namespace__()
    return sys.modules.get(type(array).__module__.partition(".")[0])


def _made_on_gpu(like: Array, function: str, dtype: str, *arguments: Any) -> Array:
    """From `like`'s own library, so that it knows of the memory and puts the work on its stream."""
    if cupy := library_if("cupy", "ndarray", like):
        make, own_dtype = getattr(cupy, function), _NUMPY_DTYPES[dtype]
        with like.device:
            if own_dtype in FP8:  # CuPy has these only as views
                return make(*arguments, dtype=np.uint8).view(own_dtype)
            return make(*arguments, dtype=own_dtype)
    library = library_if("torch", "Tensor", like) or _library_of(like)
    try:
        make, own_dtype = getattr(library, function), getattr(library, _FULL_NAMES[dtype])
        return make(*arguments, dtype=own_dtype, device=like.device)
    except (AttributeError, TypeError) as cause:
        wanted = (
            "results must be passed as out=" if function == "empty" else "numbers must be arrays"
        )
        got = f"{type(like).__name__}, whose library has no {function}() for {dtype} on a GPU"
        raise error("unsupported", f"mortar: {wanted}, got a {got}") from cause


_unwritten: WeakValueDictionary[int, Array] = WeakValueDictionary()


def is_immutable(array: Array) -> bool:
    """DLPack does not say so of these libraries. An output that Mortar made is written once."""
    library = type(array).__module__.partition(".")[0]
    return library in ("jax", "jaxlib", "tensorflow") and _unwritten.pop(id(array), None) is None


def empty(like: Array, shape: Sequence[int], dtype: str) -> Array:
    """A new array on `like`'s device, for a call to write. Then pass it through `as_kind_of`."""
    if type(like) is not np.ndarray:
        if torch := library_if("torch", "Tensor", like):
            return torch.empty(shape, dtype=getattr(torch, _FULL_NAMES[dtype]), device=like.device)
        if _core.gpu_of(like) is not None:
            made = _made_on_gpu(like, "empty", dtype, tuple(shape))
            if is_immutable(made):
                _unwritten[id(made)] = made
            return made
    return np.empty(shape, _NUMPY_DTYPES[dtype])


def as_f32(value: Array | float | None, like: Array = None) -> Array | None:
    """A plain number as an array on `like`'s device. f32 holds every zero point and scale."""
    if not isinstance(value, int | float | np.generic):
        return value
    on_host = np.array(_core.nearest_f32(value), np.float32)
    if _core.gpu_of(like) is None:
        return on_host
    return _made_on_gpu(like, "full", "f32", (), float(on_host))


def as_indices(given: Array | Sequence[int]) -> Array:
    """An array as it is, and a Python sequence as a host array, which a call on a GPU refuses."""
    if not isinstance(given, (list, tuple, range)):
        return given
    return np.asarray(given) if len(given) else np.empty(0, np.int64)


def repeated(like: Array, shape: tuple[int, ...], value: int) -> Array:
    """An array of one integer, on `like`'s device."""
    if _core.gpu_of(like) is None:
        return np.broadcast_to(np.int64(value), shape)
    dtype = "int32" if abs(value) < 2**31 else "int64"  # by default JAX has no int64
    return _made_on_gpu(like, "full", dtype, shape, value)


def stacked(parts: Sequence[Array], shape: tuple[int, ...], dtype: str) -> Array:
    """Arrays of that shape and dtype, on one device, as one."""
    first = parts[0]
    if _core.gpu_of(first) is None:
        stack = empty(first, (len(parts), *shape), dtype)
        for i, part in enumerate(parts):
            stack[i] = part if isinstance(part, type(stack)) else np.from_dlpack(part)
        return stack
    if cupy := library_if("cupy", "ndarray", first):
        with first.device:
            return cupy.stack(parts)
    library = library_if("torch", "Tensor", first) or _library_of(first)
    if not hasattr(library, "stack"):
        got = f"a list of {type(first).__name__}, whose library has no stack()"
        raise error("unsupported", f"mortar: parts must be one array, got {got}")
    return library.stack(parts)


def as_kind_of(like: Array, made: Array) -> Array:
    """Hands a written array to the library that `like` is from, if that can take it."""
    if type(like) is type(made) or not isinstance(made, np.ndarray) or isinstance(like, np.ndarray):
        return made
    from_dlpack = getattr(_library_of(like), "from_dlpack", None)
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

"""Arrays on CUDA devices: their libraries' streams, and waiting for them."""

from __future__ import annotations

import sys
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from mortar import _core
from mortar._errors import error

# As DLPack numbers streams. The driver's number for the default one is 0.
_UNORDERED, _DEFAULT_STREAM = -1, 1

FP8 = tuple(
    map(np.dtype, (ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float8_e8m0fnu))
)


def library_if(name: str, kind: str, array: Any) -> Any:
    """That module, if the array is of its class. Mortar imports none of them."""
    library = sys.modules.get(name)
    return library if library is not None and isinstance(array, getattr(library, kind)) else None


@cache
def _context(gpu: int) -> _core.Context:
    return _core.open(f"cuda:{gpu}", None, 0, False)


def _current_stream(array: Any, gpu: int) -> int | None:
    """None for a library that does not tell."""
    if torch := library_if("torch", "Tensor", array):
        return int(torch._C._cuda_getCurrentRawStream(gpu))
    if cupy := library_if("cupy", "ndarray", array):
        return int(cupy.cuda.get_current_stream(gpu).ptr)
    return None


class Loan:
    """The arrays that one call borrows. It runs on the stream of the first.

    DLPack can make that stream wait for another library's work, but not the other way round. Such
    a library might read a result or reuse an input's memory too early, so then the call `waits`.
    """

    def __init__(self, first: Any, gpu: int) -> None:
        self.gpu, self.stream, self.waits = gpu, _current_stream(first, gpu) or 0, False

    @property
    def context(self) -> _core.Context:
        return _context(self.gpu)

    def capsule(self, array: Any) -> Any:
        in_order = _current_stream(array, self.gpu) == self.stream
        self.waits |= not in_order
        if torch := library_if("torch", "Tensor", array):
            if in_order:
                return torch._C._to_dlpack(array)
            array = array.detach()
        elif library_if("cupy", "ndarray", array) and array.dtype in FP8:
            array = array.view(np.uint8)  # its DLPack refuses e4m3, and gives e5m2 another type
        stream = _UNORDERED if in_order else self.stream or _DEFAULT_STREAM
        try:
            return array.__dlpack__(stream=stream, max_version=(1, 1))
        except TypeError:  # from before DLPack 1.0
            return array.__dlpack__(stream=stream)


def synchronize(array: Any) -> None:
    """Waits for the stream on which a call on this array would run now.

    Then raises, once, for any position id, slot, target, static scale or statistics that a kernel
    on that GPU has refused. For a host array there is nothing to wait for.
    """
    if not hasattr(array, "__dlpack__"):
        expected = "array must be an array with DLPack"
        raise error("invalid_argument", f"synchronize: {expected}, got {type(array).__name__}")
    if (gpu := _core.gpu_of(array)) is not None:
        _core.synchronize(_context(gpu), _current_stream(array, gpu) or 0)

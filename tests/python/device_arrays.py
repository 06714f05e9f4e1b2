"""An array library for the emulator, whose device memory is the host's. It is shaped like CuPy."""

import contextlib
import ctypes
from types import SimpleNamespace

import numpy as np

from mortar import _core

CUDA = 2  # DLPack's kDLCUDA
DEVICE_OFFSETS = {b"dltensor": 8, b"dltensor_versioned": 40}

_object, _text = ctypes.py_object, ctypes.c_char_p
_name_of = ctypes.PYFUNCTYPE(_text, _object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, _object, _text)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)

float32, float16, int8, int32 = np.float32, np.float16, np.int8, np.int32
stream = SimpleNamespace(ptr=0)
cuda = SimpleNamespace(get_current_stream=lambda gpu: stream)


class ndarray:
    device = contextlib.nullcontext()

    def __init__(self, host, gpu=0):
        self.host, self.gpu, self.streams_asked_for = np.asarray(host), gpu, []

    def __dlpack_device__(self):
        return CUDA, self.gpu

    def __dlpack__(self, *, stream, **options):
        self.streams_asked_for.append(stream)
        capsule = _core.to_dlpack(self.host).__dlpack__(**options)
        name = _name_of(capsule)
        device = _pointer_of(capsule, name) + DEVICE_OFFSETS[name]
        (ctypes.c_int32 * 2).from_address(device)[:] = self.__dlpack_device__()
        return capsule


def empty(shape, dtype, device=None):
    return ndarray(np.empty(shape, dtype))


def full(shape, value, dtype, device=None):
    return ndarray(np.full(shape, value, dtype))


def stack(parts):
    return ndarray(np.stack([part.host for part in parts]))

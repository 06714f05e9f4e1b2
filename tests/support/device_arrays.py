"""An array library on the bare CUDA driver. It is shaped like CuPy 14, and has its gaps in fp8."""

import contextlib
import ctypes
import math
from types import SimpleNamespace

import ml_dtypes
import numpy as np

import cuda_driver
from mortar import _core

CUDA, FLOAT = 2, 2  # DLPack's kDLCUDA and kDLFloat
TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}
DEVICE_OFFSET, TYPE_OFFSET = 8, 20

_object, _text = ctypes.py_object, ctypes.c_char_p
_name_of = ctypes.PYFUNCTYPE(_text, _object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, _object, _text)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)

float32, float16, int8, int32 = np.float32, np.float16, np.int8, np.int32
stream = SimpleNamespace(ptr=0)
cuda = SimpleNamespace(get_current_stream=lambda gpu: stream)


class _Memory:
    """Never freed, as in CuPy's pool. Freeing would wait for every stream."""

    def __init__(self, size):
        self.size, self.address = size, cuda_driver.made_by("cuMemAlloc_v2", size)
        data = self.address, False
        self.__array_interface__ = {"version": 3, "shape": (size,), "typestr": "|u1", "data": data}


class ndarray:
    """`layout` is a NumPy array at the device's address, whose values the host must not touch."""

    device = contextlib.nullcontext()

    def __init__(self, memory, layout, gpu=0):
        self.memory, self.layout, self.gpu, self.streams_asked_for = memory, layout, gpu, []
        self.shape, self.dtype, self.address = layout.shape, layout.dtype, layout.ctypes.data

    def __getitem__(self, slices):
        return ndarray(self.memory, self.layout[slices])

    def view(self, dtype):
        return ndarray(self.memory, self.layout.view(dtype))

    def get(self):
        whole = cuda_driver.download(self.memory.address, self.memory.size, stream.ptr)
        offset = self.address - self.memory.address
        return np.ndarray(self.shape, self.dtype, whole, offset, self.layout.strides)

    def set(self, host):
        if (host.shape, host.dtype, True) != (self.shape, self.dtype, self.layout.flags.contiguous):
            raise ValueError("set() takes the same shape and dtype, into a contiguous array")
        cuda_driver.upload(host, self.address, stream.ptr)

    def __dlpack_device__(self):
        return CUDA, self.gpu

    def __dlpack__(self, *, stream, **options):
        if self.dtype == ml_dtypes.float8_e4m3fn:
            raise BufferError("dtype is not supported for dlpack export")
        self.streams_asked_for.append(stream)
        capsule = _core.to_dlpack(self.layout).__dlpack__(**options)
        name = _name_of(capsule)
        tensor = _pointer_of(capsule, name) + TENSOR_OFFSETS[name]
        (ctypes.c_int32 * 2).from_address(tensor + DEVICE_OFFSET)[:] = self.__dlpack_device__()
        if self.dtype == ml_dtypes.float8_e5m2:  # NumPy's kind for it is "f"
            ctypes.c_uint8.from_address(tensor + TYPE_OFFSET).value = FLOAT
        return capsule


def empty(shape, dtype, device=None):
    dtype = np.dtype(dtype)
    if dtype.name.startswith("float8"):
        raise ValueError(f"Unsupported dtype {dtype}")
    memory = _Memory(math.prod(shape) * dtype.itemsize)
    return ndarray(memory, np.asarray(memory).view(dtype).reshape(shape))


def asarray(host):
    host = np.asarray(host)
    made = empty(host.shape, host.dtype)
    made.set(host)
    return made


def full(shape, value, dtype, device=None):
    return asarray(np.full(shape, value, dtype))


def stack(parts):
    made = empty((len(parts), *parts[0].shape), parts[0].dtype)
    for i, part in enumerate(parts):
        size = part.layout.nbytes
        cuda_driver.call(
            "cuMemcpyDtoDAsync_v2", made.address + i * size, part.address, size, stream.ptr
        )
    return made

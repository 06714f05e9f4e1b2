"""Calls of the CUDA driver that Mortar has loaded, whether a GPU's or the emulator."""

import ctypes
from functools import cache

import numpy as np

import gpus

NON_BLOCKING = 1


def _check(function, *arguments):
    """An integer goes as 64 bits, which suits addresses, sizes and flags alike."""
    wide = (ctypes.c_uint64(each) if isinstance(each, int) else each for each in arguments)
    result = getattr(ctypes.CDLL(gpus.DRIVER), function)(*wide)
    assert result == 0, f"{function} gave CUDA error {result}"


@cache
def _primary_context():
    context = ctypes.c_void_p()
    _check("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    return context


def call(function, *arguments):
    _check("cuCtxPushCurrent_v2", _primary_context())
    try:
        _check(function, *arguments)
    finally:
        _check("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))


def made_by(function, *arguments):
    """The handle or the address that a call gives through its first argument."""
    made = ctypes.c_uint64()
    call(function, ctypes.byref(made), *arguments)
    return made.value


def new_stream():
    """One that the null stream does not wait for."""
    return made_by("cuStreamCreate", NON_BLOCKING)


def upload(host, address, stream):
    host = np.ascontiguousarray(host)
    call("cuMemcpyHtoDAsync_v2", address, host.ctypes.data, host.nbytes, stream)


def download(address, size, stream):
    host = np.empty(size, np.uint8)
    call("cuMemcpyDtoHAsync_v2", host.ctypes.data, address, size, stream)
    call("cuStreamSynchronize", stream)
    return host


class Graph:
    """What `work()` puts on the stream."""

    def __init__(self, stream, work):
        self.stream, self.handle = stream, ctypes.c_void_p()
        call("cuStreamBeginCapture_v2", stream, 0)
        try:
            work()
        finally:
            call("cuStreamEndCapture", stream, ctypes.byref(self.handle))

    def __len__(self):
        count = ctypes.c_size_t()
        call("cuGraphGetNodes", self.handle, None, ctypes.byref(count))
        return count.value

    def launch(self):
        call("cuGraphLaunch", made_by("cuGraphInstantiateWithFlags", self.handle, 0), self.stream)

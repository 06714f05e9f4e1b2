"""ggml's public API, through ctypes. The plug-in's tests use it too."""

import ctypes
from ctypes import c_bool, c_float, c_size_t, c_void_p
from pathlib import Path
from typing import Any

TYPES = {"float32": 0, "float16": 1, "int32": 26, "bfloat16": 30}


class Handle(c_void_p):
    """As a subclass, it stays a pointer when a call returns it."""


class InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


class Ggml:
    def __init__(self, library: Path, mode: int = ctypes.DEFAULT_MODE) -> None:
        self.library = ctypes.CDLL(str(library), mode)

    def call(self, name: str, *arguments: Any, returns: Any = Handle) -> Any:
        """Calls `ggml_name`. A Python float goes as a C float, and an int as an int."""
        function = self.library[f"ggml_{name}"]
        function.restype = returns
        return function(*(c_float(one) if isinstance(one, float) else one for one in arguments))

    def new_context(self) -> Any:
        """With room for a small graph, and none for its data."""
        return self.call("init", InitParams(1 << 20, None, True))

"""The kernel library, in ExecuTorch's Python runtime."""

import ctypes
import importlib
import itertools
from pathlib import Path

_loaded: list[ctypes.CDLL] = []


def library_path() -> str:
    """The library, to link or load yourself."""
    return str(Path(__file__).with_name("libmortar_executorch.so"))


def load() -> None:
    """Gives Mortar's kernels to the methods that ExecuTorch loads from now on."""
    if not _loaded:
        importlib.import_module("executorch.runtime")  # which loads the libraries that ours needs
        library = ctypes.CDLL(library_path())
        library.mortar_executorch_operator_name.restype = ctypes.c_char_p
        library.mortar_executorch_calls.restype = ctypes.c_int64
        _loaded.append(library)


def calls() -> dict[str, int]:
    """How many calls have run on Mortar in this process, for each operator that has had any."""
    if not _loaded:
        return {}
    names = itertools.takewhile(
        bool, map(_loaded[0].mortar_executorch_operator_name, itertools.count())
    )
    counts = {name.decode(): _loaded[0].mortar_executorch_calls(i) for i, name in enumerate(names)}
    return {name: count for name, count in counts.items() if count > 0}

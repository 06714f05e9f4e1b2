from __future__ import annotations

import operator
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from mortar import _core
from mortar._errors import error

_Choice = tuple[str, "str | None"]  # a device and an instruction set


class _Contexts(dict[_Choice, _core.Context]):
    """Opens each device on first use, so that importing Mortar starts no thread."""

    threads = 0

    def __missing__(self, choice: _Choice) -> _core.Context:
        return self.setdefault(choice, _core.open(*choice, self.threads, True))


_contexts = _Contexts()
_chosen: ContextVar[_Choice] = ContextVar("mortar.device", default=("cpu", None))
_core.use_contexts(_chosen, _contexts)
os.register_at_fork(after_in_child=_contexts.clear)  # a child has none of the parent's threads


def context() -> _core.Context:
    """The one for host arrays. An array on a GPU brings its own."""
    return _contexts[_chosen.get()]


def devices() -> list[str]:
    """The names of the devices that work here."""
    return _core.devices()


def isas() -> list[str]:
    """The instruction sets that this CPU runs, best first."""
    return _core.isas()


@contextmanager
def device(name: str, *, isa: str | None = None) -> Iterator[None]:
    """Runs this thread's calls on host arrays on a device, or with a chosen instruction set.

    On a GPU each call copies the arrays there and back, which is for checking and not for speed.
    """
    token = _chosen.set((name, isa))
    try:
        context()
        yield
    finally:
        _chosen.reset(token)


def set_num_threads(n: int) -> None:
    """Sets how many threads a large call uses, the caller's included. No result depends on it."""
    if operator.index(n) < 1:
        raise error("out_of_range", f"set_num_threads: n must be at least 1, got {n}")
    choice = _chosen.get()
    opened = _core.open(*choice, n, True)
    _contexts.threads = n
    _contexts.clear()
    _contexts[choice] = opened


def get_num_threads() -> int:
    """By default, $MORTAR_NUM_THREADS or else every usable core."""
    return context().threads

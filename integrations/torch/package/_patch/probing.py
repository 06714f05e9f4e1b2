"""Whether two functions compute the same thing, judged by trying them.

transformers has many classes and functions of one name that differ in a rounding or a pairing, so a
name proves nothing.
"""

from __future__ import annotations

import inspect
import itertools
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from .replacement import METHODS

F32, F16, BF16 = FLOATS = (torch.float32, torch.float16, torch.bfloat16)
DTYPE_PAIRS = [
    pair for pair in itertools.product(FLOATS, FLOATS) if F32 in pair or pair[0] == pair[1]
]

Result = TypeVar("Result")
_drawing = threading.local()


class Unmatched(Exception):
    """Its message is the reason that something is left as it is."""


def in_isolation(work: Callable[[], Result]) -> Result:
    """On a new thread, which has none of the caller's modes, hooks, autocast or default device."""

    def seeded() -> Result:
        _drawing.generator = torch.Generator().manual_seed(0)
        # The code that is tried may draw numbers, or warn of a call that the model never makes.
        with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return work()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(seeded).result()


def draw(
    shape: Sequence[int], dtype: torch.dtype = F32, deviation: float = 1.0, mean: float = 0.0
) -> Tensor:
    values = torch.randn(tuple(shape), dtype=F32, generator=_drawing.generator)
    return (values * deviation + mean).to(dtype).requires_grad_()


def in_other_layouts(shape: Sequence[int]) -> Iterator[Tensor]:
    """With the leading axes in each order in memory, and as a slice of wider rows."""
    for order in itertools.permutations(range(len(shape) - 1)):
        wider = draw([*(shape[axis] for axis in order), 2 * shape[-1]]).detach()
        back = [*map(order.index, range(len(order))), -1]
        yield wider[..., : shape[-1]].permute(back)
        yield wider[..., : shape[-1]].contiguous().permute(back)


def with_strided_rows(shape: Sequence[int]) -> Iterator[Tensor]:
    """With the axes in each order in memory that does not end in the last."""
    for order in itertools.permutations(range(len(shape))):
        if order[-1] != len(shape) - 1:
            dense = draw([shape[axis] for axis in order]).detach()
            yield dense.permute([*map(order.index, range(len(order)))])


def _close(got: Tensor, want: Tensor, all_f32: bool) -> bool:
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return False
    error, largest = (got.float() - want.float()).abs(), want.abs().max().float()
    agrees = error <= 1e-5 * largest
    if all_f32:
        return bool(agrees.all())
    # Another order of rounding to 16 bits changes about a quarter of the outputs, and another
    # order of summing almost none.
    return bool(agrees.float().mean() >= 0.98 and error.max() <= largest / 32)


def _steps(tensor: Tensor) -> list[int]:
    return [step for step, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]


class Trial:
    """What the stock code gives, with its strides. If all `leaves` are f32, their gradients too."""

    def __init__(self, stock: Callable[[], Any], leaves: Sequence[Tensor], autocast: bool) -> None:
        self._all_f32 = all(each.dtype == F32 for each in leaves)
        self._leaves = leaves if self._all_f32 else []
        with torch.autocast("cpu", BF16, enabled=autocast):
            self._kind, self.results = self._run(stock)
        self._dys = [draw(y.shape, y.dtype).detach() for y in self.results] if self._leaves else []
        self._gradients = self._differentiate(self.results)

    @staticmethod
    def _run(function: Callable[[], Any]) -> tuple[type, list[Tensor]]:
        result = function()
        return type(result), list(result) if isinstance(result, tuple) else [result]

    def _differentiate(self, ys: list[Tensor]) -> Sequence[Tensor]:
        return torch.autograd.grad(ys, self._leaves, self._dys) if self._leaves else ()

    def passes(self, candidate: Callable[[], Any]) -> bool:
        close = partial(_close, all_f32=self._all_f32)
        try:
            kind, ys = self._run(candidate)
            return (
                (kind, list(map(_steps, ys))) == (self._kind, list(map(_steps, self.results)))
                and all(map(close, ys, self.results))
                and all(map(close, self._differentiate(ys), self._gradients))
            )
        except (RuntimeError, ValueError, IndexError):  # its shapes do not fit
            return False


def attempt(
    stock: Callable[[], Any], leaves: Sequence[Tensor] = (), autocast: bool = False
) -> Trial | None:
    """None where the stock code can't take these tensors."""
    try:
        trial = Trial(stock, leaves, autocast)
    except Exception:
        return None
    return trial if all(type(each) is Tensor for each in trial.results) else None


# ---- What a module's code reads, which must stay as it was in the trials

_MODULES_OWN = {*vars(nn.Module()), *METHODS, "__reduce_ex__", "_replicate_for_data_parallel"}

Watched = tuple[tuple[str, Any], ...]


def _state(value: Any) -> Any:
    """In a form that stays as it is, and is the same for every module that has it."""
    if isinstance(value, partial):
        return _state(value.func), value.args, tuple(value.keywords.items())
    return tuple(value) if isinstance(value, list) else getattr(value, "__func__", value)


def _can_watch(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_can_watch, value))
    return isinstance(value, int | float | str | torch.dtype | None) or inspect.isroutine(value)


def changed(module: Any, watched: Watched) -> str | None:
    for name, value in watched:
        if _state(getattr(module, name, None)) != value:
            return f"its {name} has changed"
    return None


def settings_of(module: nn.Module) -> Watched:
    """Modules of one class that agree in these can share their trials."""
    state = {k: _state(value) for k, value in vars(module).items() if k not in _MODULES_OWN}
    return tuple((name, state[name]) for name in sorted(state) if _can_watch(state[name]))


class Spy:
    """Makes twins of a module, which note the names that are read of them."""

    def __init__(self, module: nn.Module) -> None:
        self.module, self._reads = module, set[str]()
        reads, base = self._reads, type(module)

        def note(twin: nn.Module, name: str) -> Any:
            reads.add(name)
            return base.__getattribute__(twin, name)

        self.type: Any = type(base.__name__, (base,), {"__getattribute__": note})

    def twin(self, **state: Any) -> nn.Module:
        twin: nn.Module = object.__new__(self.type)
        own = {k: value for k, value in vars(self.module).items() if k not in METHODS}
        object.__setattr__(twin, "__dict__", own | {"training": False} | state)
        return twin

    def values(self) -> dict[str, Any]:
        """Of the names that have been read so far."""
        names = sorted(name for name in self._reads - _MODULES_OWN if not name.startswith("__"))
        return {name: getattr(self.module, name, None) for name in names}

    def watched(self, *left_out: str | None) -> Watched:
        state = {k: _state(value) for k, value in self.values().items() if k not in left_out}
        for name, value in state.items():
            if not _can_watch(value):
                kind = type(value).__name__
                raise Unmatched(f"it reads {name}, a {kind} whose changes Mortar can't see")
        return tuple(state.items())


_matched: dict[Any, Any] = {}


def match_once(
    key: Any, match: Callable[[], Result], still_holds: Callable[[Result], bool]
) -> Result:
    """The layers of a model, and its copies, share their trials."""
    found = _matched.get(key)
    if found is None or not (isinstance(found, str) or still_holds(found)):
        try:
            found = in_isolation(match)
        except Unmatched as reason:
            found = str(reason)
        if len(_matched) == 1024:
            _matched.clear()
        _matched[key] = found
    if isinstance(found, str):
        raise Unmatched(found)
    return found

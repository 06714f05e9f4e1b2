"""Whether two functions compute the same thing, judged by trying them.

transformers has many classes and functions of one name that differ in a rounding or a pairing, so a
name proves nothing.
"""

from __future__ import annotations

import itertools
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor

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


def _close(got: Tensor, want: Tensor, all_f32: bool) -> bool:
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return False
    error, largest = (got.float() - want.float()).abs(), want.abs().max().float()
    agrees = error <= 1e-5 * largest
    # Another order of rounding to 16 bits changes about a quarter of the outputs, and another
    # order of summing almost none.
    return bool(
        agrees.all() if all_f32 else agrees.float().mean() >= 0.98 and error.max() <= largest / 32
    )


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

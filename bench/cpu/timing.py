"""Contestants take turns, so that the machine's noise falls on all of them."""

import ctypes
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import torch

Call = Callable[[], Any]

TURN_SECONDS, PAUSE_SECONDS = 0.004, 0.001


class Ratio(NamedTuple):
    """The quartiles over the rounds."""

    low: float
    middle: float
    high: float

    @classmethod
    def of(cls, above: list[float], below: list[float]) -> "Ratio":
        ratios = [a / b for a, b in zip(above, below, strict=False)]
        return cls(*statistics.quantiles(ratios, n=4, method="inclusive"))

    def __str__(self) -> str:
        return f"{self.middle:5.2f} ({self.low:.2f}-{self.high:.2f})"


def seconds(call: Call, count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count


def race(
    calls: Mapping[str, Call], rounds: int, rivals: frozenset[str] = frozenset()
) -> dict[str, list[float]]:
    """Each round's seconds per call. A rival that is twice as slow for three rounds drops out.

    A turn begins with a pause, in which the last contestant's workers go to sleep. A short call
    then runs untimed for a while, which wakes its own and fills the cache.
    """
    counts = {
        name: int(TURN_SECONDS / min(seconds(c, 1), seconds(c, 1))) for name, c in calls.items()
    }
    times: dict[str, list[float]] = {name: [] for name in calls}
    running = list(calls)
    for turn in range(rounds):
        for name in running if turn % 2 == 0 else reversed(running):
            time.sleep(PAUSE_SECONDS)
            if counts[name] > 0:
                seconds(calls[name], max(counts[name], 4))
            times[name].append(seconds(calls[name], max(counts[name], 1)))
        if turn == 2 and rivals:
            best = min(min(times[name]) for name in rivals)
            running = [n for n in running if n not in rivals or min(times[n]) < 2 * best]
    return times


def copies(
    bytes_moved: int, threads: int, helpers: ThreadPoolExecutor
) -> Iterator[tuple[str, Call]]:
    """Two ways to read half of the bytes and write the other half."""
    source = torch.ones(bytes_moved // 8)
    target = torch.zeros_like(source)
    yield "copy_", partial(target.copy_, source)

    own, *others = (
        partial(ctypes.memmove, to.data_ptr(), piece.data_ptr(), piece.nbytes)
        for to, piece in zip(target.chunk(threads), source.chunk(threads), strict=True)
    )

    def memcpy() -> None:
        pending = [helpers.submit(other) for other in others]
        own()
        for each in pending:
            each.result()

    yield "memcpy", memcpy

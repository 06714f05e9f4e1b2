"""Contestants take turns, so that the machine's noise falls on all of them."""

import ctypes
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

Call = Callable[[], Any]
Timer = Callable[[], float]  # takes one turn, and gives its seconds per call
Times = dict[str, list[float]]  # each contestant's, round by round

TURN_SECONDS, PAUSE_SECONDS = 0.004, 0.001


class Ratio(NamedTuple):
    """The quartiles over the rounds."""

    low: float
    middle: float
    high: float

    @classmethod
    def of(cls, above: list[float], below: list[float]) -> "Ratio":
        ratios = [a / b for a, b in zip(above, below, strict=False)]
        if len(ratios) == 1:  # which quantiles() refuses
            return cls(*ratios * 3)
        return cls(*statistics.quantiles(ratios, n=4, method="inclusive"))

    def __str__(self) -> str:
        return f"{self.middle:5.2f} ({self.low:.2f}-{self.high:.2f})"


def seconds(call: Call, count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count


def take_turns(
    timers: Mapping[str, Timer], rounds: int, rivals: frozenset[str] = frozenset()
) -> Times:
    """Each round reverses the order. A rival that is twice as slow for two rounds drops out."""
    times: Times = {name: [] for name in timers}
    running = list(timers)
    for turn in range(rounds):
        for name in running if turn % 2 == 0 else reversed(running):
            times[name].append(timers[name]())
        if turn == 1 and rivals:
            best = min(min(times[name]) for name in rivals)
            running = [n for n in running if n not in rivals or min(times[n]) < 2 * best]
    return times


def host_timer(call: Call) -> Timer:
    """A turn begins with a pause, in which the last contestant's workers go to sleep.

    A short call then runs untimed for a while, which wakes its own and fills the cache.
    """
    count = int(TURN_SECONDS / min(seconds(call, 1), seconds(call, 1)))

    def turn() -> float:
        time.sleep(PAUSE_SECONDS)
        if count > 0:
            seconds(call, max(count, 4))
        return seconds(call, max(count, 1))

    return turn


def race(calls: Mapping[str, Call], rounds: int, rivals: frozenset[str] = frozenset()) -> Times:
    return take_turns({name: host_timer(call) for name, call in calls.items()}, rounds, rivals)


def keep_freed_memory() -> None:
    """Otherwise a peer would mostly be timed on the page faults of its new outputs."""
    trim_threshold, mmap_max = -1, -4
    libc = ctypes.CDLL(None)
    libc.mallopt(mmap_max, 0)
    libc.mallopt(trim_threshold, 2**31 - 1)

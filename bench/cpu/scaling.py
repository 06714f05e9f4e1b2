"""Mortar against itself: on more threads, on more data, and beside a busy process."""

import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import mortar
from harness.timing import Call, Ratio, race, seconds

from . import on_mortar
from .work import Work

SWEPT_TOKENS = (4, 8, 16, 32, 128, 512)
BUSY_TOKENS = (32, 512, 8192)

Figures = dict[str, float]  # each is a time over another


def checked_call(operation: str, dtype: str, tokens: int, width: int) -> Call:
    work = Work(operation, dtype, tokens, width)
    contestant = on_mortar.contestant(work)
    work.check("mortar", contestant)
    return contestant.call


def on_all_threads(call: Call, threads: int, rounds: int) -> float:
    times: dict[int, list[float]] = {1: [], threads: []}
    for _ in range(rounds):
        for count, each in times.items():
            mortar.set_num_threads(count)
            each += race({"": call}, 1)[""]
    return Ratio.of(times[threads], times[1]).middle


def per_element(operation: str, dtype: str, tokens: int, width: int) -> float:
    """Both outputs are too large for the cache."""
    base, large = (
        checked_call(operation, dtype, *size) for size in ((8192, 4096), (tokens, width))
    )
    times = race({"base": base, "large": large}, rounds=5)
    return Ratio.of(times["large"], times["base"]).middle * 8192 * 4096 / (tokens * width)


@contextmanager
def busy_cores(count: int) -> Iterator[None]:
    spin = [sys.executable, "-Sc", "print(flush=True)\nwhile True: pass"]
    spinners = [subprocess.Popen(spin, stdout=subprocess.PIPE) for _ in range(count)]
    try:
        for spinner in spinners:
            assert spinner.stdout is not None
            spinner.stdout.readline()
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.communicate()


def when_busy(call: Call, threads: int) -> tuple[float, float]:
    """The median call, and the mean, which also counts the time that the scheduler gives away."""
    count = max(int(0.2 / seconds(call, 3)), 9)
    quiet = statistics.median(seconds(call, 1) for _ in range(count))
    with busy_cores(threads):
        busy = [seconds(call, 1) for _ in range(count)]
    return statistics.median(busy) / quiet, statistics.mean(busy) / quiet


def on_threads(operation: str, dtype: str, threads: int, rounds: int) -> Figures:
    return {
        f"{n} tokens": on_all_threads(checked_call(operation, dtype, n, 4096), threads, rounds)
        for n in SWEPT_TOKENS
    }


def under_stress(operation: str, dtype: str, threads: int, _rounds: int) -> Figures:
    calls = {n: checked_call(operation, dtype, n, 4096) for n in BUSY_TOKENS}
    figures = {}
    mortar.set_num_threads(threads)
    figures["Per element, 81,920 tokens over 8192"] = per_element(operation, dtype, 81920, 4096)
    figures["Per element, width 40,960 over 4096"] = per_element(operation, dtype, 8192, 40960)
    for n in BUSY_TOKENS:
        name = f"Busy over quiet, {n} tokens"
        figures[f"{name}: median"], figures[f"{name}: mean"] = when_busy(calls[n], threads)
    return figures

"""Times one cell of the grid."""

import statistics
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import mortar
from harness.formulas import EPS
from harness.ggml import Ggml
from harness.timing import Call, Ratio, race

from . import on_ggml, on_mortar, on_onnxruntime, on_torch
from .copies import copies
from .on_onednn import OneDnn
from .work import Work

HEADING = (
    f"{'the work, and threads':42} {'us':>9} {'speed-up over the best peer':29} time over a copy's"
)


class Cell(NamedTuple):
    operation: str
    dtype: str
    tokens: int
    width: int
    threads: int
    microseconds: dict[str, float]
    best_peer: str
    speed_up: Ratio  # that peer's time over Mortar's
    to_copy: Ratio  # Mortar's time over the faster copy's

    def __str__(self) -> str:
        work = (
            f"{self.operation:22} {self.dtype:4} {self.tokens:4} x {self.width:<5} {self.threads}"
        )
        ratios = f"{self.speed_up} {self.best_peer:11} {self.to_copy}"
        return f"{work} {self.microseconds['mortar']:9.1f} {ratios}"


def measure(work: Work, threads: int, ggml: Ggml, onednn: OneDnn, rounds: int) -> Cell:
    mortar.set_num_threads(threads)
    peers = dict(on_torch.contestants(work, threads))
    if work.dy is None:  # the others have no backward pass
        runtimes = {
            "onnxruntime": on_onnxruntime.contestant(work, threads),
            "ggml": on_ggml.contestant(ggml, work, threads),
            "onednn": onednn.contestant(work, EPS),
        }
        peers |= {name: each for name, each in runtimes.items() if each is not None}
    contestants = {"mortar": on_mortar.contestant(work), **peers}
    for name, contestant in contestants.items():
        work.check(name, contestant)
    calls = {name: contestant.call for name, contestant in contestants.items()}
    return timed(
        (work.name, work.dtype, work.tokens, work.width), calls, work.bytes_moved(), threads, rounds
    )


def timed(
    work: tuple[str, str, int, int],
    calls: dict[str, Call],
    bytes_moved: int,
    threads: int,
    rounds: int,
) -> Cell:
    """All calls but "mortar" are peers."""
    peers = [name for name in calls if name != "mortar"]
    with ThreadPoolExecutor(threads) as helpers:
        yardsticks = dict(copies(bytes_moved, threads, helpers))
        times = race(calls | yardsticks, rounds, frozenset(peers))
    medians = {name: statistics.median(each) * 1e6 for name, each in times.items()}
    best, copy = (min(group, key=medians.__getitem__) for group in (peers, yardsticks))
    return Cell(
        *work,
        threads,
        microseconds=medians,
        best_peer=best,
        speed_up=Ratio.of(times[best], times["mortar"]),
        to_copy=Ratio.of(times["mortar"], times[copy]),
    )

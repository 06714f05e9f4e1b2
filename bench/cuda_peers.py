"""Times mortar.torch on a GPU beside a device copy, eager PyTorch and torch.compile.

Each contestant is a CUDA graph of calls on several sets of tensors, which together outgrow the
cache at all but the smallest sizes. They take turns. A ratio is the median of the peer's time over
Mortar's. The copy moves as many bytes as the call's tensors hold, tables and positions aside.
"""

import argparse
import math
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from operations import Operation, assert_agree, differentiable, quantising, step

# Tokens and width. Those that matter most come first, in case the time runs out.
SIZES = {"cuda": [(8192, 4096), (1, 4096), (8192, 16384), (256, 4096)], "cpu": [(3, 512)]}
LARGE, SHARE_OF_COPY = 8192 * 4096, 0.9
ROTATED_BYTES, MOST_SETS = 1 << 29, 64
ROUNDS = 15


class Case(NamedTuple):
    operation: Operation
    tokens: int
    width: int
    backward: bool


class Result(NamedTuple):
    seconds: float
    bytes: int
    copy: float
    eager: float
    compiled: float


def cases(device: str) -> Iterator[Case]:
    for place, size in enumerate(SIZES[device]):
        for operation in (*differentiable(*size, device), *quantising(*size, device)):
            yield Case(operation, *size, backward=False)
        if place == 0:
            yield from (Case(each, *size, backward=True) for each in differentiable(*size, device))


def calls_timer(calls: list[Callable[[], Any]], device: str, graph: bool) -> Callable[[], float]:
    """A function that makes the calls, and gives the seconds that one took."""

    def run() -> list[Any]:
        return [call() for call in calls]  # kept, so that the outputs rotate too

    def on_cpu() -> float:
        start = time.perf_counter()
        run()
        return (time.perf_counter() - start) / len(calls)

    def on_gpu(work: Callable[[], Any]) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        work()  # keeps the GPU busy while the timed work is launched
        start.record()
        work()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3 / len(calls)

    run()
    if device == "cpu":
        return on_cpu
    if not graph:
        return partial(on_gpu, run)
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured, stream=torch.cuda.current_stream()):
        run()
    return partial(on_gpu, captured.replay)


def measure(operation: Operation, device: str, graph: bool) -> Result:
    _, call, formula, tensors = operation
    torch.compiler.reset()
    backend = "inductor" if device == "cuda" else "aot_eager"
    compiled = torch.compile(formula, dynamic=False, fullgraph=True, backend=backend)
    dys: list[Tensor] = []
    outputs = step(call, tensors, dys)
    assert_agree(outputs, step(compiled, tensors, dys))

    moved = sum(each.nbytes for each in (*tensors, *dys, *outputs))
    count = min(math.ceil(ROTATED_BYTES / moved), MOST_SETS) if device == "cuda" else 1
    sets = [[each.detach().clone().requires_grad_() for each in tensors] for _ in range(count)]
    sources = [torch.randint(256, (moved // 2,), dtype=torch.uint8, device=device) for _ in sets]
    contestants: list[list[Callable[[], Any]]] = [
        [partial(step, function, each, dys) for each in sets]
        for function in (call, formula, compiled)
    ]
    contestants.insert(1, [each.clone for each in sources])
    timers = [calls_timer(calls, device, graph) for calls in contestants]
    own, *peers = zip(*([timer() for timer in timers] for _ in range(ROUNDS)), strict=True)
    ratios = (statistics.median(b / a for a, b in zip(own, peer, strict=True)) for peer in peers)
    return Result(statistics.median(own), moved, *ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--device", choices=SIZES, default="cuda", help="cpu only tries this script, at a tiny size"
    )
    parser.add_argument("--op", help="this operation only")
    parser.add_argument("--no-graph", action="store_true", help="include the cost of launching")
    parser.add_argument("--seconds", type=float, default=math.inf, help="start no case after this")
    options = parser.parse_args()
    deadline, device = time.monotonic() + options.seconds, options.device
    if device == "cuda":
        if not torch.cuda.is_available():
            parser.exit(1, "PyTorch finds no CUDA device\n")
        torch.cuda.set_stream(torch.cuda.Stream())  # the default stream can't be captured
    torch.manual_seed(0)

    card = torch.cuda.get_device_name() if device == "cuda" else "the CPU, so no figure counts"
    print(f"PyTorch {torch.__version__} on {card}")
    row = "{:27} {:>13} {:>10} {:>7} {:>7} {:>7} {:>9}".format
    print(row("operation", "shape", "time (us)", "GB/s", "x copy", "x eager", "x compile"))
    near_copy, level, left_out = [], [], 0
    for operation, tokens, width, backward in cases(device):
        if options.op not in (None, operation.name):
            continue
        if time.monotonic() > deadline:
            left_out += 1
            continue
        with torch.set_grad_enabled(backward):
            seconds, moved, *ratios = result = measure(operation, device, not options.no_graph)
        name = operation.name + ", and backward" * backward
        speed = f"{seconds * 1e6:.1f}", f"{moved / seconds / 1e9:.0f}"
        print(row(name, f"{tokens} x {width}", *speed, *map("{:.2f}".format, ratios)), flush=True)
        level.append(result.compiled >= 1)
        if tokens * width >= LARGE and not backward:
            near_copy.append(result.copy >= SHARE_OF_COPY)
    if not level and not left_out:
        parser.error(f"there is no operation {options.op}")
    print(
        f"{sum(near_copy)} of {len(near_copy)} large cases reach {SHARE_OF_COPY:.0%} of the copy, "
        f"{sum(level)} of {len(level)} are no slower than torch.compile, {left_out} had no time"
    )


if __name__ == "__main__":
    main()

"""Times mortar.torch on a GPU beside a device copy, eager PyTorch and torch.compile.

Each contestant is a CUDA graph of calls on several sets of tensors, which together outgrow the
cache at all but the smallest sizes. They take turns. A ratio is the median of the peer's time over
Mortar's. The copy moves as many bytes as the call must, tables and positions aside. A backward pass
is timed with its forward pass.
"""

import argparse
import json
import math
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._inductor import config as inductor

from harness.timing import Call, Ratio, Timer, seconds, take_turns
from pytorch.operations import Operation, assert_agree, differentiable, quantising, step

# Tokens and width. Those that matter most come first, in case the time runs out.
SIZES = {"cuda": [(8192, 4096), (1, 4096), (256, 4096), (8192, 16384)], "cpu": [(3, 512)]}
ROTATED_BYTES, MOST_SETS = 1 << 29, 64
ROUNDS = 11
LINEAR = ("apply_rope", "rope")  # their backward passes do not read x


class Case(NamedTuple):
    name: str
    tokens: int
    width: int
    backward: bool

    def operation(self, device: str) -> Operation:
        return next(each for each in operations(*self[1:], device) if each.name == self.name)


class Result(NamedTuple):
    seconds: float
    bytes: int
    copy: float
    eager: float
    compiled: float


def operations(tokens: int, width: int, backward: bool, device: str) -> Iterator[Operation]:
    yield from differentiable(tokens, width, device)
    if not backward:
        yield from quantising(tokens, width, device)


def cases(device: str) -> Iterator[Case]:
    for place, size in enumerate(SIZES[device]):
        for backward in (False, True) if place == 0 else (False,):
            for operation in operations(*SIZES["cpu"][0], backward, "cpu"):
                yield Case(operation.name, *size, backward)


def compiled_formula(operation: Operation, device: str) -> Callable[..., Any]:
    torch.compiler.reset()
    # It tunes its kernels anew when it is timed, with the GPU to itself.
    inductor.autotune_local_cache = False
    inductor.compile_threads = 1
    backend = "inductor" if device == "cuda" else "aot_eager"
    return torch.compile(operation.formula, dynamic=False, fullgraph=True, backend=backend)


def fill_compiler_cache(case: Case) -> None:
    operation = case.operation("cuda")
    with torch.set_grad_enabled(case.backward):
        step(compiled_formula(operation, "cuda"), operation.tensors, [])
    del operation
    torch.cuda.empty_cache()


def calls_timer(calls: list[Call], device: str, graph: bool) -> Timer:
    def run() -> list[Any]:
        return [call() for call in calls]  # kept, so that the outputs rotate too

    def on_gpu(work: Call) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        work()  # keeps the GPU busy while the timed work is launched
        start.record()
        work()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3 / len(calls)

    calls[0]()
    if device == "cpu":
        return lambda: seconds(run, 1) / len(calls)
    if not graph:
        return partial(on_gpu, run)
    captured = torch.cuda.CUDAGraph()
    captured.capture_begin()
    run()
    captured.capture_end()
    return partial(on_gpu, captured.replay)


def measure(case: Case, device: str, graph: bool) -> Result:
    _, call, formula, tensors = operation = case.operation(device)
    compiled = compiled_formula(operation, device)
    dys: list[Tensor] = []
    outputs = step(call, tensors, dys)
    assert_agree(outputs, step(compiled, tensors, dys))

    # x and the residual share one gradient, and a norm reads its rows again in the backward pass.
    moved = sum({each.data_ptr(): each.nbytes for each in (*tensors, *dys, *outputs)}.values())
    if case.backward and case.name not in LINEAR:
        moved += sum(each.nbytes for each in dys[: 2 if case.name == "qk_norm_rope" else 1])
    count = min(math.ceil(ROTATED_BYTES / moved), MOST_SETS) if device == "cuda" else 1
    sets = [
        [each.detach().clone().requires_grad_(case.backward) for each in tensors]
        for _ in range(count)
    ]
    sources = [torch.randint(256, (moved // 2,), dtype=torch.uint8, device=device) for _ in sets]
    functions = {"own": call, "eager": formula, "compiled": compiled}
    contestants: dict[str, list[Call]] = {
        name: [partial(step, function, each, dys) for each in sets]
        for name, function in functions.items()
    }
    contestants["copy"] = [each.clone for each in sources]
    timers = {name: calls_timer(calls, device, graph) for name, calls in contestants.items()}
    times = take_turns(timers, ROUNDS)
    own = times["own"]
    ratios = (Ratio.of(times[peer], own).middle for peer in ("copy", "eager", "compiled"))
    return Result(statistics.median(own), moved, *ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "--device", choices=SIZES, default="cuda", help="cpu only tries this script, at a tiny size"
    )
    add("--op", help="this operation only")
    add("--no-graph", action="store_true", help="include the cost of launching")
    add("--seconds", type=float, default=math.inf, help="start no case after this")
    add("--json", action="store_true", help="print an object on a line for each case")
    add("--compile", action="store_true", help="only fill torch.compile's cache, on every core")
    options = parser.parse_args()
    deadline, device = time.monotonic() + options.seconds, options.device
    wanted = [
        case
        for case in cases(device)
        if options.op in (None, case.name, case.name.removesuffix(":int8"))
    ]
    if not wanted:
        parser.error(f"there is no operation {options.op}")
    if device == "cuda" and not torch.cuda.is_available():
        parser.exit(1, "PyTorch finds no CUDA device\n")
    if options.compile:
        workers = min(len(os.sched_getaffinity(0)), 12)
        with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
            list(pool.map(fill_compiler_cache, wanted if device == "cuda" else []))
        return
    if device == "cuda":
        torch.cuda.set_stream(torch.cuda.Stream())  # the default stream can't be captured
    torch.manual_seed(0)

    card = torch.cuda.get_device_name() if device == "cuda" else "the CPU, so no figure counts"
    row = "{:27} {:>13} {:>10} {:>7} {:>7} {:>7} {:>9}".format
    print(f"PyTorch {torch.__version__} on {card}")
    if not options.json:
        print(row("operation", "shape", "time (us)", "GB/s", "x copy", "x eager", "x compile"))
    for done, case in enumerate(wanted):
        if time.monotonic() > deadline:
            parser.exit(1, f"There was no time for {len(wanted) - done} cases\n")
        with torch.set_grad_enabled(case.backward):
            taken, moved, *ratios = result = measure(case, device, not options.no_graph)
        torch.cuda.empty_cache()
        name = case.name + ", and backward" * case.backward
        speed = f"{taken * 1e6:.1f}", f"{moved / taken / 1e9:.0f}"
        line = row(name, f"{case.tokens} x {case.width}", *speed, *map("{:.2f}".format, ratios))
        print(json.dumps(case._asdict() | result._asdict()) if options.json else line, flush=True)
    print(f"{len(wanted)} cases")


if __name__ == "__main__":
    main()

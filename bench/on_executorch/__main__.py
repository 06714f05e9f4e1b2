"""Times Mortar's operators, and SmolLM2-135M, beside stock ExecuTorch with XNNPACK."""

import argparse
import gc
import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import mortar.executorch
import torch
from executorch.extension.pybindings import portable_lib as runtime
from torch import Tensor

from harness.timing import TURN_SECONDS, Ratio, Timer, seconds, take_turns

from . import programs
from .operators import operators

TOKENS = (1, programs.MAX_TOKENS)


class Cell(NamedTuple):
    name: str
    precision: str
    tokens: int
    inputs: tuple[Tensor, ...]
    stock: bytes | Path
    mortar: bytes | Path


def operator_cells() -> Iterator[Cell]:
    for name, precision, model, inputs, needs_export in operators():
        axis = torch.export.Dim("tokens", max=programs.MAX_TOKENS)
        shapes = tuple({x.dim() - 2: axis} for x in inputs(8))
        made = [
            programs.lowered(export(model, inputs(8), dynamic_shapes=shapes), copies_inputs=False)
            for export in (torch.export.export, mortar.executorch.export)[: 1 + needs_export]
        ]
        for tokens in TOKENS:
            yield Cell(name, precision, tokens, inputs(tokens), made[0], made[-1])


def model_cells(layers: int) -> Iterator[Cell]:
    for tokens, precision in itertools.product(reversed(TOKENS), programs.PRECISIONS):
        pair = (programs.smollm2(precision, ours, tokens, layers) for ours in (False, True))
        ids = torch.randint(1000, (1, tokens))
        yield Cell(f"SmolLM2, {layers} layers", precision, tokens, (ids,), *pair)


def method(program: bytes | Path) -> Any:
    if isinstance(program, Path):
        return runtime._load_program(str(program)).load_method("forward")
    return runtime._load_program_from_buffer(program).load_method("forward")


def timer(loaded: Any, inputs: tuple[Tensor, ...]) -> Timer:
    """Of the execution alone. Handing over a tensor takes Python longer than a row takes Mortar."""

    def once() -> float:
        loaded.set_inputs(inputs)
        return seconds(loaded.execute, 1)

    count = max(1, min(50, int(TURN_SECONDS / min(once(), once()))))
    return lambda: statistics.median(once() for _ in range(count))


def speed_up(cell: Cell, stock: Any, rounds: int) -> float:
    """Prints a row of the table."""
    timers = {}
    for name, loaded in (("stock", stock), ("mortar", method(cell.mortar))):
        before = mortar.executorch.calls()
        timers[name] = timer(loaded, cell.inputs)
        assert (mortar.executorch.calls() != before) == (name == "mortar")
    times = take_turns(timers, rounds)
    ratio, stock_time = Ratio.of(times["stock"], times["mortar"]), statistics.median(times["stock"])
    print(f"| {cell.name} | {cell.precision} | {cell.tokens} | {stock_time * 1e6:,.1f} | {ratio} |")
    return ratio.middle


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=runtime._threadpool_get_thread_count())
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--layers", type=int, default=programs.LAYERS, help="of the model")
    options = parser.parse_args()
    runtime._unsafe_reset_threadpool(options.threads)
    torch.set_num_threads(1)
    gc.freeze()  # lowering makes much garbage, and each collection would walk all the imports

    cells = list(operator_cells())
    stock = [method(cell.stock) for cell in cells]  # each keeps the kernels that there are now
    mortar.executorch.load()

    print(f"{options.threads} threads\n| | Precision | Tokens | Stock, µs | Speed-up |")
    groups = defaultdict(list)
    for cell, loaded in zip(cells, stock, strict=True):
        ratio = speed_up(cell, loaded, options.rounds)
        for group in (cell.precision, f"{cell.tokens} tokens", "all"):
            groups[group].append(ratio)
    for group, ratios in groups.items():
        print(f"Operators, {group}: {statistics.geometric_mean(ratios):.2f} times as fast")
    for cell in model_cells(options.layers):  # the stock model has nothing that Mortar takes
        speed_up(cell, method(cell.stock), options.rounds)


if __name__ == "__main__":
    main()

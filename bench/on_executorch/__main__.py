"""Times Mortar's operators, and SmolLM2-135M, beside stock ExecuTorch with XNNPACK."""

import argparse
import gc
import statistics
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import mortar.executorch
import torch
from executorch.extension.pybindings import portable_lib as runtime
from torch import Tensor

from harness.timing import Ratio, race

from . import programs
from .operators import operators

TOKENS = (1, programs.MAX_TOKENS)
MODEL = "SmolLM2"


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


def model_cells(precision: str, layers: int) -> Iterator[Cell]:
    for tokens in TOKENS:
        pair = (programs.smollm2(precision, ours, tokens, layers) for ours in (False, True))
        yield Cell(MODEL, precision, tokens, (torch.randint(1000, (1, tokens)),), *pair)


def method(program: bytes | Path) -> Any:
    if isinstance(program, Path):
        return runtime._load_program(str(program)).load_method("forward")
    return runtime._load_program_from_buffer(program).load_method("forward")


def call(loaded: Any, inputs: tuple[Tensor, ...]) -> None:
    loaded.set_inputs(inputs)
    loaded.execute()


def speed_up(cell: Cell, stock: Any, rounds: int) -> float:
    """Prints a row of the table."""
    calls = {
        "stock": partial(call, stock, cell.inputs),
        "mortar": partial(call, method(cell.mortar), cell.inputs),
    }
    for name, each in calls.items():
        before = mortar.executorch.calls()
        each()
        assert (mortar.executorch.calls() != before) == (name == "mortar")
    times = race(calls, rounds)
    ratio, stock_time = Ratio.of(times["stock"], times["mortar"]), statistics.median(times["stock"])
    print(f"| {cell.name} | {cell.precision} | {cell.tokens} | {stock_time * 1e6:,.0f} | {ratio} |")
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
    for precision in programs.PRECISIONS:
        cells += model_cells(precision, options.layers)
    # A method keeps the kernels that there were when it was loaded.
    stock = [method(cell.stock) for cell in cells]
    mortar.executorch.load()

    print(f"{options.threads} threads, and {options.layers} layers")
    print("| | Precision | Tokens | Stock, µs | Speed-up |")
    groups = defaultdict(list)
    for cell, loaded in zip(cells, stock, strict=True):
        ratio = speed_up(cell, loaded, options.rounds)
        for group in (cell.precision, f"{cell.tokens} tokens", "all") if cell.name != MODEL else ():
            groups[group].append(ratio)
    for group, ratios in groups.items():
        print(f"Operators, {group}: {statistics.geometric_mean(ratios):.2f} times as fast")


if __name__ == "__main__":
    main()

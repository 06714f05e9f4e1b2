"""Times Mortar's operators, and SmolLM2-135M, beside stock ExecuTorch with XNNPACK."""

import argparse
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import mortar.executorch
import torch
from executorch.extension.pybindings import portable_lib as runtime
from torch import Tensor

from harness.timing import Ratio, race

from . import programs
from .operators import Operator, operators

TOKENS = (1, programs.MAX_TOKENS)


class Pair(NamedTuple):
    name: str
    precision: str
    inputs: Callable[[int], tuple[Tensor, ...]]
    stock: bytes | Path
    mortar: bytes | Path


def operator_pair(operator: Operator) -> Pair:
    inputs = operator.inputs(8)
    tokens = torch.export.Dim("tokens", max=programs.MAX_TOKENS)
    shapes = tuple({x.dim() - 2: tokens} for x in inputs)

    def program(export: programs.Export) -> bytes:
        return programs.lowered(
            export(operator.model, inputs, dynamic_shapes=shapes), copies_inputs=False
        )

    stock = program(torch.export.export)
    ours = program(mortar.executorch.export) if operator.exported else stock
    return Pair(operator.name, operator.precision, operator.inputs, stock, ours)


def model_pair(precision: str) -> Pair:
    def ids(tokens: int) -> tuple[Tensor, ...]:
        return (torch.randint(1000, 9000, (1, tokens)),)

    return Pair(
        "SmolLM2-135M",
        precision,
        ids,
        *(programs.smollm2(precision, ours) for ours in (False, True)),
    )


def method(program: bytes | Path) -> Any:
    if isinstance(program, Path):
        return runtime._load_program(str(program)).load_method("forward")
    return runtime._load_program_from_buffer(program).load_method("forward")


def call(loaded: Any, inputs: tuple[Tensor, ...]) -> None:
    loaded.set_inputs(inputs)
    loaded.execute()


def speed_ups(pair: Pair, stock: Any, rounds: int) -> list[float]:
    """Prints a row of the table."""
    methods, cells, middles = {"stock": stock, "mortar": method(pair.mortar)}, [], []
    for tokens in TOKENS:
        inputs, before = pair.inputs(tokens), mortar.executorch.calls()
        call(stock, inputs)
        assert mortar.executorch.calls() == before
        call(methods["mortar"], inputs)
        assert mortar.executorch.calls() != before
        times = race({name: partial(call, each, inputs) for name, each in methods.items()}, rounds)
        ratio = Ratio.of(times["stock"], times["mortar"])
        cells += [f"{statistics.median(times['stock']) * 1e6:,.0f}", str(ratio)]
        middles.append(ratio.middle)
    print(f"| {pair.name} | {pair.precision} | {' | '.join(cells)} |", flush=True)
    return middles


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=runtime._threadpool_get_thread_count())
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument(
        "--models", nargs="*", choices=programs.PRECISIONS, default=programs.PRECISIONS
    )
    options = parser.parse_args()
    runtime._unsafe_reset_threadpool(options.threads)
    torch.set_num_threads(1)

    small = [operator_pair(each) for each in operators()]
    pairs = small + [model_pair(each) for each in options.models]
    # A method keeps the kernels that there were when it was loaded.
    stock = [method(pair.stock) for pair in pairs]
    mortar.executorch.load()

    columns = [f"Stock, {tokens} tokens, µs | Speed-up" for tokens in TOKENS]
    print(f"Threads: {options.threads}\n| | Precision | {' | '.join(columns)} |")
    found = [speed_ups(*each, options.rounds) for each in zip(pairs, stock, strict=True)]
    for wanted in ({"f32"}, {"bf16"}, {"int8"}, set(programs.PRECISIONS)):
        ratios = [
            r
            for pair, row in zip(small, found, strict=False)
            if pair.precision in wanted
            for r in row
        ]
        mean = statistics.geometric_mean(ratios)
        print(f"Operators in {', '.join(sorted(wanted))}: {mean:.2f} times as fast")


if __name__ == "__main__":
    main()

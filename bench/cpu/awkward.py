"""The second grid: values, layouts and widths that are off the usual path, on one thread.

Awkward values are timed against ordinary ones, and all else against eager PyTorch.
"""

import math
import statistics
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

import mortar
from harness.formulas import as_int8, normed
from harness.timing import Call, Ratio, race

from . import on_mortar
from .work import FORMULAS, Head, Work

TOKENS, WIDTH = 512, 896
WIDTHS, GROUP_SIZES = (1, 2, 3, 4, 8, 16, 24, 40), (8, 16)
HEADS = (Head(2, 2), Head(8, 8), Head(16, 16), Head(80, 20), Head(72, 72))
WEIGHTS = {"rms_norm": [1], "layer_norm": [1, 2], "add_rms_norm:int8": [2], "qk_norm_rope": [2, 3]}

VALUES: dict[str, Callable[[Tensor], object]] = {
    "constant": lambda x: x.fill_(1),
    "zero": lambda x: x.zero_(),
    "faint": lambda x: x.mul_(5e-7),
    "subnormal": lambda x: x.copy_(x.double() * torch.finfo(x.dtype).smallest_normal / 16),
    "NaN": lambda x: x[..., 3].fill_(math.nan),
    "infinite": lambda x: x[..., 3].fill_(math.inf),
}


class Case(NamedTuple):
    operation: str
    dtype: str
    kind: str
    microseconds: float
    ratio: Ratio  # Mortar's time over the yardstick's

    def __str__(self) -> str:
        work = f"{self.operation:18} {self.dtype:4} {self.kind:22} {self.microseconds:9.1f}"
        return f"{work} {self.ratio} of {'ordinary' if self.kind in VALUES else 'eager'}"


def transposed(x: Tensor) -> Tensor:
    """The tokens of a column are adjacent."""
    tokens = 1 if x.dim() == 4 else 0
    return x.movedim(tokens, -1).contiguous().movedim(-1, tokens)


def layouts(operation: str, dtype: str) -> Iterator[tuple[str, Work]]:
    def new(width: int = WIDTH, head: Head | None = None) -> Work:
        return Work(operation, dtype, TOKENS * max(128 // width, 1), width, head)

    for width in (WIDTH, 4096):
        work = new(width)
        work.inputs[0] = transposed(work.inputs[0])
        yield f"transposed x of {width}", work
    work = new()
    work.outputs[0] = transposed(work.outputs[0])
    yield "transposed out", work
    work = new()
    work.inputs[0] = work.inputs[0].repeat_interleave(2, -1)[..., ::2]
    yield "every other column", work

    if operation in WEIGHTS:
        work = new()
        for i in WEIGHTS[operation]:
            work.inputs[i] = work.inputs[i][:1].expand_as(work.inputs[i])
        yield "scalar weight", work
    if operation in ("rms_norm", "layer_norm"):
        work, shape = new(), (14, WIDTH // 14)
        x, *vectors = work.inputs
        work.inputs = [x.unflatten(1, shape), *(v[:14, None].expand(shape) for v in vectors)]
        work.outputs = [work.outputs[0].unflatten(1, shape)]
        yield "weight per channel", work

    if "rope" in operation:
        for head in HEADS:
            yield f"{head.rotated} of {head.width} columns", new(8 * head.width, head)
    else:
        yield from ((f"width {width}", new(width)) for width in WIDTHS)
    for size in GROUP_SIZES if operation in ("quantize", "add_rms_norm:int8") else ():
        work = new()
        work.group_size, work.outputs[1] = size, torch.zeros(TOKENS, WIDTH // size)
        yield f"groups of {size}", work


def formula_of(work: Work) -> Callable[..., tuple[Tensor, ...]]:
    def in_groups(x: Tensor) -> tuple[Tensor, Tensor]:
        codes, scales = as_int8(x.unflatten(-1, (-1, work.group_size)))
        return codes.flatten(-2), scales.squeeze(-1)

    if work.group_size is None:
        return FORMULAS[work.operation]
    if work.operation == "quantize":
        return in_groups
    return lambda x, residual, weight: (*in_groups(normed(total := x + residual, weight)), total)


def checked_calls(work: Work) -> tuple[Call, Call]:
    """Mortar's, and eager PyTorch's, which copies to an output that has a layout of its own."""
    formula, own, out = formula_of(work), on_mortar.contestant(work), work.outputs[0]
    wide = [each.double() if each.is_floating_point() else each for each in work.inputs]
    for got, want in zip(own.results(), formula(*wide), strict=True):
        bound = 0.03 * float(want.abs().max()) + 1e-9
        torch.testing.assert_close(got.double(), want.double(), rtol=0, atol=bound)
    if out.is_contiguous():
        return own.call, lambda: formula(*work.inputs)
    return own.call, lambda: out.copy_(formula(*work.inputs)[0])


def measure(operation: str, dtype: str, rounds: int) -> Iterator[Case]:
    def case(kind: str, own: Call, yardstick: Call) -> Case:
        times = race({"mortar": own, "yardstick": yardstick}, rounds)
        microseconds = statistics.median(times["mortar"]) * 1e6
        return Case(operation, dtype, kind, microseconds, Ratio.of(*times.values()))

    mortar.set_num_threads(1)
    torch.set_num_threads(1)
    ordinary = on_mortar.contestant(Work(operation, dtype, TOKENS, WIDTH)).call
    for kind, change in VALUES.items():
        work = Work(operation, dtype, TOKENS, WIDTH)
        for rows in work.inputs[: 2 if operation in ("add_rms_norm:int8", "qk_norm_rope") else 1]:
            change(rows)
        yield case(kind, on_mortar.contestant(work).call, ordinary)
    for kind, work in layouts(operation, dtype):
        yield case(kind, *checked_calls(work))

"""Programs, and what runs on Mortar when they execute."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import mortar.executorch
import torch
from executorch.exir import to_edge
from runtime import execute
from torch import Tensor, nn

from project import ROOT

NATIVE = ROOT / "build" / "executorch" / "native"


class Function(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(*inputs)


def program_of(
    function: Callable[..., Any], *inputs: Tensor, export: Any = torch.export.export, rows: int = 0
) -> bytes:
    """With no delegate. Given `rows`, each input's first axis is dynamic, up to that size."""
    axis = {0: torch.export.Dim("rows", max=rows)} if rows else None
    exported = export(Function(function), inputs, dynamic_shapes=((axis,) * len(inputs),))
    return bytes(to_edge(exported).to_executorch().buffer)


def short(name: str) -> str:
    return re.sub(r".*::|\.out", "", name)


@contextmanager
def counting() -> Iterator[Counter[str]]:
    """Afterwards it holds the calls that ran on Mortar."""
    before, counted = Counter(mortar.executorch.calls()), Counter[str]()
    yield counted
    counted.update({short(k): n for k, n in (Counter(mortar.executorch.calls()) - before).items()})


def run(program: bytes, *inputs: Tensor, **expected_calls: int) -> list[Tensor]:
    with counting() as calls:
        (outputs,) = execute(program, [list(inputs)])
    assert calls == Counter(expected_calls)
    return outputs


def assert_same_bytes(got: Any, want: Any) -> None:
    for a, b in zip(got, want, strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        assert torch.equal(a.contiguous().view(torch.uint8), b.contiguous().view(torch.uint8))


def assert_rounded(got: Tensor, exact: Tensor, roundings: int = 1) -> None:
    """Within 4 ulp of f32, or that many roundings to 16 bits, of the largest float64 value."""
    share = 4 * 2**-23 + roundings * torch.finfo(got.dtype).eps / 2
    assert got.shape == exact.shape
    assert (got.double() - exact).abs().max() <= share * exact.abs().max()

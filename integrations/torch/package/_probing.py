"""Whether two functions compute the same thing, judged by trying them.

transformers has many classes and functions of one name that differ in a rounding or a pairing, so a
name proves nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

DEVICES = ("cpu", "cuda", "meta")
"""Where a module may be. Its trials run on the CPU in any case."""


class Unmatched(Exception):
    """Its message is the reason that something is left as it is."""


def draw(
    shape: Sequence[int], dtype: torch.dtype, deviation: float = 1.0, mean: float = 0.0
) -> Tensor:
    values = torch.randn(tuple(shape), dtype=torch.float32, device="cpu") * deviation + mean
    return values.to(dtype).requires_grad_()


def _close(got: Tensor, want: Tensor, all_f32: bool) -> bool:
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return False
    error, largest = (got.float() - want.float()).abs(), want.abs().max().float()
    agrees = error <= 1e-5 * largest
    # Another order of rounding to 16 bits changes about a quarter of the outputs, and another
    # order of summing almost none.
    return bool(
        agrees.all() if all_f32 else agrees.float().mean() >= 0.98 and error.max() <= largest / 32
    )


class Trial:
    """What the stock code gives for some tensors. In f32 that includes their gradients."""

    def __init__(self, stock: Callable[[], Any], tensors: Sequence[Tensor]) -> None:
        self._tensors = tensors if all(each.dtype == torch.float32 for each in tensors) else []
        self._dys: list[Tensor] = []
        self._want = self._results(stock)

    def _results(self, function: Callable[[], Any]) -> list[Tensor]:
        result = function()
        ys = list(result) if isinstance(result, tuple) else [result]
        if not self._tensors:
            return ys
        self._dys = self._dys or [torch.randn_like(y) for y in ys]
        return ys + list(torch.autograd.grad(ys, self._tensors, self._dys))

    def passes(self, candidate: Callable[[], Any]) -> bool:
        try:
            got = self._results(candidate)
        except (RuntimeError, ValueError):  # its shapes do not fit
            return False
        pairs = zip(got, self._want, strict=False)
        return len(got) == len(self._want) and all(
            _close(*pair, bool(self._tensors)) for pair in pairs
        )


def attempt(stock: Callable[[], Any], tensors: Sequence[Tensor]) -> Trial | None:
    """None where the stock code can't take these tensors, so that no model passes it their like."""
    try:
        return Trial(stock, tensors)
    except Exception:
        return None

"""What the operators' formulas share.

A formula is an operator in plain PyTorch, for what has no kernel: `torch.func`, forward mode,
second derivatives and ONNX. It takes the options, and the inputs by name, and gives the outputs by
name. docs/numerics.md has the mathematics.
"""

from __future__ import annotations

import sys

import torch
from torch import Tensor

from mortar._errors import error

from ._options import (
    Options,
)

Results = dict[str, Tensor]


def exports_onnx() -> bool:
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


def wide(tensor: Tensor) -> Tensor:
    """f64 holds the square of every f32, but few ONNX runtimes compute in it."""
    return tensor.float() if exports_onnx() else tensor.double()


def rounded(tensor: Tensor, dtype: torch.dtype | None) -> Tensor:
    return tensor if dtype is None else tensor.to(dtype).to(tensor.dtype)


def refuse_split(o: Options, stats: Tensor | None, is_split: bool = False) -> None:
    if is_split or stats is not None:
        expected = "a split row must be used without a transform, and have one derivative"
        raise error("unsupported", f"{o.operation}: {expected}, as the rest needs the other ranks")

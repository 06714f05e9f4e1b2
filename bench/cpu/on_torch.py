"""Eager PyTorch, torch.compile and torchao. They make their own outputs, in reused memory."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch._functorch import config
from torchao.quantization import quant_primitives as ao

from harness.formulas import normed

from .work import FORMULAS, Contestant, Work


def torchao_int8(x: Tensor) -> tuple[Tensor, Tensor]:
    row, kind = (1, x.shape[-1]), ao.MappingType.SYMMETRIC
    scale, zero = ao.choose_qparams_affine(x, kind, row, torch.int8, -127, 127, None, torch.float32)
    return ao.quantize_affine(x, row, scale, zero, torch.int8, -127, 127), scale.view(-1, 1)


TORCHAO: dict[str, Callable[..., Any]] = {
    "quantize": torchao_int8,
    "add_rms_norm:int8": lambda x, r, w: (*torchao_int8(normed(total := x + r, w)), total),
}


def contestants(work: Work, threads: int) -> Iterator[tuple[str, Contestant]]:
    """Each cell is compiled for its own shape and threads."""
    torch.set_num_threads(threads)
    torch.compiler.reset()
    config.donated_buffer = False  # a backward pass is run many times
    formula = FORMULAS[work.operation]
    functions = {"eager": formula, "compile": torch.compile(formula, dynamic=False, fullgraph=True)}
    if work.operation in TORCHAO:
        functions["torchao"] = TORCHAO[work.operation]
    for name, function in functions.items():
        yield name, work.caller(function)

"""The block-scaled formats against torchao, eager and compiled."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import to_mx
from torchao.prototype.mx_formats.nvfp4_tensor import nvfp4_quantize

import mortar
from mortar import Quant

from .grid import Cell, timed
from .on_mortar import as_numpy
from .work import SHAPES, Grid, Work

OUTER_SCALE = torch.tensor(0.002)
RCEIL = ScaleCalculationMode.RCEIL


class Format(NamedTuple):
    quant: Quant | str
    torchao: Callable[[Tensor], Any]  # gives the scales and the codes


def nvfp4_by_row(x: Tensor) -> Any:
    return nvfp4_quantize(x, 16, x.abs().amax(-1).float()[:, None, None] / 2688)


FORMATS = {
    "mxfp8": Format("mxfp8", lambda x: to_mx(x, torch.float8_e4m3fn, 32)),
    "mxfp8:swizzled": Format(
        Quant("fp8_e4m3", scheme="mx_rceil", scale_layout="swizzled"),
        lambda x: to_mx(x, torch.float8_e4m3fn, 32, RCEIL, True),
    ),
    "mxfp8:128": Format(
        Quant("fp8_e4m3", scheme="mx_rceil", group_size=128),
        lambda x: to_mx(x, torch.float8_e4m3fn, 128, RCEIL),
    ),
    "mxfp4": Format("mxfp4", lambda x: to_mx(x, torch.float4_e2m1fn_x2, 32)),
    "nvfp4": Format(
        Quant("fp4_e2m1", scheme="nvfp4", outer_scale=float(OUTER_SCALE)),
        lambda x: nvfp4_quantize(x, 16, OUTER_SCALE),
    ),
    "nvfp4:by_row": Format("nvfp4", nvfp4_by_row),
}
GRID = Grid([*FORMATS], ["f32", "bf16"], SHAPES[:4])


def check(name: str, own: mortar.Quantized, results: tuple[Tensor, Tensor]) -> None:
    """Nearly all bytes, since a compiler may round a quotient otherwise."""
    for got, want in zip(results, (own.scale, own.values), strict=True):
        same = got.contiguous().view(torch.uint8).numpy().ravel() == want.view(np.uint8).ravel()
        if same.mean() < 0.99:
            raise AssertionError(f"{name} has only {same.mean():.1%} of Mortar's bytes")


def measure(name: str, dtype: str, shape: tuple[int, int], threads: int, rounds: int) -> Cell:
    mortar.set_num_threads(threads)
    torch.set_num_threads(threads)
    torch.compiler.reset()
    (quant, eager), (x,) = FORMATS[name], Work("quantize", dtype, *shape).inputs
    rows = as_numpy(x)
    out = mortar.quantize(rows, quant)
    peers = {"torchao": eager, "compile": torch.compile(eager, dynamic=False, fullgraph=True)}
    calls = {peer: partial(function, x) for peer, function in peers.items()}
    for peer, call in calls.items():
        check(peer, out, call())
    own = {"mortar": lambda: mortar.quantize(rows, quant, out=out)}
    bytes_moved = rows.nbytes + out.values.nbytes + out.scale.nbytes
    return timed((name, dtype, *shape), {**own, **calls}, bytes_moved, threads, rounds)

"""Mortar's Python API, on NumPy views of the work's tensors. Backward passes use mortar.torch."""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import mortar.torch as mt
import torch
from torch import Tensor

import mortar
from harness.formulas import EPS

from .work import BASE, Contestant, Formula, Work

DIFFERENTIABLE: dict[str, Formula] = {
    "activate": lambda x, up: (mt.activate(x, up),),
    "rms_norm:gate": lambda x, gate, weight: (mt.rms_norm(x, weight, EPS, gate=gate),),
    "softmax": lambda x: (mt.softmax(x),),
    "cross_entropy": lambda x, targets: (mt.cross_entropy(x, targets, reduction="none")[:, None],),
}


def as_numpy(tensor: Tensor) -> Any:
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.numpy()


def contestant(work: Work) -> Contestant:
    if work.dy is not None:
        return work.caller(DIFFERENTIABLE[work.operation])
    x, a, b, c, d, *_ = [*map(as_numpy, work.inputs), None, None, None, None]
    y, second, total, *_ = [*map(as_numpy, work.outputs), None, None]
    span, axis = work.rotated, -a.ndim if a is not None else -1
    rope = mortar.Rope(work.head, base=BASE, rotary_dim=span)
    codes = mortar.Quantized(y, second)
    quant = mortar.Quant("int8", group_size=work.group_size) if work.group_size else "int8"
    even, odd, losses = x[..., 0::2], x[..., 1::2], y[..., 0]
    calls: dict[str, Callable[[], Any]] = {
        "rms_norm": lambda: mortar.rms_norm(x, a, EPS, axis=axis, out=y),
        "layer_norm": lambda: mortar.layer_norm(x, a, b, EPS, axis=axis, out=y),
        "l2_norm": lambda: mortar.l2_norm(x, EPS, eps_mode="floor", out=y),
        "apply_rope": lambda: mortar.apply_rope(x, a, b, table="pair", rotary_dim=span, out=y),
        "rope": lambda: rope(x, a, out=y),
        "quantize": lambda: mortar.quantize(x, quant, out=codes),
        "add_rms_norm:int8": lambda: mortar.add_rms_norm(
            x, a, b, EPS, quant=quant, out=codes, residual_out=total
        ),
        "qk_norm_rope": lambda: mortar.qk_norm_rope(
            x, a, rope, d, q_weight=b, k_weight=c, eps=EPS, out=(y, second)
        ),
        "activate": lambda: mortar.activate(x, a, out=y),
        "activate:gelu_tanh": lambda: mortar.activate(x, a, kind="gelu_tanh", out=y),
        "activate:gpt_oss": lambda: mortar.activate(
            even, odd, alpha=1.702, x_limit=7, up_limit=7, up_offset=1, out=y
        ),
        "activate:int8": lambda: mortar.activate(x, a, quant=quant, out=codes),
        "rms_norm:gate": lambda: mortar.rms_norm(x, b, EPS, gate=a, out=y),
        "add_layer_norm:x_scale": lambda: mortar.add_layer_norm(
            x, a, c, d, EPS, x_scale=b, out=y, residual_out=second
        ),
        "softmax": lambda: mortar.softmax(x, out=y),
        "cross_entropy": lambda: mortar.cross_entropy(x, a, out=losses),
    }
    return work.writer(calls[work.operation])

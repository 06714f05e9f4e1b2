"""Mortar's operations in plain PyTorch: what the peers run, and in float64 the check of all."""

import torch
from torch import Tensor
from torch.nn import functional

EPS = 1e-6


def rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """The tables have an entry per pair, which is the least that anyone must read."""
    width = 2 * cos.shape[-1]
    first, second = x[..., :width].chunk(2, -1)
    rest = [x[..., width:]] if x.shape[-1] > width else []
    return torch.cat((first * cos - second * sin, second * cos + first * sin, *rest), -1)


def normed(x: Tensor, weight: Tensor) -> Tensor:
    return functional.rms_norm(x, weight.shape, weight, EPS)


def gpt_oss(projection: Tensor) -> Tensor:
    x, up = projection[..., 0::2].clamp(max=7), projection[..., 1::2].clamp(-7, 7)
    return x * torch.sigmoid(1.702 * x) * (up + 1)


def as_int8(x: Tensor) -> tuple[Tensor, Tensor]:
    scale = x.abs().amax(-1, keepdim=True).float() / 127
    return (x * (1 / scale)).round().to(torch.int8), scale


def as_fp8(x: Tensor, group: int) -> tuple[Tensor, Tensor]:
    groups = x.unflatten(-1, (-1, group)).float()
    scale = groups.abs().amax(-1, keepdim=True) / 448
    return (groups * (1 / scale)).flatten(-2).to(torch.float8_e4m3fn), scale.squeeze(-1)

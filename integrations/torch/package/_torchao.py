from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mortar import Quant
from mortar._errors import error
from mortar._formats import Scheme

from ._quantize import choose_qparams

_NAME = "choose_qparams_affine"
_SCHEMES: dict[str, Scheme] = {
    "ASYMMETRIC": "asymmetric",
    "SYMMETRIC": "torchao_symmetric",
    "SYMMETRIC_NO_CLIPPING_ERR": "torchao_no_clipping",
}
_RANGES = {
    **{getattr(torch, f"uint{bits}"): (0, 2**bits - 1) for bits in range(1, 9)},
    **{
        getattr(torch, f"int{bits}"): (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
        for bits in (*range(1, 9), 16, 32)
    },
}


def _bounds(
    dtype: torch.dtype, quant_min: float | None, quant_max: float | None
) -> tuple[int, int]:
    if dtype not in _RANGES:
        expected = "target_dtype must be an integer type"
        raise error("unsupported_dtype", f"{_NAME}: {expected}, got {dtype}")
    least, most = _RANGES[dtype]
    low = least if quant_min is None else quant_min
    high = most if quant_max is None else quant_max
    if low < least or high > most or low != int(low) or high != int(high):
        expected = f"quant_min and quant_max must be whole numbers from {least} to {most}"
        raise error("out_of_range", f"{_NAME}: {expected} for {dtype}, got {low} and {high}")
    if low < -128 or high > (127 if low < 0 else 255):
        expected = "quant_min and quant_max must fit in int8 or uint8"
        raise error("unsupported", f"{_NAME}: {expected}, got {low} and {high}")
    return int(low), int(high)


def _first_blocked_axis(shape: Sequence[int], block: Sequence[int]) -> int:
    got = f"got {tuple(block)} for shape {tuple(shape)}"
    pairs = zip(shape, block, strict=False)
    if len(block) != len(shape) or any(b < 1 or n % b != 0 for n, b in pairs):
        raise error("invalid_shape", f"{_NAME}: block_size must divide the input's shape, {got}")
    axis = 0
    while axis < len(block) - 1 and block[axis] == 1:
        axis += 1
    if tuple(block[axis + 1 :]) != tuple(shape[axis + 1 :]):
        expected = "block_size must be a run of elements: ones, then any size, then whole axes"
        raise error("unsupported", f"{_NAME}: {expected}, {got}")
    return axis


def choose_qparams_affine(
    input: Tensor,
    mapping_type: Any,
    block_size: Sequence[int],
    target_dtype: torch.dtype,
    quant_min: float | None = None,
    quant_max: float | None = None,
    eps: float | None = None,
    scale_dtype: torch.dtype | None = None,
    zero_point_dtype: torch.dtype | None = torch.int32,
    keepdim: bool = False,
) -> tuple[Tensor, Tensor]:
    """As torchao's. `mapping_type` is its `MappingType`, or the name of one.

    The arithmetic is f32 for any input, where torchao's is in the input's dtype.
    """
    mapping = mapping_type if isinstance(mapping_type, str) else getattr(mapping_type, "name", "")
    if mapping not in _SCHEMES:
        expected = f"mapping_type must be one of {', '.join(_SCHEMES)}"
        raise error("invalid_argument", f"{_NAME}: {expected}, got {mapping_type!r}")
    low, high = _bounds(target_dtype, quant_min, quant_max)
    axis = _first_blocked_axis(input.shape, block_size)
    rows, size = input.detach().flatten(axis), math.prod(block_size)
    if eps is None and input.is_floating_point():
        eps = torch.finfo(input.dtype).smallest_normal
    quant = Quant(
        "int8" if low < 0 else "uint8",
        scheme=_SCHEMES[mapping],
        quant_min=low,
        quant_max=high,
        group_size=None if size == rows.shape[-1] else size,
        eps=eps,
    )
    scale, zero_point = choose_qparams(rows, quant)

    pairs = zip(input.shape, block_size, strict=True)
    shape = [n // b for n, b in pairs if keepdim or b == 1 or b != n]
    if zero_point_dtype is None:
        zero_point_dtype = torch.int32 if mapping == "ASYMMETRIC" else input.dtype
    scale, zero_point = scale.to(scale_dtype or input.dtype), zero_point.to(zero_point_dtype)
    return scale.reshape(shape), zero_point.reshape(shape)

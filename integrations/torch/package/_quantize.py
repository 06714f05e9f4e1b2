from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from mortar import Quant, Quantized
from mortar._arrays import DTypeLike
from mortar._errors import error
from mortar._quantize import check_quantized

from ._arguments import (
    DTYPE_CODES,
    DTYPES,
    as_tensor,
    code_of,
    float_code,
    float_output,
    pair,
    size_or_default,
)
from ._operators import call, is_sharded, needs_gradient, ops, overwrite

NO_QUANTIZER = (0, 0, None, None, 0, None, 0, None, None, None, None, None, None)

# Made beforehand, since a compiler can't trace the making of one.
_PLAIN = {name: Quant(name) for name in ("int8", "uint8", "fp8_e4m3", "fp8_e5m2")}


def as_quant(quant: Quant | str) -> Quant:
    return quant if isinstance(quant, Quant) else _PLAIN.get(quant) or Quant(quant)


def _new_parameters(x: Tensor, quant: Quant) -> tuple[Tensor, Tensor]:
    # A shape or a group size that makes no sense is left for the call to refuse.
    size = quant.group_size or 0
    groups = (*x.shape[:-1], x.shape[-1] // size if x.dim() > 0 and size > 0 else 1)
    scale = x.new_empty(groups, dtype=torch.float32)
    return scale, x.new_empty(groups, dtype=DTYPES[quant.zero_point_dtype])


def quantized_output(operation: str, x: Tensor, quant: Quant, out: Quantized | None) -> Quantized:
    if out is None:
        scale, zero_point = _new_parameters(x, quant)
        sums = torch.empty_like(scale, dtype=torch.int32) if quant.code_sums else None
        values = x.new_empty(x.shape, dtype=DTYPES[quant.dtype])
        return Quantized(values, scale, zero_point, quant.group_size, sums)
    check_quantized(operation, quant, out)
    overwrite(operation, False, out.values, out.scale, out.zero_point, out.code_sums)
    return out


def quantizer(
    operation: str, x: Tensor, quant: Quant, out_dtype: DTypeLike | None, out: Quantized
) -> tuple[Any, ...]:
    """The last arguments of a quantising operator."""
    return (
        DTYPE_CODES[quant.dtype],
        code_of(operation, "scheme", quant.scheme),
        quant.quant_min,
        quant.quant_max,
        size_or_default(operation, "group_size", quant.group_size),
        quant.eps,
        float_code(operation, out_dtype),
        as_tensor(quant.scale, torch.float32, x),
        as_tensor(quant.zero_point, torch.float32, x),
        *(out.values, out.scale, out.zero_point, out.code_sums),
    )


def choose_qparams(
    x: Tensor,
    quant: Quant | str = "int8",
    *,
    stats: Tensor | None = None,
    out: tuple[Tensor, Tensor] | None = None,
    out_dtype: DTypeLike | None = None,
) -> tuple[Tensor, Tensor]:
    """As `mortar.choose_qparams`. The results have no gradient."""
    operation, quant = "choose_qparams", as_quant(quant)
    scale, zero_point = pair(operation, out, "scale, zero_point")
    if is_sharded(operation, x, stats, scale, zero_point):
        from . import _sharded

        chosen: Any = _sharded.quantize(operation, x, quant, None, stats, out, out_dtype)
        return chosen.scale, chosen.zero_point
    overwrite(operation, False, scale, zero_point)
    if out is None:
        scale, zero_point = _new_parameters(x, quant)
    last = quantizer(operation, x, quant, out_dtype, Quantized(None, scale, zero_point))
    call(ops.quantize_into.default, x, None, stats, *last)
    return (scale, zero_point) if out is None else out


def quantize(
    x: Tensor,
    quant: Quant | str = "int8",
    *,
    smooth: Tensor | None = None,
    stats: Tensor | None = None,
    out: Quantized | None = None,
    out_dtype: DTypeLike | None = None,
) -> Quantized:
    """As `mortar.quantize`. The results have no gradient."""
    operation, quant = "quantize", as_quant(quant)
    if is_sharded(operation, x, smooth, stats):
        from . import _sharded

        return _sharded.quantize(operation, x, quant, smooth, stats, out, out_dtype)
    out = quantized_output(operation, x, quant, out)
    call(
        ops.quantize_into.default, x, smooth, stats, *quantizer(operation, x, quant, out_dtype, out)
    )
    out.group_size = quant.group_size
    return out


def dequantize(
    quantized: Quantized,
    dtype: DTypeLike | None = None,
    *,
    out: Tensor | None = None,
    out_dtype: DTypeLike | None = None,
) -> Tensor:
    """As `mortar.dequantize`. The result has no gradient."""
    operation = "dequantize"
    if not isinstance(quantized, Quantized):
        got = type(quantized).__name__
        raise error("invalid_argument", f"{operation}: quantized must be a Quantized, got {got}")
    if dtype is not None and out_dtype is not None:
        raise error("invalid_argument", f"{operation}: one of dtype and out_dtype must be None")
    wanted = out_dtype if dtype is None else dtype
    values, size = quantized.values, quantized.group_size
    scale = as_tensor(quantized.scale, torch.float32, values)
    zero_point = as_tensor(quantized.zero_point, torch.float32, values)
    if needs_gradient(scale, zero_point):
        expected = "scale and zero_point must be detached, as they get no gradient"
        raise error("invalid_argument", f"{operation}: {expected}, got a tensor that requires one")
    if is_sharded(operation, values, scale, zero_point, out):
        from . import _sharded

        return _sharded.dequantize(Quantized(values, scale, zero_point, size), wanted, out)
    overwrite(operation, False, out)
    code = float_code(operation, "f32" if wanted is None and out is None else wanted)
    y = float_output(operation, values, out, code)
    call(
        ops.dequantize_into.default,
        values,
        scale,
        zero_point,
        size_or_default(operation, "group_size", size),
        y,
    )
    return y

from __future__ import annotations

from typing import Any, Literal, TypeAlias

from mortar import _core
from mortar._arrays import Array, DTypeLike, as_kind_of, describe, empty, float_output
from mortar._devices import context
from mortar._quantize import (
    Quant,
    Quantized,
    as_quant,
    quantized_arrays,
    quantized_result,
    rounding_dtype,
)

NormRounding: TypeAlias = Literal["once", "before_weight"]


def _new_statistic(operation: str, x: Array, axis: int) -> Array:
    shape, _ = describe(operation, "x", x)
    kept = shape[:axis]
    return empty(x, kept + (1,) * (len(shape) - len(kept)), "f32")


def _norm(
    centre: bool,
    x: Array,
    weight: Array | None,
    bias: Array | None,
    eps: float,
    weight_offset: float,
    rounding: NormRounding,
    axis: int,
    return_stats: bool,
    quant: Quant | str | None,
    out: Array | Quantized | None,
    out_dtype: DTypeLike | None,
) -> Any:
    operation = "layer_norm" if centre else "rms_norm"
    mean = _new_statistic(operation, x, axis) if return_stats and centre else None
    inv_std = _new_statistic(operation, x, axis) if return_stats else None
    operands = (context(), centre, x, weight, bias, eps, weight_offset, rounding, axis)
    if quant is None:
        y = float_output(operation, x, out, out_dtype)
        _core.norm(*operands, y, mean, inv_std, None, None)
        if out is None:
            y = as_kind_of(x, y)
    else:
        quant = as_quant(quant)
        arrays = quantized_arrays(operation, x, quant, out)
        rounded_to = rounding_dtype(operation, out_dtype)
        _core.norm(*operands, arrays, mean, inv_std, rounded_to, quant._fields)
        y = quantized_result(x, quant, out, arrays)
    if not return_stats:
        return y
    return y, *(as_kind_of(x, each) for each in (mean, inv_std) if each is not None)


def rms_norm(
    x: Array,
    weight: Array | None = None,
    eps: float = 1e-6,
    *,
    bias: Array | None = None,
    weight_offset: float = 0.0,
    rounding: NormRounding = "once",
    axis: int = -1,
    return_stats: bool = False,
    quant: Quant | str | None = None,
    out: Array | Quantized | None = None,
    out_dtype: DTypeLike | None = None,
) -> Any:
    """`x / sqrt(mean(x**2) + eps) * (weight + weight_offset) + bias`, over the axes from `axis` on.

    `rounding="before_weight"` is Llama's and ONNX's order, and `weight_offset=1` is Gemma's.
    Returns y, or with `return_stats` the pair (y, inv_std). With `quant`, y is a `Quantized`.
    """
    return _norm(
        False,
        x,
        weight,
        bias,
        eps,
        weight_offset,
        rounding,
        axis,
        return_stats,
        quant,
        out,
        out_dtype,
    )


def layer_norm(
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    *,
    weight_offset: float = 0.0,
    rounding: NormRounding = "once",
    axis: int = -1,
    return_stats: bool = False,
    quant: Quant | str | None = None,
    out: Array | Quantized | None = None,
    out_dtype: DTypeLike | None = None,
) -> Any:
    """As `rms_norm`, on rows that are centred first. The statistics are (y, mean, inv_std)."""
    return _norm(
        True,
        x,
        weight,
        bias,
        eps,
        weight_offset,
        rounding,
        axis,
        return_stats,
        quant,
        out,
        out_dtype,
    )


def l2_norm(
    x: Array,
    eps: float = 1e-6,
    *,
    eps_mode: Literal["inside", "floor"] = "inside",
    out: Array | None = None,
    out_dtype: DTypeLike | None = None,
) -> Array:
    """`x / sqrt(sum(x**2) + eps)` over the last axis, or with "floor" `x / max(length, eps)`."""
    y = float_output("l2_norm", x, out, out_dtype)
    _core.l2_norm(context(), x, eps, eps_mode, y)
    return as_kind_of(x, y) if out is None else out

from __future__ import annotations

from functools import partial
from typing import Any, Literal, TypeAlias

from mortar import _core
from mortar._activations import Activation
from mortar._arrays import Array, DTypeLike, as_kind_of, describe, empty, float_output
from mortar._formats import Quant, Quantized, as_quant
from mortar._quantize import quantized_arrays, quantized_result, rounding_dtype

NormRounding: TypeAlias = Literal["once", "before_weight"]

# By whether it adds, and whether it centres.
_NORMS = tuple(
    tuple((name, getattr(_core, name)) for name in names)
    for names in (("rms_norm", "layer_norm"), ("add_rms_norm", "add_layer_norm"))
)


def _new_statistic(operation: str, x: Array, axis: int) -> Array:
    shape, _ = describe(operation, "x", x)
    kept = shape[:axis]
    return empty(x, kept + (1,) * (len(shape) - len(kept)), "f32")


def _norm(
    centre: bool,
    x: Array,
    added: tuple[Array, Array | None, Array | None] | None,
    gated: tuple[Array, Activation, bool] | None,
    weight: Array | None,
    bias: Array | None,
    eps: float,
    weight_offset: float,
    rounding: NormRounding,
    axis: int,
    stats: Array | None,
    return_stats: bool,
    quant: Quant | str | None,
    smooth: Array | None,
    float_out: Array | None,
    out: Array | Quantized | None,
    out_dtype: DTypeLike | None,
) -> Any:
    """`added` and `gated` hold those stages' own arguments. Packing the rest would slow a call."""
    operation, norm = _NORMS[added is not None][centre]
    residual = residual_out = total = mean = inv_std = rounded_to = fields = arrays = None
    x_scale = gate = gate_kind = gate_first = None
    if gated is not None:
        gate, gate_kind, gate_first = gated
    if added is not None:
        residual, residual_out, x_scale = added
        total = float_output(operation, residual, residual_out, None, "residual")
    if return_stats:
        mean = _new_statistic(operation, x, axis) if centre else None
        inv_std = _new_statistic(operation, x, axis)
    y: Any = out
    if quant is not None:
        quant = as_quant(quant)
        y, arrays = None, quantized_arrays(operation, x, quant, out)
        rounded_to, fields = rounding_dtype(operation, out_dtype), quant._fields_for(x)
    elif out is None or out_dtype is not None:
        y = float_output(operation, x, out, out_dtype)
    norm(
        x, residual, weight, bias, eps, weight_offset, rounding, axis, stats, total, mean, inv_std,
        y, rounded_to, fields, arrays, smooth, float_out, x_scale, gate, gate_kind, gate_first,
    )  # fmt: skip
    if quant is not None and arrays is not None:
        y = quantized_result(x, quant, out, arrays)
    elif out is None:
        y = as_kind_of(x, y)
    if added is not None and residual_out is None:
        total = as_kind_of(residual, total)
    if not return_stats:
        return y if added is None else (y, total)
    statistics = map(partial(as_kind_of, x), (mean, inv_std) if centre else (inv_std,))
    return (y, *statistics) if added is None else (y, total, *statistics)


def rms_norm(
    x: Array,
    weight: Array | None = None,
    eps: float = 1e-6,
    *,
    gate: Array | None = None,
    gate_kind: Activation = "silu",
    gate_first: bool = False,
    bias: Array | None = None,
    weight_offset: float = 0.0,
    rounding: NormRounding = "once",
    axis: int = -1,
    stats: Array | None = None,
    return_stats: bool = False,
    quant: Quant | str | None = None,
    smooth: Array | None = None,
    float_out: Array | None = None,
    out: Array | Quantized | None = None,
    out_dtype: DTypeLike | None = None,
) -> Any:
    """`x / sqrt(mean(x**2) + eps) * (weight + weight_offset) + bias`, over the axes from `axis` on.

    `rounding="before_weight"` is Llama's and ONNX's order, and `weight_offset=1` is Gemma's.
    Returns y, or with `return_stats` the pair (y, inv_std). With `quant`, y is a `Quantized`.
    `stats` is the combined statistics of rows that are split between ranks.

    The activation `gate_kind` of `gate` multiplies the result, as in Qwen3.5, or with `gate_first`
    x, as in Mamba2. With `quant`, `float_out` gets the floats, before `smooth`.
    """
    gated = None if gate is None else (gate, gate_kind, bool(gate_first))
    return _norm(
        False, x, None, gated, weight, bias, eps, weight_offset, rounding,
        axis, stats, return_stats, quant, smooth, float_out, out, out_dtype,
    )  # fmt: skip


def layer_norm(
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    *,
    weight_offset: float = 0.0,
    rounding: NormRounding = "once",
    axis: int = -1,
    stats: Array | None = None,
    return_stats: bool = False,
    quant: Quant | str | None = None,
    smooth: Array | None = None,
    float_out: Array | None = None,
    out: Array | Quantized | None = None,
    out_dtype: DTypeLike | None = None,
) -> Any:
    """As `rms_norm`, on rows that are centred first. The statistics are (y, mean, inv_std)."""
    return _norm(
        True, x, None, None, weight, bias, eps, weight_offset, rounding,
        axis, stats, return_stats, quant, smooth, float_out, out, out_dtype,
    )  # fmt: skip


def add_rms_norm(
    x: Array,
    residual: Array,
    weight: Array | None = None,
    eps: float = 1e-6,
    *,
    x_scale: Array | None = None,
    bias: Array | None = None,
    weight_offset: float = 0.0,
    rounding: NormRounding = "once",
    axis: int = -1,
    stats: Array | None = None,
    return_stats: bool = False,
    quant: Quant | str | None = None,
    smooth: Array | None = None,
    float_out: Array | None = None,
    out: Array | Quantized | None = None,
    residual_out: Array | None = None,
    out_dtype: DTypeLike | None = None,
) -> Any:
    """`add` and then `rms_norm`, in one pass. Returns y and the sum, then any statistics.

    The sum has the residual's dtype. `out` and `residual_out` may each be x or the residual.
    """
    return _norm(
        False, x, (residual, residual_out, x_scale), None, weight, bias, eps, weight_offset,
        rounding, axis, stats, return_stats, quant, smooth, float_out, out, out_dtype,
    )  # fmt: skip


def add_layer_norm(
    x: Array,
    residual: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    *,
    x_scale: Array | None = None,
    weight_offset: float = 0.0,
    rounding: NormRounding = "once",
    axis: int = -1,
    stats: Array | None = None,
    return_stats: bool = False,
    quant: Quant | str | None = None,
    smooth: Array | None = None,
    float_out: Array | None = None,
    out: Array | Quantized | None = None,
    residual_out: Array | None = None,
    out_dtype: DTypeLike | None = None,
) -> Any:
    """As `add_rms_norm`, with `layer_norm`."""
    return _norm(
        True, x, (residual, residual_out, x_scale), None, weight, bias, eps, weight_offset,
        rounding, axis, stats, return_stats, quant, smooth, float_out, out, out_dtype,
    )  # fmt: skip


def add(
    x: Array, residual: Array, *, x_scale: Array | None = None, out: Array | None = None
) -> Array:
    """`residual + x_scale * x` in f32, rounded to the residual's dtype. `out` may be either."""
    total = float_output("add", residual, out, None, "residual")
    _core.add(x, residual, x_scale, total)
    return as_kind_of(residual, total) if out is None else out


def l2_norm(
    x: Array,
    eps: float = 1e-6,
    *,
    eps_mode: Literal["inside", "floor"] = "inside",
    stats: Array | None = None,
    out: Array | None = None,
    out_dtype: DTypeLike | None = None,
) -> Array:
    """`x / sqrt(sum(x**2) + eps)` over the last axis, or with "floor" `x / max(length, eps)`."""
    y = float_output("l2_norm", x, out, out_dtype)
    _core.l2_norm(x, eps, eps_mode, stats, y)
    return as_kind_of(x, y) if out is None else out

from __future__ import annotations

from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor
from torch.autograd import forward_ad

from mortar import Quant, Quantized
from mortar._arrays import DTypeLike
from mortar._errors import error
from mortar._norms import NormRounding

from . import _autograd  # noqa: F401 - registers the gradients
from ._arguments import CODES, code_of, float_code, float_output
from ._operators import call, call_twin, is_sharded, needs_gradient, ops, overwrite, translated
from ._quantize import NO_QUANTIZER, as_quant, quantized_output, quantizer

RMS, LAYER, L2 = 0, 1, 2

Options: TypeAlias = tuple[float, int, float, int, int]
"""eps, kind, weight_offset, rounding and axis, as the operators take them."""

_PLAIN_TENSORS = (Tensor, torch.nn.Parameter)
_ROUNDINGS = CODES["rounding"]
plain_rms_norm = ops.rms_norm_no_grad.default


def _new_statistics(x: Tensor, options: Options) -> list[Tensor]:
    kept = x.shape[: options[-1]]
    shape = (*kept, *[1] * (x.dim() - len(kept)))
    return [x.new_empty(shape, dtype=torch.float32) for _ in range(2 if options[1] == LAYER else 1)]


def norm(
    operation: str,
    x: Tensor,
    residual: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    options: Options,
    stats: Tensor | None = None,
    return_stats: bool = False,
    quant: Quant | str | None = None,
    out: Any = None,
    residual_out: Tensor | None = None,
    out_dtype: DTypeLike | None = None,
) -> Any:
    """Every norm. Returns y, the sum if there is a residual, and any statistics."""
    float_out = out if quant is None else None
    if is_sharded(operation, x, residual, weight, bias, stats, float_out, residual_out):
        from . import _sharded

        results = (stats, return_stats, quant, out, residual_out, out_dtype)
        return _sharded.norm(operation, x, residual, weight, bias, options, *results)

    wants_gradient = needs_gradient(x, residual, weight, bias)
    code = float_code(operation, out_dtype)
    if (
        stats is None
        and quant is None
        and out is None
        and residual_out is None
        and not return_stats
    ):
        if residual is None:
            return call_twin(
                wants_gradient, ops.norm, ops.norm_no_grad, x, weight, bias, *options, code
            )
        operands = (x, residual, weight, bias, *options, code)
        return call_twin(wants_gradient, ops.add_norm, ops.add_norm_no_grad, *operands)

    overwrite(operation, wants_gradient, float_out, residual_out)
    if wants_gradient and quant is None and stats is not None:
        expected = "stats must be used under torch.no_grad(), or x be a DTensor"
        raise error(
            "unsupported", f"{operation}: {expected}, as the gradient needs the other ranks"
        )
    total = None if residual is None else float_output(operation, residual, residual_out, 0)
    statistics = _new_statistics(x, options) if return_stats else []
    if quant is None:
        y: Any = float_output(operation, x, out, code)
        last: tuple[Any, ...] = NO_QUANTIZER
    else:
        quant = as_quant(quant)
        y = quantized_output(operation, x, quant, out)
        last = quantizer(operation, x, quant, out_dtype, y)
    outputs = (y if quant is None else None, total, *[None, None, *statistics][-2:])
    call(ops.norm_into.default, x, residual, weight, bias, *options, stats, *outputs, *last)
    if quant is not None:
        y.group_size = quant.group_size

    # The operators with autograd give neither codes nor statistics, so this takes a second pass.
    if wants_gradient and residual is not None:
        total = add(x, residual)
    if wants_gradient and quant is None:
        seen = x if total is None else total
        y = norm(operation, seen, None, weight, bias, options, out_dtype=y.dtype)
    if total is None:
        return (y, *statistics) if return_stats else y
    return y, total, *statistics


def _given(operation: str, residual: Tensor | None) -> Tensor:
    if residual is None:
        raise error("invalid_argument", f"{operation}: residual must be a tensor, got None")
    return residual


def rms_norm(
    x: Tensor,
    weight: Tensor | None = None,
    eps: float = 1e-6,
    *,
    bias: Tensor | None = None,
    weight_offset: float = 0.0,
    rounding: NormRounding = "once",
    axis: int = -1,
    stats: Tensor | None = None,
    return_stats: bool = False,
    quant: Quant | str | None = None,
    out: Tensor | Quantized | None = None,
    out_dtype: DTypeLike | None = None,
) -> Any:
    """As `mortar.rms_norm`."""
    # At one row, each further check or call would add a tenth to the time.
    if (
        type(x) is Tensor
        and type(weight) in _PLAIN_TENSORS
        and (bias is None and stats is None and quant is None and out is None and out_dtype is None)
        and (weight_offset, axis, return_stats) == (0, -1, False)
        and rounding in _ROUNDINGS
        and forward_ad._current_level < 0
        and not ((x.requires_grad or weight.requires_grad) and torch.is_grad_enabled())  # type: ignore[union-attr]
    ):
        try:
            return plain_rms_norm(x, weight, eps, _ROUNDINGS[rounding])
        except RuntimeError as cause:
            raise translated(cause) from None
    options = (eps, RMS, weight_offset, code_of("rms_norm", "rounding", rounding), axis)
    results = (stats, return_stats, quant, out, None, out_dtype)
    return norm("rms_norm", x, None, weight, bias, options, *results)


def layer_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    weight_offset: float = 0.0,
    rounding: NormRounding = "once",
    axis: int = -1,
    stats: Tensor | None = None,
    return_stats: bool = False,
    quant: Quant | str | None = None,
    out: Tensor | Quantized | None = None,
    out_dtype: DTypeLike | None = None,
) -> Any:
    """As `mortar.layer_norm`."""
    options = (eps, LAYER, weight_offset, code_of("layer_norm", "rounding", rounding), axis)
    results = (stats, return_stats, quant, out, None, out_dtype)
    return norm("layer_norm", x, None, weight, bias, options, *results)


def add_rms_norm(
    x: Tensor,
    residual: Tensor,
    weight: Tensor | None = None,
    eps: float = 1e-6,
    *,
    bias: Tensor | None = None,
    weight_offset: float = 0.0,
    rounding: NormRounding = "once",
    axis: int = -1,
    stats: Tensor | None = None,
    return_stats: bool = False,
    quant: Quant | str | None = None,
    out: Tensor | Quantized | None = None,
    residual_out: Tensor | None = None,
    out_dtype: DTypeLike | None = None,
) -> Any:
    """As `mortar.add_rms_norm`."""
    options = (eps, RMS, weight_offset, code_of("add_rms_norm", "rounding", rounding), axis)
    results = (stats, return_stats, quant, out, residual_out, out_dtype)
    return norm(
        "add_rms_norm", x, _given("add_rms_norm", residual), weight, bias, options, *results
    )


def add_layer_norm(
    x: Tensor,
    residual: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    weight_offset: float = 0.0,
    rounding: NormRounding = "once",
    axis: int = -1,
    stats: Tensor | None = None,
    return_stats: bool = False,
    quant: Quant | str | None = None,
    out: Tensor | Quantized | None = None,
    residual_out: Tensor | None = None,
    out_dtype: DTypeLike | None = None,
) -> Any:
    """As `mortar.add_layer_norm`."""
    options = (eps, LAYER, weight_offset, code_of("add_layer_norm", "rounding", rounding), axis)
    results = (stats, return_stats, quant, out, residual_out, out_dtype)
    return norm(
        "add_layer_norm", x, _given("add_layer_norm", residual), weight, bias, options, *results
    )


def l2_norm(
    x: Tensor,
    eps: float = 1e-6,
    *,
    eps_mode: Literal["inside", "floor"] = "inside",
    stats: Tensor | None = None,
    out: Tensor | None = None,
    out_dtype: DTypeLike | None = None,
) -> Any:
    """As `mortar.l2_norm`."""
    options = (eps, L2 + code_of("l2_norm", "eps_mode", eps_mode), 0.0, 0, -1)
    return norm("l2_norm", x, None, None, None, options, stats, out=out, out_dtype=out_dtype)


def add(x: Tensor, residual: Tensor, *, out: Tensor | None = None) -> Any:
    """As `mortar.add`."""
    if is_sharded("add", x, _given("add", residual), out):
        from . import _sharded

        return _sharded.add(x, residual, out)
    wants_gradient = needs_gradient(x, residual)
    if out is None:
        return call_twin(wants_gradient, ops.add, ops.add_no_grad, x, residual)
    overwrite("add", wants_gradient, out)
    call(ops.add_into.default, x, residual, out)
    return out

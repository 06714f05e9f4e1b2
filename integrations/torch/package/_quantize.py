from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mortar import Quant, Quantized
from mortar._arrays import DTypeLike
from mortar._errors import error
from mortar._formats import CODES, NAMED, ScaleLayout, Scheme, scale_dtype
from mortar._quantize import check_quantized, check_rescalable, require_quantized

from ._arguments import as_tensor, check_out_dtype, pair, require_tensor
from ._calls import call, write
from ._operators import DEQUANTIZE, QUANTIZE, RESCALE
from ._options import Output, encode, float_word, integer, real, remembered, size, word

# Made beforehand, since a compiler can't trace the making of one.
_PLAIN = {name: Quant(name) for name in CODES} | NAMED


def as_quant(quant: Quant | str) -> Quant:
    return quant if isinstance(quant, Quant) else _PLAIN.get(quant) or Quant(quant)


def settings_of(operation: str, quant: Quant, out: Any) -> tuple[Any, ...]:
    """All of a call's quantiser that is no tensor. `out` decides which outputs there are."""
    if out is None:
        scales = quant._scale_dtype
        has = scales == "f32", quant.code_sums, scales == "fp8_e4m3"
    else:
        check_quantized(operation, quant, out)
        has = out.zero_point is not None, out.code_sums is not None, out.outer_scale is not None
    return quant._fields[:6], quant.scale_layout, quant.zero_point_dtype, has


def describe_quantizer(
    operation: str, settings: tuple[Any, ...], out_dtype: DTypeLike | None, prefix: str
) -> tuple[dict[str, Any], list[Output]]:
    (dtype, scheme, low, high, group_size, eps), layout, zero_point_dtype, has = settings
    group_size = size(operation, "group_size", group_size)
    values = {
        "out_dtype": float_word(operation, out_dtype),
        "quant": "given",
        "quant.dtype": dtype,
        "quant.scheme": word(operation, "scheme", scheme, Scheme),
        "quant.quant_min": None if low is None else integer(operation, "quant_min", low),
        "quant.quant_max": None if high is None else integer(operation, "quant_max", high),
        "quant.group_size": group_size,
        "quant.eps": None if eps is None else real(operation, "eps", eps),
        "quant.scale_layout": word(operation, "scale_layout", layout, ScaleLayout),
    }
    n, rule = group_size or 0, "groups" if layout == "rows" else layout
    optional = (
        Output(f"{prefix}.zero_point", "groups", 0, zero_point_dtype, n),
        Output(f"{prefix}.code_sums", "groups", 0, "int32", n),
        Output(f"{prefix}.outer_scale", "groups", 0, "f32"),
    )
    return values, [
        Output(f"{prefix}.values", "pairs", 0, "uint8", 2)
        if dtype == "fp4_e2m1"
        else Output(f"{prefix}.values", "dense", 0, dtype),
        Output(f"{prefix}.scale", rule, 0, scale_dtype(scheme), n),
        *(output for output, is_wanted in zip(optional, has, strict=True) if is_wanted),
    ]


def describe_ending(
    operation: str,
    settings: tuple[Any, ...] | None,
    out_dtype: DTypeLike | None,
    rule: str = "like",
) -> tuple[dict[str, Any], list[Output]]:
    """The options and the first outputs of a call that ends in floats, or in a quantiser."""
    if settings is None:
        return {}, [Output("out", rule, 0, float_word(operation, out_dtype))]
    return describe_quantizer(operation, settings, out_dtype, "quantized")


def float_out_of(operation: str, float_out: Any, out_dtype: DTypeLike | None) -> tuple[str, str]:
    """What a call's text gains for this last output, and the call's out_dtype."""
    dtype = require_tensor(operation, "float_out", float_out).dtype
    name = float_word(operation, dtype, "float_out")
    return f" float_out=like,0,{name},0", name if out_dtype is None else out_dtype


def code_outputs(settings: tuple[Any, ...], out: Quantized | None) -> list[Any]:
    return [None] * (2 + sum(map(bool, settings[-1]))) if out is None else tensors_of(out)


def static_parameters(quant: Quant, x: Tensor) -> tuple[Tensor | None, ...]:
    if quant.scale is quant.zero_point is quant.outer_scale is None:
        return None, None, None
    given = quant.scale, quant.zero_point, quant.outer_scale
    return tuple(as_tensor(each, torch.float32, x) for each in given)


def tensors_of(out: Quantized) -> list[Tensor]:
    optional = out.zero_point, out.code_sums, out.outer_scale
    return [out.values, out.scale, *[each for each in optional if each is not None]]


def as_quantized(results: Sequence[Tensor], quant: Quant, out: Any) -> Quantized:
    layout = quant.scale_layout
    if out is not None:
        out.group_size, out.scale_layout = quant.group_size, layout
        return out  # type: ignore[no-any-return]
    if quant._scale_dtype == "f32":
        sums = results[3] if quant.code_sums else None
        return Quantized(results[0], results[1], results[2], quant.group_size, sums, None, layout)
    outer_scale = results[2] if quant._scale_dtype == "fp8_e4m3" else None
    return Quantized(results[0], results[1], None, quant.group_size, None, outer_scale, layout)


@remembered
def _describe(operation: str, settings: tuple[Any, ...], out_dtype: DTypeLike | None) -> str:
    values, outputs = describe_quantizer(operation, settings, out_dtype, "out")
    return encode(operation, values, outputs[1:] if operation == "choose_qparams" else outputs)


def choose_qparams(
    x: Tensor,
    quant: Quant | str = "int8",
    *,
    stats: Tensor | None = None,
    out: tuple[Tensor, Tensor] | None = None,
    out_dtype: DTypeLike | None = None,
) -> tuple[Tensor, Tensor]:
    """The scale and zero point that `quantize` would use, each `x.shape[:-1] + (groups,)`.

    They have no gradient. A block-scaled format has None for the second, and NVFP4 needs its
    `outer_scale` given.
    """
    operation, quant = "choose_qparams", as_quant(quant)
    given = [each for each in pair(operation, out, "scale, zero_point") if each is not None]
    has_zero_point = quant._scale_dtype == "f32" if out is None else len(given) == 2
    settings = (*settings_of(operation, quant, None)[:-1], (has_zero_point, False, False))
    text = _describe(operation, settings, out_dtype)
    inputs = (x, *static_parameters(quant, x), None, stats)
    if out is None:
        results: Any = (*call(QUANTIZE, text, *inputs), None)
        return results[0], results[1]
    if out[0] is None:
        raise error("invalid_argument", f"{operation}: out must have a scale, got None")
    write(QUANTIZE, text, given, *inputs)
    return out


def quantize(
    x: Tensor,
    quant: Quant | str = "int8",
    *,
    smooth: Tensor | None = None,
    stats: Tensor | None = None,
    out: Quantized | None = None,
    out_dtype: DTypeLike | None = None,
) -> Quantized:
    """Quantises each row or group of x, after rounding it to `out_dtype` and applying `smooth`.

    A group that holds a NaN or an infinity gets a NaN scale. `stats` is the combined range of
    rows that are split between ranks. Codes and scales have no gradient.
    """
    quant = as_quant(quant)
    text = _describe("quantize", settings_of("quantize", quant, out), out_dtype)
    inputs: tuple[Any, ...] = (x,)
    if not (quant.scale is quant.zero_point is quant.outer_scale is smooth is stats is None):
        inputs = (x, *static_parameters(quant, x), smooth, stats)
    if out is None:
        return as_quantized(call(QUANTIZE, text, *inputs), quant, None)
    return as_quantized(write(QUANTIZE, text, tensors_of(out), *inputs), quant, out)


@remembered
def _describe_dequantize(
    group_size: int | None, layout: str, is_fp4: bool, dtype: DTypeLike | None
) -> str:
    operation = "dequantize"
    values = {
        "group_size": size(operation, "group_size", group_size),
        "scale_layout": word(operation, "scale_layout", layout, ScaleLayout),
    }
    out = Output("out", "unpaired" if is_fp4 else "like", 0, float_word(operation, dtype or "f32"))
    return encode(operation, values, [out])


def dequantize(
    quantized: Quantized,
    dtype: DTypeLike | None = None,
    *,
    out: Tensor | None = None,
    out_dtype: DTypeLike | None = None,
) -> Tensor:
    """`(values - zero_point) * scale`, by default in f32. `dtype` and `out_dtype` mean the same.

    It has no gradient, so a scale that requires one is refused.
    """
    operation = "dequantize"
    require_quantized(operation, "quantized", quantized)
    if dtype is not None and out_dtype is not None:
        raise error("invalid_argument", f"{operation}: one of dtype and out_dtype must be None")
    wanted, values = out_dtype if dtype is None else dtype, quantized.values
    given = quantized.scale, quantized.zero_point, quantized.outer_scale
    scale, zero_point, outer_scale = (as_tensor(each, torch.float32, values) for each in given)
    has_bytes = require_tensor(operation, "values", values).dtype == torch.uint8
    is_fp4 = has_bytes and scale is not None and scale.dtype != torch.float32
    text = _describe_dequantize(quantized.group_size, quantized.scale_layout, is_fp4, wanted)
    inputs = values, scale, zero_point, None, outer_scale
    if out is None:
        return call(DEQUANTIZE, text, *inputs)[0]
    if wanted is not None:
        check_out_dtype(operation, out, wanted)
    return write(DEQUANTIZE, text, [out], *inputs)[0]


@remembered
def _describe_rescale(dtype: DTypeLike | None) -> str:
    return encode("rescale", {}, [Output("out", dtype=float_word("rescale", dtype or "f32"))])


def rescale(
    product: Tensor,
    x: Quantized,
    weight_scale: Tensor | float,
    *,
    weight_sums: Tensor | None = None,
    weight_zero_point: Tensor | float | None = None,
    bias: Tensor | None = None,
    out: Tensor | None = None,
    out_dtype: DTypeLike | None = None,
) -> Tensor:
    """Turns the int32 product of x's codes with a weight's into floats, by default f32.

    x has one scale for each row, and the rest broadcast to the product. A zero point of x needs
    `weight_sums`, the sum of each column's codes. One of the weight needs x's `code_sums`. Both
    scales and the bias get gradients.
    """
    check_rescalable(x)
    given = x.scale, x.zero_point, weight_scale, weight_zero_point
    scale, zero, factor, weight_zero = (as_tensor(each, torch.float32, product) for each in given)
    inputs = (
        product,
        x.values,
        scale,
        zero,
        x.code_sums,
        None,
        factor,
        weight_sums,
        weight_zero,
        bias,
    )
    if out is None:
        return call(RESCALE, _describe_rescale(out_dtype), *inputs)[0]
    if out_dtype is not None:
        check_out_dtype("rescale", out, out_dtype)
    return write(RESCALE, _describe_rescale(out_dtype), [out], *inputs)[0]

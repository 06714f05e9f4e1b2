from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mortar import Quant, Quantized
from mortar._arrays import DTypeLike
from mortar._errors import error
from mortar._quantize import Scheme, check_quantized

from ._arguments import as_tensor, check_out_dtype, pair, require_tensor
from ._calls import call, write
from ._operators import DEQUANTIZE, QUANTIZE
from ._options import Output, encode, float_word, integer, real, remembered, size, word

# Made beforehand, since a compiler can't trace the making of one.
_PLAIN = {name: Quant(name) for name in ("int8", "uint8", "fp8_e4m3", "fp8_e5m2")}


def as_quant(quant: Quant | str) -> Quant:
    return quant if isinstance(quant, Quant) else _PLAIN.get(quant) or Quant(quant)


def settings_of(operation: str, quant: Quant, out: Any) -> tuple[Any, ...]:
    """All of a call's quantiser that is no tensor. `out` decides which outputs there are."""
    if out is None:
        return quant._fields[:6], quant.zero_point_dtype, quant.code_sums
    check_quantized(operation, quant, out)
    zero_point = None if out.zero_point is None else quant.zero_point_dtype
    return quant._fields[:6], zero_point, out.code_sums is not None


def describe_quantizer(
    operation: str, settings: tuple[Any, ...], out_dtype: DTypeLike | None, prefix: str
) -> tuple[dict[str, Any], list[Output]]:
    (dtype, scheme, low, high, group_size, eps), zero_point, has_sums = settings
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
    }
    per_group = ("scale", "f32"), ("zero_point", zero_point), ("code_sums", has_sums and "int32")
    return values, [
        Output(f"{prefix}.values", "dense", 0, dtype),
        *(
            Output(f"{prefix}.{name}", "groups", 0, d, group_size or 0)
            for name, d in per_group
            if d
        ),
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
    return [None] * (2 + bool(settings[1]) + bool(settings[2])) if out is None else tensors_of(out)


def static_parameters(quant: Quant, x: Tensor) -> tuple[Tensor | None, Tensor | None]:
    return as_tensor(quant.scale, torch.float32, x), as_tensor(quant.zero_point, torch.float32, x)


def tensors_of(out: Quantized) -> list[Tensor]:
    return [out.values, out.scale, *[t for t in (out.zero_point, out.code_sums) if t is not None]]


def as_quantized(results: Sequence[Tensor], quant: Quant, out: Any) -> Quantized:
    if out is None:
        sums = results[3] if quant.code_sums else None
        return Quantized(results[0], results[1], results[2], quant.group_size, sums)
    out.group_size = quant.group_size
    return out  # type: ignore[no-any-return]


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

    They have no gradient.
    """
    operation, quant = "choose_qparams", as_quant(quant)
    given = [each for each in pair(operation, out, "scale, zero_point") if each is not None]
    zero_point = None if len(given) == 1 else quant.zero_point_dtype
    text = _describe(operation, (quant._fields[:6], zero_point, False), out_dtype)
    inputs = (x, *static_parameters(quant, x), None, stats)
    if out is None:
        scale, zero_point = call(QUANTIZE, text, *inputs)
        return scale, zero_point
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
    if not (quant.scale is quant.zero_point is smooth is stats is None):
        inputs = (x, *static_parameters(quant, x), smooth, stats)
    if out is None:
        return as_quantized(call(QUANTIZE, text, *inputs), quant, None)
    return as_quantized(write(QUANTIZE, text, tensors_of(out), *inputs), quant, out)


@remembered
def _describe_dequantize(group_size: int | None, dtype: DTypeLike | None) -> str:
    operation = "dequantize"
    values = {"group_size": size(operation, "group_size", group_size)}
    return encode(operation, values, [Output("out", dtype=float_word(operation, dtype or "f32"))])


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
    if not isinstance(quantized, Quantized):
        got = type(quantized).__name__
        raise error("invalid_argument", f"{operation}: quantized must be a Quantized, got {got}")
    if dtype is not None and out_dtype is not None:
        raise error("invalid_argument", f"{operation}: one of dtype and out_dtype must be None")
    wanted, values = out_dtype if dtype is None else dtype, quantized.values
    text = _describe_dequantize(quantized.group_size, wanted)
    scale = as_tensor(quantized.scale, torch.float32, values)
    zero_point = as_tensor(quantized.zero_point, torch.float32, values)
    if out is None:
        return call(DEQUANTIZE, text, values, scale, zero_point)[0]
    if wanted is not None:
        check_out_dtype(operation, out, wanted)
    return write(DEQUANTIZE, text, [out], values, scale, zero_point)[0]

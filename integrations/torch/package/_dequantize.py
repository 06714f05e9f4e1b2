"""From codes back to floats: those of a tensor, and those of an integer matrix product."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from mortar import Quantized
from mortar._arrays import DTypeLike
from mortar._errors import error
from mortar._formats import (
    USUAL_GROUP_SIZES,
    ScaleLayout,
)
from mortar._quantize import check_rescalable, require_quantized

from ._arguments import as_tensor, require_tensor
from ._calls import call, register, write_one
from ._formulas import Results, wide
from ._mesh import Shards, beside_x, widened
from ._operators import Operator
from ._options import (
    WORDS,
    Options,
    Output,
    encode,
    float_word,
    remembered,
    size,
    word,
)
from ._quantize import (
    local_parameters,
)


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
    dtype, values = out_dtype if dtype is None else dtype, quantized.values
    given = quantized.scale, quantized.zero_point, quantized.outer_scale
    scale, zero_point, outer_scale = (as_tensor(each, torch.float32, values) for each in given)
    has_bytes = require_tensor(operation, "values", values).dtype == torch.uint8
    is_fp4 = has_bytes and scale is not None and scale.dtype != torch.float32
    text = _describe_dequantize(quantized.group_size, quantized.scale_layout, is_fp4, dtype)
    inputs = values, scale, zero_point, None, outer_scale
    if out is None:
        return call(DEQUANTIZE, text, *inputs)[0]
    return write_one(DEQUANTIZE, text, out, dtype, *inputs)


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
    of_x = x.values, scale, zero, x.code_sums, None
    inputs = product, *of_x, factor, weight_sums, weight_zero, bias
    text = _describe_rescale(out_dtype)
    if out is None:
        return call(RESCALE, text, *inputs)[0]
    return write_one(RESCALE, text, out, out_dtype, *inputs)


# ---- Formulas


def _rescale_formula(
    o: Options,
    product: Tensor,
    x_values: Tensor,
    x_scale: Tensor,
    x_zero_point: Any,
    x_code_sums: Any,
    x_outer_scale: None,
    weight_scale: Tensor,
    weight_sums: Any,
    weight_zero_point: Any,
    bias: Any,
) -> Results:
    steps = wide(product)
    if x_zero_point is not None and weight_sums is None:  # a traced graph can't refuse that
        steps = steps.masked_fill(x_zero_point != 0, math.nan)
    elif x_zero_point is not None:
        steps = steps - wide(x_zero_point) * weight_sums
    if weight_zero_point is not None:
        if x_code_sums is None:
            expected = "weight_zero_point must go with x's code_sums"
            raise error("invalid_argument", f"{o.operation}: {expected}, got none")
        shift = 0 if x_zero_point is None else x_values.shape[-1] * wide(x_zero_point)
        steps = steps - wide(weight_zero_point) * (x_code_sums - shift)
    y = steps * wide(weight_scale) * wide(x_scale)
    return {"out": y if bias is None else y + wide(bias)}


# ---- DTensors


def _dequantize_sharded(o: Options, quantized_values: Tensor, **given: Any) -> list[Tensor]:
    shards, (out,) = Shards(o.operation, 0, ("values", quantized_values)), o.outputs
    shards.refuse_padded(o.scale_layout)
    parameters = [given[f"quantized_{name}"] for name in ("scale", "zero_point", "outer_scale")]
    size = o.group_size or USUAL_GROUP_SIZES.get(WORDS.get(parameters[0].dtype, ""))
    in_bytes = size // 2 if size and out.rule == "unpaired" else size
    scale, zero_point, outer_scale = local_parameters(shards, in_bytes, *parameters)
    if shards.x.shape[-1] == 0:
        return [shards.like_x(out.empty([shards.x]))]
    (y,) = DEQUANTIZE(o.text, shards.x, scale, zero_point, None, outer_scale)
    return [shards.placed(y, out.shape_beside(quantized_values.shape))]


def _rescale_sharded(o: Options, product: Tensor, x_values: Any, **others: Any) -> list[Tensor]:
    """The product is whole sums, so x's codes count only by their width."""
    shards = Shards(o.operation, 0, ("product", product), *beside_x(**others))
    width = shards.x.new_empty((0, x_values.shape[-1]), dtype=torch.int8)
    return shards.outputs(o, RESCALE(o.text, *map(widened, (shards.x, width, *shards.others))))


# ---- The operators

# It has no formula, so a gradient is refused.
DEQUANTIZE = register(Operator("dequantize", ["out"], sharded=_dequantize_sharded))
RESCALE = register(Operator("rescale", ["out"], formula=_rescale_formula, sharded=_rescale_sharded))

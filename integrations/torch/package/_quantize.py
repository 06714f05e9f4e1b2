"""The quantiser: alone, and as the last stage of another operation."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from mortar import Quant, Quantized
from mortar._arrays import DTypeLike
from mortar._errors import error
from mortar._formats import (
    CODES,
    NAMED,
    ScaleLayout,
    Scheme,
    scale_dtype,
    scale_shape,
)
from mortar._quantize import check_quantized

from ._arguments import as_tensor, pair, require_tensor
from ._calls import call, register, write
from ._mesh import Shards, beside_x, widened
from ._operators import Operator
from ._options import (
    PADDED,
    Options,
    Output,
    decode,
    encode,
    float_word,
    integer_or_none,
    real_or_none,
    remembered,
    size,
    word,
)
from ._stats import whole_rows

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


def _describe_quantizer(
    operation: str, settings: tuple[Any, ...], out_dtype: DTypeLike | None, prefix: str
) -> tuple[dict[str, Any], list[Output]]:
    (dtype, scheme, low, high, group_size, eps), layout, zero_point_dtype, has = settings
    group_size = size(operation, "group_size", group_size)
    values = {
        "out_dtype": float_word(operation, out_dtype),
        "quant": "given",
        "quant.dtype": dtype,
        "quant.scheme": word(operation, "scheme", scheme, Scheme),
        "quant.quant_min": integer_or_none(operation, "quant_min", low),
        "quant.quant_max": integer_or_none(operation, "quant_max", high),
        "quant.group_size": group_size,
        "quant.eps": real_or_none(operation, "eps", eps),
        "quant.scale_layout": word(operation, "scale_layout", layout, ScaleLayout),
    }
    codes = Output(f"{prefix}.values", "dense", 0, dtype)
    if dtype == "fp4_e2m1":
        codes = Output(f"{prefix}.values", "pairs", 0, "uint8", 2)
    n, rule = group_size or 0, "groups" if layout == "rows" else layout
    scale = Output(f"{prefix}.scale", rule, 0, scale_dtype(scheme), n)
    optional = (
        Output(f"{prefix}.zero_point", "groups", 0, zero_point_dtype, n),
        Output(f"{prefix}.code_sums", "groups", 0, "int32", n),
        Output(f"{prefix}.outer_scale", "groups", 0, "f32"),
    )
    others = [output for output, is_wanted in zip(optional, has, strict=True) if is_wanted]
    return values, [codes, scale, *others]


def describe_ending(
    operation: str,
    settings: tuple[Any, ...] | None,
    out_dtype: DTypeLike | None,
    rule: str = "like",
) -> tuple[dict[str, Any], list[Output]]:
    """The options and the first outputs of a call that ends in floats, or in a quantiser."""
    if settings is None:
        return {}, [Output("out", rule, 0, float_word(operation, out_dtype))]
    return _describe_quantizer(operation, settings, out_dtype, "quantized")


def float_out_of(
    operation: str, float_out: Any, out_dtype: DTypeLike | None
) -> tuple[Output, DTypeLike]:
    """This last output of a call, and the call's out_dtype."""
    dtype = require_tensor(operation, "float_out", float_out).dtype
    name = float_word(operation, dtype, "float_out")
    return Output("float_out", dtype=name), name if out_dtype is None else out_dtype


def code_outputs(settings: tuple[Any, ...], out: Quantized | None) -> list[Any]:
    return [None] * (2 + sum(map(bool, settings[-1]))) if out is None else _tensors_of(out)


def static_parameters(quant: Quant, x: Tensor) -> tuple[Tensor | None, ...]:
    if quant.scale is quant.zero_point is quant.outer_scale is None:
        return None, None, None
    given = quant.scale, quant.zero_point, quant.outer_scale
    return tuple(as_tensor(each, torch.float32, x) for each in given)


def _tensors_of(out: Quantized) -> list[Tensor]:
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
    values, outputs = _describe_quantizer(operation, settings, out_dtype, "out")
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
    return as_quantized(write(QUANTIZE, text, _tensors_of(out), *inputs), quant, out)


# ---- DTensors


def local_parameters(shards: Shards, group_size: int | None, *given: Any) -> list[Any]:
    """This rank's part of given scales, zero points and outer scales, cut as x's groups are."""
    shape = shards.whole.shape
    ranks = math.prod(shards.mesh.size(i) for i in shards.splitting(-1))
    if group_size and ranks > 1 and shape[-1] % (group_size * ranks) != 0:
        expected = f"{shards.name} must have equal shards of whole groups of {group_size}"
        shards.refuse(f"{expected}, got width {shape[-1]} and placements {shards.whole.placements}")
    scale, zero_point, outer = given
    if outer is not None and outer.dim() > 0 and outer.shape[-1] != 1:
        outer = outer.unsqueeze(-1)
    operands = beside_x(scale=scale, zero_point=zero_point, outer_scale=outer)
    groups = scale_shape(shape, group_size or 1)
    return Shards(shards.operation, 0, (shards.name, shards.whole), *operands, shape=groups).others


def _sharded(
    o: Options,
    x: Tensor,
    quant_scale: Any,
    quant_zero_point: Any,
    quant_outer_scale: Any,
    smooth: Any,
    stats: Any,
) -> list[Tensor]:
    shards = Shards(o.operation, 0, ("x", x), ("smooth", smooth, None))
    shards.refuse_stats(stats)
    group_size, (smooth,) = o.values.get("quant.group_size"), shards.others
    static = local_parameters(shards, group_size, quant_scale, quant_zero_point, quant_outer_scale)
    splitting = shards.splitting(-1)
    if splitting and quant_outer_scale is None and "out.outer_scale" in o.names:
        shards.refuse("outer_scale must be given for rows that are split, got None", "unsupported")
    if splitting and quant_scale is None and not group_size:
        values = {"kind": "range", "axis": -1, "out_dtype": o.out_dtype}
        stats = whole_rows(shards, shards.x, values, smooth=smooth)
    results = list(QUANTIZE(o.text, widened(shards.x), *static, widened(smooth), stats))
    if o.names[-1] == "out.code_sums" and shards.x.shape[-1] == 0:
        results[-1] = torch.zeros_like(results[-1])
    return shards.outputs(o, results, splitting, summed="out.code_sums")


# ---- The operators


class _Quantizer(Operator):
    def vmap_new(self, info: Any, axes: Any, text: str, *inputs: Any) -> tuple[Any, list[int]]:
        """With x alone, the batch is just more rows."""
        x, *others = inputs
        is_padded = any(output.rule in PADDED for output in decode(text).outputs)
        if is_padded or any(each is not None for each in others):
            return super().vmap_new(info, axes, text, *inputs)
        results = self.new(text, x.movedim(axes[1], 0))
        return results, [0] * len(results)


QUANTIZE = register(_Quantizer("quantize", sharded=_sharded))

_OF_QUANTIZER = ("quant_scale", "quant_zero_point", "quant_outer_scale", "smooth")


class QuantizingOperator(Operator):
    """It may end in the quantiser, which its formula and its rule for DTensors can pass over."""

    def by_formula(self, text: str, *inputs: Any) -> list[Tensor]:
        o, given = decode(text), self.named(inputs)
        if o.quant:
            return _apart(o, given, super().by_formula, QUANTIZE.new)
        _refuse_without_quant(o, given)
        return super().by_formula(text, *inputs)

    def on_shards(self, text: str, *inputs: Any) -> list[Tensor]:
        """A static scale may have to be cut, or a range exchanged. The quantiser sees to both."""
        o, given = decode(text), self.named(inputs)
        if not o.quant:
            _refuse_without_quant(o, given)
            return super().on_shards(text, *inputs)
        splitting = Shards(o.operation, 0, ("x", given["x"])).splitting(o.values.get("axis", -1))
        if splitting or any(given[name] is not None for name in _OF_QUANTIZER):
            return _apart(o, given, super().on_shards, QUANTIZE.on_shards)
        return super().on_shards(text, *inputs)


def _refuse_without_quant(o: Options, given: dict[str, Any]) -> None:
    if given["smooth"] is not None or "float_out" in o.names:
        expected = "smooth and float_out must go with quant"
        raise error("invalid_argument", f"{o.operation}: {expected}, got none")


def _apart(
    o: Options, given: dict[str, Any], first: Callable[..., Any], then: Callable[..., Any]
) -> list[Tensor]:
    """A call with `quant`, as two: its own work in floats, and then the quantiser."""
    own = {k: value for k, value in o.values.items() if not k.startswith(("quant", "out_dtype"))}
    floats = Output("out", dtype=o.out_dtype or "none")
    others = [each for each in o.outputs if not each.name.startswith(("quantized.", "float_out"))]
    inputs = given | dict.fromkeys(_OF_QUANTIZER)
    y, *rest = first(encode(o.operation, own, [floats, *others]), *inputs.values())

    codes = [each for each in o.outputs if each.name.startswith("quantized.")]
    renamed = [each._replace(name=each.name.replace("quantized", "out")) for each in codes]
    tensors = y, *(given[name] for name in _OF_QUANTIZER)
    detached = (None if each is None else each.detach() for each in tensors)
    quantized = then(encode(o.operation, o.only("quant"), renamed), *detached)
    return [*quantized, *rest, *([y] if "float_out" in o.names else [])]

"""Each operation on DTensors. Only a row that is split between ranks takes a collective."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import Partial, Placement, Replicate

import mortar
from mortar import Quant, Quantized
from mortar._arrays import DTypeLike
from mortar._core import STATS_WIDTH
from mortar._rope import Layout, RopeRounding, Table

from . import _norms, _quantize, _rope
from ._arguments import as_tensor, float_code, float_output
from ._autograd import norm_gradients, refuse_second_order, remember_norm
from ._mesh import Operand, Shards
from ._operators import call, call_twin, needs_gradient, ops, overwrite
from ._stats import combine_stats, partial_stats

# ---- RoPE


def from_tables(
    operation: str,
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    ids: Tensor | None,
    options: Any,
    out: Tensor | None,
    out_dtype: DTypeLike | None,
) -> Tensor:
    def table(name: str, tensor: Tensor) -> Operand:
        return name, tensor, None if ids is None else [-1] * tensor.dim()

    leading = None if ids is None else range(x.dim() - 1 - ids.dim(), x.dim() - 1)
    shards = Shards(
        operation, 1, ("x", x), table("cos", cos), table("sin", sin), ("position_ids", ids, leading)
    )
    cos, sin, ids = shards.others
    local_out = shards.output("out", out)
    return shards.like_x(
        _rope.from_tables(operation, shards.x, cos, sin, ids, options, local_out, out_dtype), out
    )


def _positions(name: str, positions: Tensor, rope: mortar.Rope, layout: Layout) -> Operand:
    """They are [S] or [B, S], after the position axis if there is one."""
    given = positions.dim() - (1 if rope.num_axes > 1 else 0)
    tokens = [layout.find("b"), max(layout.find("s"), 0)][-given:] if given > 0 else []
    return name, positions, [-1] * (positions.dim() - len(tokens)) + tokens


def from_positions(
    operation: str,
    rope: mortar.Rope,
    x: Tensor,
    positions: Tensor,
    layout: Layout,
    rounding: RopeRounding,
    out: Tensor | None,
    out_dtype: DTypeLike | None,
) -> Tensor:
    name = "delta" if operation == "shift" else "positions"
    shards = Shards(operation, 1, ("x", x), _positions(name, positions, rope, layout))
    options = (layout, rounding, shards.output("out", out), out_dtype)
    return shards.like_x(
        _rope.from_positions(operation, rope, shards.x, shards.others[0], *options), out
    )


def heads(
    rope: mortar.Rope,
    positions: Tensor,
    layout: Layout,
    options: Any,
    out_dtype: DTypeLike | None,
    name: str,
    x: Tensor,
    weight: Tensor | None,
    out: Tensor | None,
) -> Tensor:
    """q or k of `qk_norm_rope`. Each goes alone, since k's few heads may be replicated."""
    operation, head_axis = "qk_norm_rope", layout.find("h")
    weight_axes = (
        None
        if weight is None
        else [*[-1] * weight.dim(), head_axis, x.dim() - 1][-weight.dim() :][: weight.dim()]
    )
    operands = (
        (f"{name}_weight", weight, weight_axes),
        _positions("positions", positions, rope, layout),
    )
    shards = Shards(operation, 1, (name, x), *operands)
    weight, positions = shards.others
    none = shards.x.detach().narrow(head_axis, 0, 0)
    inputs, code = (
        (shards.x, none, weight, None, positions, *options),
        float_code(operation, out_dtype),
    )
    wants_gradient = needs_gradient(shards.x, weight)
    if out is None:
        return shards.like_x(
            call_twin(wants_gradient, ops.qk_norm_rope, ops.qk_norm_rope_no_grad, *inputs, code)[0]
        )
    local_out = float_output(operation, shards.x, shards.output("out", out), code)
    overwrite(operation, wants_gradient, local_out)
    call(ops.qk_norm_rope_into.default, *inputs, *[None] * 6, local_out, none)
    return out


def tables(
    rope: _rope.Rope, positions: Any, table: Table, dtype: DTypeLike
) -> tuple[Tensor, Tensor]:
    shards = Shards("tables", 0, ("positions", positions))
    skipped = 1 if rope.num_axes > 1 else 0
    moved = {
        i: type(each)(each.dim - skipped)
        for i, each in enumerate(positions.placements)
        if each.is_shard()
    }
    if any(each.dim < 0 for each in moved.values()):
        shards.refuse(
            f"positions must have its first axis replicated, got placements {positions.placements}"
        )
    cos, sin = rope.tables(shards.x, table=table, dtype=dtype)
    shape = (*positions.shape[skipped:], cos.shape[-1])
    return shards.placed(cos, shape, moved), shards.placed(sin, shape, moved)


# ---- Rows that may be split


def _whole_rows(shards: Shards, x: Tensor, kind: Any, axis: int, **options: Any) -> Tensor:
    """The combined statistics. Uneven shards may leave a rank none of the row."""
    if math.prod(x.shape[axis:]) > 0:
        own = partial_stats(x, kind, axis=axis, **options)
    else:
        own = x.new_zeros((*x.shape[:axis], STATS_WIDTH), dtype=torch.float32)
    return combine_stats(shards.all_gather(own, shards.splitting(axis)))


def _widened(tensor: Any, axis: int) -> Any:
    """With a zero in place of an empty row, so that the kernels still give the row's statistics."""
    for i in range(axis, 0):
        if tensor is not None and tensor.dim() >= -i and tensor.shape[i] == 0:
            tensor = tensor.sum(i, keepdim=True)
    return tensor


def _cut_back(tensor: Tensor, like: Tensor) -> Tensor:
    return tensor if tensor.shape == like.shape else tensor[tuple(map(slice, like.shape))]


class _SplitNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        options: _norms.Options,
        stats: Tensor,
        add_up: Callable[[Tensor], Tensor],
        run: Any,
    ) -> Any:
        remember_norm(ctx, x, weight, bias, options)
        ctx.set_materialize_grads(True)  # every rank must join the backward pass's collective
        ctx.stats, ctx.add_up = stats, add_up
        results = run(x, None, weight, bias, options, stats, return_stats=True)
        ctx.mark_non_differentiable(*results[1:])
        return results

    @staticmethod
    def backward(ctx: Any, dy: Tensor, *unused: Tensor) -> Any:
        refuse_second_order()
        saved = ctx.saved_tensors
        dx = torch.empty_like(saved[0]) if ctx.needs_input_grad[0] else None
        return (
            dx,
            *norm_gradients(ctx, saved, dy, (dx, None), None, ctx.stats, ctx.add_up),
            *[None] * 4,
        )


def _split_norm(
    shards: Shards,
    options: _norms.Options,
    out: Tensor | None,
    residual_out: Tensor | None,
    out_dtype: DTypeLike | None,
) -> Any:
    """Gives y, the sum if there is a residual, and the statistics."""
    axis = options[-1] % shards.whole.dim() - shards.whole.dim()
    x, residual, weight, bias = (_widened(each, axis) for each in (shards.x, *shards.others))
    is_empty = x.shape != shards.x.shape
    wants_gradient = needs_gradient(x, residual, weight, bias)
    overwrite(shards.operation, wants_gradient, out, residual_out)
    seen = (
        x if residual is None else _norms.add(x, residual, out=None if is_empty else residual_out)
    )
    kind = ("rms", "layer", "l2", "l2")[options[1]]
    stats = _whole_rows(shards, _cut_back(seen, shards.x), kind, axis)
    run = partial(
        _norms.norm,
        shards.operation,
        out=None if is_empty else out,
        out_dtype=out_dtype or (x if out is None else out).dtype,
    )
    if wants_gradient:
        add_up = partial(shards.all_reduce, mesh_axes=shards.splitting(axis))
        y, *statistics = _SplitNorm.apply(seen, weight, bias, options, stats, add_up, run)
    else:
        y, *statistics = run(seen, None, weight, bias, options, stats, return_stats=True)
    return [
        _cut_back(each, shards.x) for each in ([y] if residual is None else [y, seen])
    ] + statistics


def _refuse_given(shards: Shards, **arguments: Any) -> None:
    for name, value in arguments.items():
        if value is not None:
            shards.refuse(
                f"{name} must be None for a DTensor, got {type(value).__name__}", "unsupported"
            )


def norm(
    operation: str,
    x: Tensor,
    residual: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    options: _norms.Options,
    stats: Tensor | None,
    return_stats: bool,
    quant: Quant | str | None,
    out: Any,
    residual_out: Tensor | None,
    out_dtype: DTypeLike | None,
) -> Any:
    operands = ("residual", residual, None), ("weight", weight, None), ("bias", bias, None)
    shards = Shards(operation, 0, ("x", x), *operands)
    _refuse_given(shards, stats=stats, out=None if quant is None else out)
    outputs = shards.output("out", out), shards.output("residual_out", residual_out)
    axis = options[-1]
    if not -x.dim() <= axis < x.dim():
        shards.refuse(f"axis must be from {-x.dim()} to {x.dim() - 1}, got {axis}", "out_of_range")
    splitting = shards.splitting(axis)
    quant = None if quant is None else _quantize.as_quant(quant)
    # A static scale may have to be cut, which quantising on its own sees to.
    fuses = quant is not None and not splitting and quant.scale is None
    if splitting:
        y, *rest = _split_norm(shards, options, *outputs, out_dtype)
    else:
        residual_part, weight, bias = shards.others
        results = _norms.norm(
            operation,
            shards.x,
            residual_part,
            weight,
            bias,
            options,
            None,
            return_stats,
            quant if fuses else None,
            *outputs,
            out_dtype,
        )
        y, *rest = results if isinstance(results, tuple) else (results,)

    if quant is None:
        placed: list[Any] = [shards.like_x(y, out)]
    elif fuses:
        placed = [_placed_codes(shards, y)]
    else:
        placed = [quantize("quantize", shards.like_x(y), quant, None, None, None, None)]
    if residual is not None:
        placed.append(shards.like_x(rest.pop(0), residual_out))
    if return_stats:
        shape = (*x.shape[:axis], *[1] * len(x.shape[axis:]))
        placed += [
            shards.placed(each, shape, dict.fromkeys(splitting, Replicate())) for each in rest
        ]
    return tuple(placed) if len(placed) > 1 else placed[0]


def add(x: Tensor, residual: Tensor, out: Tensor | None) -> Tensor:
    shards = Shards("add", 0, ("x", x), ("residual", residual, None))
    local_out = shards.output("out", out)
    operands = [_widened(each, -1) for each in (shards.x, shards.others[0])]
    total = _norms.add(*operands, out=local_out if shards.x.shape[-1] > 0 else None)
    return shards.like_x(_cut_back(total, shards.x), out)


# ---- Quantisation


def _check_groups(shards: Shards, group_size: int | None) -> None:
    ranks = math.prod(shards.mesh.size(i) for i in shards.splitting(-1))
    if group_size and ranks > 1 and shards.whole.shape[-1] % (group_size * ranks) != 0:
        expected = f"{shards.name} must have equal shards of whole groups of {group_size}"
        got = f"width {shards.whole.shape[-1]} and placements {shards.whole.placements}"
        shards.refuse(f"{expected}, got {got}")


def _placed_codes(shards: Shards, local: Quantized) -> Quantized:
    whole, size = shards.whole.shape, local.group_size
    groups = (*whole[:-1], whole[-1] // size if size else 1)

    def per_group(tensor: Tensor | None, across_ranks: Placement) -> Tensor | None:
        instead = {} if size else dict.fromkeys(shards.splitting(-1), across_ranks)
        return None if tensor is None else shards.placed(tensor, groups, instead)

    values = None if local.values is None else shards.like_x(_cut_back(local.values, shards.x))
    scale, zero_point = (per_group(each, Replicate()) for each in (local.scale, local.zero_point))
    return Quantized(values, scale, zero_point, size, per_group(local.code_sums, Partial()))


def _parameters(
    operation: str, name: str, x: Any, group_size: int | None, scale: Any, zero_point: Any
) -> list[Any]:
    """This rank's part of given scales and zero points, which are cut as x's groups are."""
    groups = (*x.shape[:-1], x.shape[-1] // group_size if group_size else x.shape[-1])
    given = [as_tensor(each, torch.float32, x) for each in (scale, zero_point)]
    return Shards(
        operation,
        0,
        (name, x),
        ("scale", given[0], None),
        ("zero_point", given[1], None),
        shape=groups,
    ).others


def quantize(
    operation: str,
    x: Tensor,
    quant: Quant,
    smooth: Tensor | None,
    stats: Tensor | None,
    out: Any,
    out_dtype: DTypeLike | None,
) -> Quantized:
    shards = Shards(operation, 0, ("x", x), ("smooth", smooth, None))
    _refuse_given(shards, stats=stats, out=out)
    _check_groups(shards, quant.group_size)
    smooth = shards.others[0]
    if quant.scale is not None:
        scale, zero_point = _parameters(
            operation, "x", x, quant.group_size, quant.scale, quant.zero_point
        )
        quant = dataclasses.replace(quant, scale=scale, zero_point=zero_point)
    elif shards.splitting(-1) and not quant.group_size:
        stats = _whole_rows(shards, shards.x, "range", -1, smooth=smooth, out_dtype=out_dtype)
    local, smooth = _widened(shards.x, -1), _widened(smooth, -1)
    if operation == "choose_qparams":
        scale, zero_point = _quantize.choose_qparams(local, quant, stats=stats, out_dtype=out_dtype)
        return _placed_codes(shards, Quantized(None, scale, zero_point, quant.group_size))
    codes = _quantize.quantize(local, quant, smooth=smooth, stats=stats, out_dtype=out_dtype)
    if codes.code_sums is not None and shards.x.shape[-1] == 0:
        codes.code_sums.zero_()
    return _placed_codes(shards, codes)


def dequantize(quantized: Quantized, dtype: DTypeLike | None, out: Tensor | None) -> Tensor:
    operation, values, size = "dequantize", quantized.values, quantized.group_size
    shards = Shards(operation, 0, ("values", values))
    _check_groups(shards, size)
    scale, zero_point = _parameters(
        operation, "values", values, size, quantized.scale, quantized.zero_point
    )
    local_out = shards.output("out", out)
    if shards.x.shape[-1] == 0:
        return shards.like_x(
            float_output(operation, shards.x, local_out, float_code(operation, dtype or "f32")), out
        )
    return shards.like_x(
        _quantize.dequantize(Quantized(shards.x, scale, zero_point, size), dtype, out=local_out),
        out,
    )

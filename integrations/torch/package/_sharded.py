"""Each operator on DTensors, as calls on local tensors. Only a split row takes a collective."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Partial, Replicate

from mortar._core import STATS_WIDTH
from mortar._errors import error
from mortar._formats import USUAL_GROUP_SIZES, scale_shape

from . import _operators as local
from ._autograd import backward_values, dense, gradients_of, trainable_affine, wanted
from ._formulas import spectrum_of
from ._mesh import Operand, Shards
from ._options import COMBINED, PADDED, SUM, WORDS, Options, Output, decode, encode

# ---- RoPE


def _apply_rope(o: Options, x: Tensor, cos: Tensor, sin: Tensor, ids: Any) -> list[Tensor]:
    def table(name: str, tensor: Tensor) -> Operand:
        return name, tensor, None if ids is None else [-1] * tensor.dim()

    leading = None if ids is None else range(x.dim() - 1 - ids.dim(), x.dim() - 1)
    operands = table("cos", cos), table("sin", sin), ("position_ids", ids, leading)
    shards = Shards(o.operation, 1, ("x", x), *operands)
    return [shards.like_x(*local.APPLY_ROPE(o.text, shards.x, *shards.others))]


def _positions(o: Options, positions: Tensor) -> Operand:
    """They are [S] or [B, S], after the position axis if there is one."""
    given = positions.dim() - (1 if spectrum_of(o.rope).num_axes > 1 else 0)
    tokens = [o.layout.find("b"), max(o.layout.find("s"), 0)][-given:] if given > 0 else []
    return (
        "delta" if o.shift else "positions",
        positions,
        [-1] * (positions.dim() - len(tokens)) + tokens,
    )


def _rope(o: Options, x: Tensor, positions: Tensor) -> list[Tensor]:
    shards = Shards(o.operation, 1, ("x", x), _positions(o, positions))
    return [shards.like_x(*local.ROPE(o.text, shards.x, *shards.others))]


def _qk_norm_rope(o: Options, q: Tensor, k: Tensor, positions: Tensor, *rest: Any) -> list[Tensor]:
    if len(o.outputs) > 2 or any(each is not None for each in rest[2:]):
        raise error(
            "unsupported", f"{o.operation}: caches must go with local tensors, got a DTensor"
        )
    head_axis = o.layout.find("h")

    def shards_of(name: str, x: Tensor, weight: Tensor | None) -> Shards:
        rank = 0 if weight is None else weight.dim()
        axes = [*[-1] * rank, head_axis, x.dim() - 1][-rank:][:rank]
        return Shards(
            o.operation, 1, (name, x), _positions(o, positions), (f"{name}_weight", weight, axes)
        )

    # Each goes alone, since k's few heads may be replicated.
    results = []
    for shards, output in zip(
        (shards_of("q", q, rest[0]), shards_of("k", k, rest[1])), o.outputs, strict=True
    ):
        text = encode(
            o.operation, o.values, [each._replace(dtype=output.dtype) for each in o.outputs]
        )
        no_heads = shards.x.detach().narrow(head_axis, 0, 0)
        results.append(
            shards.like_x(local.QK_NORM_ROPE(text, shards.x, no_heads, *shards.others)[0])
        )
    return results


def _tables(o: Options, positions: Any) -> list[Tensor]:
    shards = Shards(o.operation, 0, ("positions", positions))
    skipped = 1 if spectrum_of(o.rope).num_axes > 1 else 0
    placements = enumerate(positions.placements)
    moved = {i: type(each)(each.dim - skipped) for i, each in placements if each.is_shard()}
    if any(each.dim < 0 for each in moved.values()):
        shards.refuse(
            f"positions must have its first axis replicated, got placements {positions.placements}"
        )
    shape = o.outputs[0].shape_beside(positions.shape)
    return [shards.placed(each, shape, moved) for each in local.TABLES(o.text, shards.x)]


# ---- Rows that may be split


def _whole_rows(shards: Shards, x: Tensor, values: dict[str, Any], *others: Any) -> Tensor:
    """The combined statistics. Uneven shards may leave a rank none of the row."""
    axis = values["axis"]
    if math.prod(x.shape[axis:]) > 0:
        text = encode(shards.operation, values, [Output("out", "record", 0, "f32", axis)])
        (own,) = local.PARTIAL_STATS(text, x, *others)
    else:
        own = x.new_zeros((*x.shape[:axis], STATS_WIDTH), dtype=torch.float32)
    return local.COMBINE_STATS(COMBINED, shards.all_gather(own, shards.splitting(axis)))[0]


def _widened(tensor: Any, axis: int) -> Any:
    """With a zero in place of an empty row, so that the kernels still give the row's statistics."""
    for i in range(axis, 0):
        if tensor is not None and tensor.dim() >= -i and tensor.shape[i] == 0:
            tensor = tensor.sum(i, keepdim=True, dtype=tensor.dtype)
    return tensor


def _cut_back(tensor: Tensor, like: Tensor) -> Tensor:
    return tensor if tensor.shape == like.shape else tensor[tuple(map(slice, like.shape))]


class _SplitNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, text: str, add_up: Callable[[Tensor], Tensor], stats: Tensor, *operands: Any
    ) -> Any:
        x, gate, weight, bias = operands
        ctx.save_for_backward(x, weight, stats, gate, None if gate is None else bias)
        ctx.text, ctx.add_up, ctx.dtypes = text, add_up, [wanted(each) for each in operands]
        results = local.NORM(text, x, None, weight, bias, stats, *[None] * 5, gate)
        ctx.mark_non_differentiable(*results[1:])
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, dy: Tensor, *unused: Tensor) -> Any:
        x, weight, stats, *gated = ctx.saved_tensors
        inputs = dense(dy), x, weight, None, stats
        gradients = tuple(
            zip(("dx", "dgate", "dweight", "dbias"), (1, 6, 2, 2), ctx.dtypes, strict=True)
        )
        affine = [
            Output(name, "like", i, WORDS[dtype]) for name, i, dtype in gradients[2:] if dtype
        ]
        two_per_row = Output("row_sums_out", "groups", 4, "f32", STATS_WIDTH // 2)
        text = encode(decode(ctx.text).operation, backward_values(ctx.text), [*affine, two_per_row])
        *sums, row_sums = local.NORM_BACKWARD(text, *inputs, None, *gated)
        of_rows: Sequence[Any] = None, None
        if any(ctx.dtypes[:2]):
            of_rows = gradients_of(
                local.NORM_BACKWARD, ctx.text, gradients[:2], *inputs, ctx.add_up(row_sums), *gated
            )
        return (
            None,
            None,
            None,
            *of_rows,
            *(sums.pop(0) if dtype else None for dtype in ctx.dtypes[2:]),
        )


def _split_norm(o: Options, shards: Shards) -> list[Tensor]:
    axis = o.axis % shards.whole.dim() - shards.whole.dim()
    x, residual, weight, bias, x_scale, gate = (
        _widened(each, axis) for each in (shards.x, *shards.others)
    )
    seen = measured = x if residual is None else local.ADD(SUM, x, residual, x_scale)[0]
    if o.gate_first:
        product = encode(o.operation, {"kind": o.gate_kind}, [Output("out", dtype="f32")])
        (measured,) = local.ACTIVATE(product, gate.detach(), x.detach())
    kind = {"kind": o.kind.removesuffix("_floor"), "axis": axis}
    stats = _whole_rows(shards, _cut_back(measured, shards.x), kind)
    y, *statistics = (each for each in o.outputs if each.name != "residual_out")
    text = encode(
        o.operation, o.values, [y._replace(dtype=WORDS[y.dtype_beside([x])]), *statistics]
    )
    if local.needs_gradient(weight, bias):
        weight, bias = trainable_affine(seen, axis, o.weight_offset, weight, bias)
    add_up = partial(shards.all_reduce, mesh_axes=shards.splitting(axis))
    normed, *rest = _SplitNorm.apply(text, add_up, stats, seen, gate, weight, bias)
    return [  # type: ignore[no-any-return]
        _cut_back(each, shards.x) for each in ([normed] if residual is None else [normed, seen])
    ] + rest


def _refuse_stats(o: Options, stats: Tensor | None) -> None:
    if stats is not None:
        got = type(stats).__name__
        raise error("unsupported", f"{o.operation}: stats must be None for a DTensor, got {got}")


def _apart(operator: local.Operator, o: Options, inputs: Sequence[Any]) -> list[Tensor]:
    """A static scale may have to be cut, or a range exchanged. The quantiser sees to both."""

    def run(name: str, text: str, *given: Any) -> list[Tensor]:
        return _RULES[name](decode(text), *given)

    return operator.apart(o, inputs, partial(run, operator.name), partial(run, "quantize"))


def _beside_x(**operands: Any) -> list[Operand]:
    return [(name, tensor, None) for name, tensor in operands.items()]


def _norm(o: Options, *inputs: Any) -> list[Tensor]:
    x, residual, weight, bias, stats, *quantizer, x_scale, gate = inputs
    operands = _beside_x(residual=residual, weight=weight, bias=bias, x_scale=x_scale, gate=gate)
    shards = Shards(o.operation, 0, ("x", x), *operands)
    _refuse_stats(o, stats)
    if not -x.dim() <= o.axis < x.dim():
        shards.refuse(
            f"axis must be from {-x.dim()} to {x.dim() - 1}, got {o.axis}", "out_of_range"
        )
    splitting = shards.splitting(o.axis)
    if o.quant and (splitting or any(each is not None for each in quantizer)):
        return _apart(local.NORM, o, inputs)
    _refuse_alone(o, quantizer[-1])
    if splitting:
        return _placed(shards, o, _split_norm(o, shards), splitting)
    results = local.NORM(o.text, shards.x, *shards.others[:3], *[None] * 5, *shards.others[3:])
    return _placed(shards, o, results, [])


def _refuse_alone(o: Options, smooth: Tensor | None) -> None:
    if not o.quant and (smooth is not None or "float_out" in o.names):
        raise error(
            "invalid_argument", f"{o.operation}: smooth and float_out must go with quant, got none"
        )


def _by_element(operator: local.Operator, o: Options, shards: Shards) -> list[Tensor]:
    results = operator(o.text, *(_widened(each, -1) for each in (shards.x, *shards.others)))
    return _placed(shards, o, results, [])


def _add(o: Options, x: Tensor, residual: Tensor, x_scale: Any) -> list[Tensor]:
    operands = _beside_x(residual=residual, x_scale=x_scale)
    return _by_element(local.ADD, o, Shards(o.operation, 0, ("x", x), *operands))


def _activate(o: Options, x: Tensor, up: Any, *quantizer: Any) -> list[Tensor]:
    shards = Shards(o.operation, 0, ("x", x), ("up", up, None))
    if o.quant and (shards.splitting(-1) or any(each is not None for each in quantizer)):
        return _apart(local.ACTIVATE, o, (x, up, *quantizer))
    _refuse_alone(o, quantizer[-1])
    return _by_element(local.ACTIVATE, o, shards)


def _placed(
    shards: Shards, o: Options, results: Sequence[Tensor], splitting: list[int]
) -> list[Tensor]:
    """What a row has one of is the same on all of its ranks, but for the sums of its codes."""

    def placed(output: Output, result: Tensor) -> Tensor:
        if output.rule in PADDED:
            shards.refuse(
                f"scale_layout must be rows for a DTensor, got {output.rule}", "unsupported"
            )
        if output.rule in ("like", "dense"):
            return shards.like_x(_cut_back(result, shards.x))
        is_per_row = output.rule == "statistic" or output.n == 0
        across_ranks = Partial() if output.name.endswith("code_sums") else Replicate()
        instead = dict.fromkeys(splitting if is_per_row else [], across_ranks)
        return shards.placed(result, output.shape_beside(shards.whole.shape), instead)

    return [placed(*each) for each in zip(o.outputs, results, strict=True)]


def _statistics(o: Options, *unused: Any) -> list[Tensor]:
    expected = "tensors must be local, as the operations exchange a DTensor's statistics themselves"
    raise error("invalid_argument", f"{o.operation}: {expected}, got a DTensor")


# ---- Softmax and the loss


class _SplitSoftmax(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, text: str, add_up: Callable[[Tensor], Tensor], x: Tensor, stats: Tensor
    ) -> Any:
        y = _cut_back(local.SOFTMAX(text, _widened(x, -1), stats)[0], x)
        ctx.save_for_backward(y)
        ctx.text, ctx.add_up, ctx.dtype = text, add_up, x.dtype
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        inputs = [_widened(each, -1) for each in (dense(dy), *ctx.saved_tensors)]
        text = encode(
            "softmax", backward_values(ctx.text), [Output("row_sums_out", "groups", 0, "f32")]
        )
        row_sums = ctx.add_up(*local.SOFTMAX_BACKWARD(text, *inputs))
        dx: Any = gradients_of(
            local.SOFTMAX_BACKWARD, ctx.text, (("dx", 1, ctx.dtype),), *inputs, row_sums
        )[0]
        return None, None, _cut_back(dx, dy), None


def _softmax(o: Options, x: Tensor, stats: Any) -> list[Tensor]:
    shards = Shards(o.operation, 0, ("x", x))
    _refuse_stats(o, stats)
    if not (splitting := shards.splitting(-1)):
        return [shards.like_x(*local.SOFTMAX(o.text, shards.x))]
    stats = _whole_rows(shards, shards.x, {"kind": "softmax", "axis": -1, "scale": o.scale})
    add_up = partial(shards.all_reduce, mesh_axes=splitting)
    return [shards.like_x(_SplitSoftmax.apply(o.text, add_up, shards.x, stats))]


def _cross_entropy(o: Options, logits: Tensor, targets: Tensor, stats: Any) -> list[Tensor]:
    shards = Shards(o.operation, 0, ("logits", logits), ("targets", targets, range(targets.dim())))
    _refuse_stats(o, stats)
    text, splitting = o.text, shards.splitting(-1)
    if splitting:
        place = {"first_column": shards.first_column() if shards.x.shape[-1] > 0 else 0}
        values = {"kind": "softmax", "axis": -1, **o.only("scale", "softcap"), **place}
        stats = _whole_rows(shards, shards.x, values, None, *shards.others)
        text = encode(o.operation, o.values | place, o.outputs)
    (losses,) = local.CROSS_ENTROPY(text, _widened(shards.x, -1), *shards.others, stats)
    return [shards.placed(losses, logits.shape[:-1], dict.fromkeys(splitting, Replicate()))]


# ---- Quantisation


def _parameters(shards: Shards, group_size: int | None, *given: Any) -> list[Any]:
    """This rank's part of given scales, zero points and outer scales, cut as x's groups are."""
    shape = shards.whole.shape
    ranks = math.prod(shards.mesh.size(i) for i in shards.splitting(-1))
    if group_size and ranks > 1 and shape[-1] % (group_size * ranks) != 0:
        expected = f"{shards.name} must have equal shards of whole groups of {group_size}"
        shards.refuse(f"{expected}, got width {shape[-1]} and placements {shards.whole.placements}")
    scale, zero_point, outer = given
    if outer is not None and outer.dim() > 0 and outer.shape[-1] != 1:
        outer = outer.unsqueeze(-1)
    operands = _beside_x(scale=scale, zero_point=zero_point, outer_scale=outer)
    groups = scale_shape(shape, group_size or 1)
    return Shards(shards.operation, 0, (shards.name, shards.whole), *operands, shape=groups).others


def _quantize(
    o: Options,
    x: Tensor,
    scale: Any = None,
    zero_point: Any = None,
    outer_scale: Any = None,
    smooth: Any = None,
    stats: Any = None,
) -> list[Tensor]:
    shards = Shards(o.operation, 0, ("x", x), ("smooth", smooth, None))
    _refuse_stats(o, stats)
    group_size, (smooth,) = o.values.get("quant.group_size"), shards.others
    static = _parameters(shards, group_size, scale, zero_point, outer_scale)
    if outer_scale is None and shards.splitting(-1) and o.names[-1].endswith("outer_scale"):
        shards.refuse("outer_scale must be given for rows that are split, got None", "unsupported")
    if scale is None and shards.splitting(-1) and not group_size:
        values = {"kind": "range", "axis": -1, "out_dtype": o.out_dtype}
        stats = _whole_rows(shards, shards.x, values, smooth)
    results = list(
        local.QUANTIZE(o.text, _widened(shards.x, -1), *static, _widened(smooth, -1), stats)
    )
    if o.names[-1].endswith("code_sums") and shards.x.shape[-1] == 0:
        results[-1] = torch.zeros_like(results[-1])
    return _placed(shards, o, results, shards.splitting(-1))


def _dequantize(
    o: Options, values: Tensor, scale: Any, zero_point: Any, unused: None, outer_scale: Any
) -> list[Tensor]:
    shards, (out,) = Shards(o.operation, 0, ("values", values)), o.outputs
    if o.scale_layout != "rows":
        shards.refuse(
            f"scale_layout must be rows for a DTensor, got {o.scale_layout}", "unsupported"
        )
    size = o.group_size or USUAL_GROUP_SIZES.get(WORDS.get(scale.dtype, ""))
    in_bytes = size // 2 if size and out.rule == "unpaired" else size
    scale, zero_point, outer_scale = _parameters(shards, in_bytes, scale, zero_point, outer_scale)
    if shards.x.shape[-1] == 0:
        return [shards.like_x(out.empty([shards.x]))]
    (y,) = local.DEQUANTIZE(o.text, shards.x, scale, zero_point, None, outer_scale)
    return [shards.placed(y, out.shape_beside(values.shape), {})]


def _rescale(o: Options, product: Tensor, values: Any, *rest: Any) -> list[Tensor]:
    """The product is whole sums, so x's codes count only by their width."""
    operands = _beside_x(**dict(zip(local.RESCALE.inputs[2:], rest, strict=True)))
    shards = Shards(o.operation, 0, ("product", product), *operands)
    width = shards.x.new_empty((0, values.shape[-1]), dtype=torch.int8)
    inputs = (_widened(each, -1) for each in (shards.x, width, *shards.others))
    return _placed(shards, o, local.RESCALE(o.text, *inputs), [])


def _write_cache(o: Options, *unused: Any) -> list[Tensor]:
    raise error("unsupported", f"{o.operation}: caches must go with local tensors, got a DTensor")


_RULES: dict[str, Callable[..., list[Tensor]]] = {
    "norm": _norm,
    "add": _add,
    "activate": _activate,
    "softmax": _softmax,
    "cross_entropy": _cross_entropy,
    "quantize": _quantize,
    "dequantize": _dequantize,
    "rescale": _rescale,
    "write_cache": _write_cache,
    "partial_stats": _statistics,
    "combine_stats": _statistics,
    "apply_rope": _apply_rope,
    "rope": _rope,
    "tables": _tables,
    "qk_norm_rope": _qk_norm_rope,
}


def _check_output(o: Options, name: str, out: Any, result: Any) -> None:
    def layout_of(tensor: Any) -> tuple[Any, ...]:
        return tensor.device_mesh, tensor.placements, tensor.shape

    if not isinstance(out, DTensor) or layout_of(out) != layout_of(result):
        got = type(out).__name__
        if isinstance(out, DTensor):
            got = f"placements {out.placements} and shape {tuple(out.shape)}"
        expected = f"{name} must be a DTensor placed as x is, {result.placements}"
        raise error("invalid_argument", f"{o.operation}: {expected}, got {got}")


def call(name: str, text: str, outputs: Sequence[Any] | None, *inputs: Any) -> list[Tensor]:
    o, operator = decode(text), local.OPERATORS[name]
    inputs = (*inputs, *[None] * (len(operator.inputs) - len(inputs)))
    if outputs is None:
        return _RULES[name](o, *inputs)
    operator.refuse_lost_gradient(o, outputs, inputs)
    as_given = [
        output if out is None else output._replace(dtype=WORDS.get(out.dtype, "none"))
        for output, out in zip(o.outputs, outputs, strict=True)
    ]
    results = _RULES[name](decode(encode(o.operation, o.values, as_given)), *inputs)
    given = [each for each in zip(o.names, outputs, results, strict=True) if each[1] is not None]
    for each in given:
        _check_output(o, *each)
    for _, out, result in given:
        out.copy_(result)
    return [result if out is None else out for out, result in zip(outputs, results, strict=True)]


# Dynamo can't follow the core's rules, and the later tracers can.
torch.compiler.allow_in_graph(call)

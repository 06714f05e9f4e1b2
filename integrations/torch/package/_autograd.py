"""The operators' gradients. A norm saves only what it read: its statistics are measured again.

A backward pass calls operators too, so it takes their formulas when it is itself differentiated.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import compress, count
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from mortar._errors import error

from ._operators import (
    ADD,
    APPLY_ROPE,
    APPLY_ROPE_BACKWARD,
    NORM,
    NORM_BACKWARD,
    QK_NORM_ROPE,
    QK_NORM_ROPE_BACKWARD,
    ROPE,
    ROPE_BACKWARD,
    Operator,
    untracked_plain_norm,
)
from ._options import WORDS, Output, decode, encode

Gradient = tuple[str, int, "torch.dtype | None"]
"""Its name, the input of the backward operator whose shape it has, and its dtype if wanted."""


def _apply_of(function: type[Function]) -> Callable[..., Any]:
    """Without the wrapper for `torch.func`, which never comes this far."""
    return super(Function, function).apply  # type: ignore[misc, no-any-return]


def dense(gradient: Tensor) -> Tensor:
    """That of `y.sum()` is one number with strides of 0, which kernels would read one at a time."""
    return gradient if gradient.stride(-1) == 1 else gradient.contiguous()


def wanted(tensor: Tensor | None) -> torch.dtype | None:
    return tensor.dtype if tensor is not None and tensor.requires_grad else None


_KEPT = ("kind", "eps", "weight_offset", "axis", "pairing", "table", "rotary_dim", "rope", "layout")


@lru_cache(1024)
def _backward_text(forward: str, gradients: tuple[Gradient, ...]) -> str:
    options = decode(forward)
    outputs = [Output(name, "like", i, WORDS[dtype]) for name, i, dtype in gradients if dtype]
    return encode(options.operation, options.only(*_KEPT, "shift", "norm"), outputs)


def gradients_of(
    operator: Operator, forward: str, gradients: tuple[Gradient, ...], *inputs: Any
) -> list[Tensor | None]:
    results = iter(operator(_backward_text(forward, gradients), *inputs))
    return [None if dtype is None else next(results) for _, _, dtype in gradients]


def with_whole_rows(row: Sequence[int], *operands: Any) -> Sequence[Any]:
    """The core sums gradients into one shape that has whole rows. Autograd sums the rest."""
    shapes = [each.shape for each in operands if each is not None]
    if all(shape == shapes[0] and shape[-len(row) :] == row for shape in shapes):
        return operands
    try:
        shape = torch.broadcast_shapes(row, *shapes)
    except RuntimeError:
        return operands  # for the call to refuse
    return [
        each if each is None or each.dtype not in WORDS else each.float().expand(shape)
        for each in operands
    ]


# ---- Norms


@lru_cache(1024)
def _norm_plan(forward: str, bias: Any, needs: tuple[bool, ...]) -> tuple[str, itemgetter[Any]]:
    """The backward call, and what puts its results, and a None after them, in the right order."""
    gradients = (
        Output("dx", source=1),
        Output("dweight", source=2),
        Output("dbias", "like", 2, WORDS.get(bias, "none")),
    )
    options, places = decode(forward), count()
    text = encode(options.operation, options.only(*_KEPT), list(compress(gradients, needs[1:])))
    return text, itemgetter(*(next(places) if need else -1 for need in needs))


class _Norm(Function):
    @staticmethod
    def forward(ctx: Any, text: str, x: Tensor, weight: Any, bias: Any) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.plan = _norm_plan(text, None if bias is None else bias.dtype, ctx.needs_input_grad)
        return untracked_plain_norm(text, x, weight, bias)  # type: ignore[no-any-return]

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        text, in_order = ctx.plan
        return in_order([*NORM_BACKWARD(text, dense(dy), *ctx.saved_tensors), None])


class _FusedNorm(Function):
    """With a residual, statistics or codes."""

    @staticmethod
    def forward(
        ctx: Any, text: str, x: Tensor, residual: Any, weight: Any, bias: Any, *rest: Any
    ) -> Any:
        results = NORM.untracked_new(text, x, residual, weight, bias, *rest)
        names = decode(text).names
        ctx.text, ctx.unused = text, [None] * len(rest)
        ctx.y, ctx.sum = (
            names.index(name) if name in names else None for name in NORM.differentiable
        )
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(
            *(r for i, r in enumerate(results) if i not in (ctx.y, ctx.sum))
        )
        if ctx.y is not None:
            ctx.save_for_backward(x if residual is None else results[ctx.sum], weight)
            ctx.dtypes = wanted(x), wanted(residual), wanted(weight), wanted(bias)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *dys: Any) -> Any:
        dy = None if ctx.y is None else dys[ctx.y]
        dsum = None if ctx.sum is None else dys[ctx.sum]
        if dy is None:
            return None, dsum, dsum, None, None, *ctx.unused
        x, residual, weight, bias = ctx.dtypes
        shares = x == residual
        gradients = (
            ("dx", 1, x),
            ("dresidual", 1, None if shares else residual),
            ("dweight", 2, weight),
            ("dbias", 2, bias),
        )
        inputs = dense(dy), *ctx.saved_tensors, None if dsum is None else dense(dsum)
        dx, dresidual, *affine = gradients_of(NORM_BACKWARD, ctx.text, gradients, *inputs)
        return None, dx, dx if shares else dresidual, *affine, *ctx.unused


plain_norm, _fused_norm = _apply_of(_Norm), _apply_of(_FusedNorm)


def trainable_affine(x: Tensor, axis: int, offset: float, weight: Any, bias: Any) -> Sequence[Any]:
    """The backward operator takes the shape of both gradients from the weight."""
    if weight is None and wanted(bias):
        weight = torch.full_like(bias.detach(), 1 - offset)
    return with_whole_rows(x.shape[axis:], weight, bias)


def _norm(
    text: str, x: Tensor, residual: Any = None, weight: Any = None, bias: Any = None, *rest: Any
) -> Any:
    options = decode(text)
    values = options.values
    if rest and rest[0] is not None and "quant" not in values:
        expected = "stats must be used under torch.no_grad(), or x be a DTensor"
        raise error(
            "unsupported", f"{options.operation}: {expected}, as the gradient needs the other ranks"
        )
    row = x.shape[values["axis"] :]
    if not (
        (bias is None or (weight is not None and bias.shape == row))
        and (weight is None or weight.shape == row)
    ):
        weight, bias = trainable_affine(x, options.axis, options.weight_offset, weight, bias)
    if len(options.names) == 1:
        return (plain_norm(text, x, weight, bias),)
    return _fused_norm(text, x, residual, weight, bias, *rest)


class _Add(Function):
    @staticmethod
    def forward(ctx: Any, text: str, x: Tensor, residual: Tensor) -> Any:
        return tuple(ADD.untracked_new(text, x, residual))

    @staticmethod
    def backward(ctx: Any, dsum: Tensor) -> Any:
        return None, dsum, dsum


# ---- RoPE


def _scattered(gradients: Tensor, ids: Tensor, table: Tensor) -> Tensor:
    """A table's gradient, from those of the rows that the ids gathered.

    Of torch's two ways to add them up, each has a fixed order on one device only (N9).
    """
    (count, width), ids = table.shape, ids.flatten()
    rows = gradients.reshape(-1, width)
    if not rows.is_cuda:
        return rows.new_zeros(table.shape).index_add(0, ids, rows)
    # A bad id, which torch would end the process's CUDA work for, goes to a spare last row.
    spare = rows.new_zeros((count + 1, width))
    return spare.index_put((ids.clamp(-1, count),), rows, accumulate=True)[:count]


class _ApplyRope(Function):
    @staticmethod
    def forward(ctx: Any, text: str, x: Tensor, cos: Tensor, sin: Tensor, ids: Any) -> Any:
        results = APPLY_ROPE.untracked_new(text, x, cos, sin, ids)
        ctx.text = text
        ctx.gradients = ("dx", 0, wanted(x)), ("dcos", 1, wanted(cos)), ("dsin", 2, wanted(sin))
        ctx.save_for_backward(cos, sin, ids, x if cos.requires_grad or sin.requires_grad else None)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        cos, sin, ids, x = saved = ctx.saved_tensors
        dy = dense(dy)
        if ids is None or x is None:
            return (
                None,
                *gradients_of(APPLY_ROPE_BACKWARD, ctx.text, ctx.gradients, dy, *saved),
                None,
            )
        # The core gives a gradient for each row that the ids gather.
        of_x, *of_tables = ctx.gradients
        rows = [table.float()[ids.clamp(0, len(table) - 1)] for table in (cos, sin)]
        in_f32 = tuple((name, i, dtype and torch.float32) for name, i, dtype in of_tables)
        dx, *gathered = gradients_of(
            APPLY_ROPE_BACKWARD, ctx.text, (of_x, *in_f32), dy, *rows, None, x
        )
        return None, dx, *(None if g is None else _scattered(g, ids, cos) for g in gathered), None


_rotate_by_tables = _apply_of(_ApplyRope)


def _apply_rope(text: str, x: Tensor, cos: Any = None, sin: Any = None, ids: Any = None) -> Any:
    if ids is None and (wanted(cos) or wanted(sin)):
        cos, sin = with_whole_rows(cos.shape[-1:], cos, sin)
    return _rotate_by_tables(text, x, cos, sin, ids)


class _Rope(Function):
    @staticmethod
    def forward(ctx: Any, text: str, x: Tensor, positions: Tensor) -> Any:
        ctx.save_for_backward(positions)
        ctx.text, ctx.gradients = text, (("dx", 0, x.dtype),)
        return tuple(ROPE.untracked_new(text, x, positions))

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        (dx,) = gradients_of(ROPE_BACKWARD, ctx.text, ctx.gradients, dense(dy), *ctx.saved_tensors)
        return None, dx, None


class _QkNormRope(Function):
    @staticmethod
    def forward(ctx: Any, text: str, q: Tensor, k: Tensor, positions: Tensor, *weights: Any) -> Any:
        results = QK_NORM_ROPE.untracked_new(text, q, k, positions, *weights)
        ctx.save_for_backward(*((q, k) if decode(text).norm else (None, None)), positions, *weights)
        ctx.text = text
        ctx.gradients = (
            *(("dq", 2, wanted(q)), ("dk", 3, wanted(k))),
            *(("dq_weight", 5, wanted(weights[0])), ("dk_weight", 6, wanted(weights[1]))),
        )
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, dq_out: Tensor, dk_out: Tensor) -> Any:
        q, k, *rest = ctx.saved_tensors
        dys = dense(dq_out), dense(dk_out)
        heads = dys if q is None else (q, k)  # without the norm, only their shapes count
        dq, dk, *dweights = gradients_of(
            QK_NORM_ROPE_BACKWARD, ctx.text, ctx.gradients, *dys, *heads, *rest
        )
        return None, dq, dk, None, *dweights


_norm_and_rotate = _apply_of(_QkNormRope)


def _qk_norm_rope(
    text: str,
    q: Tensor,
    k: Any = None,
    positions: Any = None,
    q_weight: Any = None,
    k_weight: Any = None,
) -> Any:
    row = q.shape[-1:]
    weights = (
        w if w is None or w.shape == row else with_whole_rows(row, w)[0]
        for w in (q_weight, k_weight)
    )
    return _norm_and_rotate(text, q, k, positions, *weights)


NORM.with_gradient = _norm
ADD.with_gradient = _apply_of(_Add)
APPLY_ROPE.with_gradient = _apply_rope
ROPE.with_gradient = _apply_of(_Rope)
QK_NORM_ROPE.with_gradient = _qk_norm_rope

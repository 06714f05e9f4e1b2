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
from mortar._torch import is_intercepted

from ._operators import (
    ACTIVATE,
    ACTIVATE_BACKWARD,
    ADD,
    ADD_BACKWARD,
    APPLY_ROPE,
    APPLY_ROPE_BACKWARD,
    CROSS_ENTROPY,
    CROSS_ENTROPY_BACKWARD,
    NORM,
    NORM_BACKWARD,
    QK_NORM_ROPE,
    QK_NORM_ROPE_BACKWARD,
    ROPE,
    ROPE_BACKWARD,
    SOFTMAX,
    SOFTMAX_BACKWARD,
    Operator,
    untracked_plain_norm,
)
from ._options import SUM, WORDS, Output, decode, encode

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


def backward_values(forward: str) -> dict[str, Any]:
    """The options that a backward call shares with this one."""
    own = ("rounding", "out_dtype", "overwrite_logits")
    return {
        k: value
        for k, value in decode(forward).values.items()
        if not (k.endswith(own) or k.startswith("quant"))
    }


@lru_cache(1024)
def _backward_text(forward: str, gradients: tuple[Gradient, ...]) -> str:
    outputs = [Output(name, "like", i, WORDS[dtype]) for name, i, dtype in gradients if dtype]
    return encode(decode(forward).operation, backward_values(forward), outputs)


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


def _refuse_stats(text: str, stats: Tensor | None) -> None:
    if stats is not None:
        expected = "stats must be used under torch.no_grad(), or x be a DTensor"
        raise error(
            "unsupported",
            f"{decode(text).operation}: {expected}, as the gradient needs the other ranks",
        )


# ---- Norms


@lru_cache(1024)
def _norm_plan(forward: str, bias: Any, needs: tuple[bool, ...]) -> tuple[str, itemgetter[Any]]:
    """The backward call, and what puts its results, and a None after them, in the right order."""
    gradients = (
        Output("dx", source=1),
        Output("dweight", source=2),
        Output("dbias", "like", 2, WORDS.get(bias, "none")),
    )
    operation, places = decode(forward).operation, count()
    text = encode(operation, backward_values(forward), list(compress(gradients, needs[1:])))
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


def _through_add(needs: Sequence[bool], dsum: Any, x: Any, x_scale: Any) -> Sequence[Any]:
    """The gradients of x and x_scale, from the sum's."""
    if x_scale is None or dsum is None or not any(needs):
        return dsum if needs[0] else None, None
    gradients = (
        ("dx", 1, x.dtype if needs[0] else None),
        ("dx_scale", 2, x_scale.dtype if needs[1] else None),
    )
    return gradients_of(ADD_BACKWARD, SUM, gradients, dense(dsum), x, x_scale)


class _FusedNorm(Function):
    """With a residual, a gate, statistics or codes. It takes all of the operator's inputs."""

    @staticmethod
    def forward(
        ctx: Any, text: str, x: Tensor, residual: Any, weight: Any, bias: Any, *rest: Any
    ) -> Any:
        results = NORM.untracked_new(text, x, residual, weight, bias, *rest)
        names, (*_, x_scale, gate) = decode(text).names, rest
        ctx.text = text
        ctx.y, ctx.sum = (
            names.index(name) if name in names else None for name in ("out", "residual_out")
        )
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(
            *(r for i, r in enumerate(results) if i not in (ctx.y, ctx.sum))
        )
        of_norm = (
            x if residual is None else results[ctx.sum],
            weight,
            gate,
            None if gate is None else bias,
        )
        ctx.save_for_backward(
            None if x_scale is None else x, x_scale, *(() if ctx.y is None else of_norm)
        )
        ctx.dtypes = [wanted(each) for each in (x, residual, weight, bias, gate)]
        if x_scale is not None:  # then the norm gives only the sum's gradient
            ctx.dtypes[:2] = residual.dtype, residual.dtype
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *dys: Any) -> Any:
        dy = None if ctx.y is None else dys[ctx.y]
        dx = dresidual = dsum = None if ctx.sum is None else dys[ctx.sum]
        dweight = dbias = dgate = None
        term, x_scale, *of_norm = ctx.saved_tensors
        if dy is not None:
            x, residual, *others = ctx.dtypes
            gradients = (
                *(("dx", 1, x), ("dresidual", 1, None if x == residual else residual)),
                *zip(("dweight", "dbias", "dgate"), (2, 2, 6), others, strict=True),
            )
            seen, weight, *gated = of_norm
            inputs = (
                dense(dy),
                seen,
                weight,
                None if dsum is None else dense(dsum),
                None,
                None,
                *gated,
            )
            dx, dresidual, dweight, dbias, dgate = gradients_of(
                NORM_BACKWARD, ctx.text, gradients, *inputs
            )
            dresidual = dx if x == residual else dresidual
        needs = ctx.needs_input_grad
        dx, dx_scale = _through_add((needs[1], needs[-2]), dx, term, x_scale)
        return (
            None,
            dx,
            dresidual if needs[2] else None,
            dweight,
            dbias,
            *[None] * 5,
            dx_scale,
            dgate,
        )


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
    if rest and "quant" not in values:
        _refuse_stats(text, rest[0])
    row = x.shape[values["axis"] :]
    if not (
        (bias is None or (weight is not None and bias.shape == row))
        and (weight is None or weight.shape == row)
    ):
        weight, bias = trainable_affine(x, options.axis, options.weight_offset, weight, bias)
    *quantizer, x_scale, gate = rest + (None,) * (7 - len(rest))
    if len(options.names) == 1 and all(each is None for each in rest):
        return (plain_norm(text, x, weight, bias),)
    return _fused_norm(
        text, x, residual, weight, bias, *quantizer, _trainable_scale(x, x_scale), gate
    )


def _trainable_scale(x: Tensor, x_scale: Any) -> Any:
    return with_whole_rows(x.shape[-1:], x_scale)[0] if wanted(x_scale) else x_scale


class _Add(Function):
    @staticmethod
    def forward(ctx: Any, text: str, x: Tensor, residual: Tensor, x_scale: Any) -> Any:
        ctx.save_for_backward(None if x_scale is None else x, x_scale)
        return tuple(ADD.untracked_new(text, x, residual, x_scale))

    @staticmethod
    def backward(ctx: Any, dsum: Tensor) -> Any:
        dx, dx_scale = _through_add(ctx.needs_input_grad[1::2], dsum, *ctx.saved_tensors)
        return None, dx, dsum, dx_scale


_tracked_add = _apply_of(_Add)


def _add(text: str, x: Tensor, residual: Tensor, x_scale: Any = None) -> Any:
    return _tracked_add(text, x, residual, _trainable_scale(x, x_scale))


# ---- Activations


@lru_cache(1024)
def _is_plain_relu(text: str) -> bool:
    o = decode(text)
    return (
        o.kind == "relu"
        and o.x_limit is o.activation_limit is None
        and o.outputs[0].dtype == "none"
    )


class _Activate(Function):
    @staticmethod
    def forward(ctx: Any, text: str, x: Tensor, up: Any) -> Any:
        (y,) = ACTIVATE.untracked_new(text, x, up)
        # As in torch, a plain relu keeps its result, which the next layer keeps anyway.
        ctx.save_for_backward(y if up is None and _is_plain_relu(text) else x, up)
        ctx.text, ctx.gradients = text, (("dx", 1, wanted(x)), ("dup", 2, wanted(up)))
        return (y,)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        return None, *gradients_of(
            ACTIVATE_BACKWARD, ctx.text, ctx.gradients, dense(dy), *ctx.saved_tensors
        )


_tracked_activate = _apply_of(_Activate)


def _activate(text: str, x: Tensor, up: Any = None, *rest: Any) -> Any:
    if "quant" not in decode(text).values and (not rest or rest[-1] is None):
        return _tracked_activate(text, x, up)
    with torch.no_grad():
        return ACTIVATE.untracked_new(text, x, up, *rest)


# ---- Softmax and the loss


class _Softmax(Function):
    @staticmethod
    def forward(ctx: Any, text: str, x: Tensor) -> Any:
        (y,) = SOFTMAX.untracked_new(text, x)
        ctx.save_for_backward(y)
        ctx.text, ctx.gradients = text, (("dx", 1, x.dtype),)
        return (y,)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        return None, *gradients_of(
            SOFTMAX_BACKWARD, ctx.text, ctx.gradients, dense(dy), *ctx.saved_tensors
        )


_tracked_softmax = _apply_of(_Softmax)


def _softmax(text: str, x: Tensor, stats: Any = None) -> Any:
    _refuse_stats(text, stats)
    return _tracked_softmax(text, x)


class _CrossEntropy(Function):
    @staticmethod
    def forward(ctx: Any, text: str, logits: Tensor, targets: Tensor, stats: Any) -> Any:
        if stats is None:
            loss, stats = CROSS_ENTROPY.untracked_new(
                f"{text} stats_out=record,0,f32,-1", logits, targets
            )
        else:
            (loss,) = CROSS_ENTROPY.untracked_new(text, logits, targets, stats)
        ctx.save_for_backward(logits, targets, stats)
        ctx.text = text
        return (loss,)

    @staticmethod
    def backward(ctx: Any, dloss: Tensor) -> Any:
        logits, targets, stats = ctx.saved_tensors
        text = _backward_text(ctx.text, (("dlogits", 0, logits.dtype),))
        # A compiler plans its own memory, and a second derivative still needs the logits.
        is_plain = not (is_intercepted() or torch.is_grad_enabled()) and type(logits) is Tensor
        if not (decode(ctx.text).overwrite_logits and is_plain):
            return None, *CROSS_ENTROPY_BACKWARD(text, logits, targets, dloss, stats), None, None
        dlogits = logits.detach()
        CROSS_ENTROPY_BACKWARD.write(text, [dlogits], logits, targets, dloss, stats)
        return None, dlogits, None, None


_tracked_loss = _apply_of(_CrossEntropy)


def _cross_entropy(text: str, logits: Tensor, targets: Tensor, stats: Any = None) -> Any:
    options = decode(text)
    if stats is not None and options.first_column is None:
        expected = "first_column must be given beside stats, as the gradient needs it"
        raise error("invalid_argument", f"{options.operation}: {expected}, got None")
    return _tracked_loss(text, logits, targets, stats)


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
ADD.with_gradient = _add
ACTIVATE.with_gradient = _activate
SOFTMAX.with_gradient = _softmax
CROSS_ENTROPY.with_gradient = _cross_entropy
APPLY_ROPE.with_gradient = _apply_rope
ROPE.with_gradient = _apply_of(_Rope)
QK_NORM_ROPE.with_gradient = _qk_norm_rope

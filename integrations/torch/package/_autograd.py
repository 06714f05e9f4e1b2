"""The operators' gradients. A norm saves only what it read: its statistics are measured again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from mortar._errors import error

from ._operators import call, ops

Gradients = tuple["Tensor | None", ...]


def refuse_second_order() -> None:
    """torch's `once_differentiable` would let some second derivatives pass as zero."""
    if torch.is_grad_enabled():
        raise error(
            "unsupported", "mortar.torch: create_graph must be False, as the gradients have none"
        )


def _dense(gradient: Tensor) -> Tensor:
    """That of `y.sum()` is one number with strides of 0, which kernels would read one at a time."""
    return gradient if gradient.stride(-1) == 1 else gradient.contiguous()


def _like(tensor: Tensor, wanted: bool, dtype: torch.dtype | None = None) -> Tensor | None:
    return torch.empty_like(tensor, dtype=dtype) if wanted else None


class Summed:
    """Gradients of broadcast operands. The core wants them in one shape, with whole rows."""

    def __init__(self, like: Tensor, rows: Sequence[int], operands: Sequence[Any]) -> None:
        """An operand is a shape and a dtype, or None where its gradient is not wanted."""
        self.operands = operands
        shape = torch.broadcast_shapes(rows, *(each[0] for each in operands if each))
        self.outputs = [
            each and like.new_empty(shape, dtype=each[1] if each[0] == shape else torch.float32)
            for each in operands
        ]

    def results(self) -> list[Tensor | None]:
        return [
            each and output.sum_to_size(each[0]).to(each[1])
            for each, output in zip(self.operands, self.outputs, strict=True)
        ]


def described(tensor: Tensor | None) -> tuple[torch.Size, torch.dtype] | None:
    return None if tensor is None or not tensor.requires_grad else (tensor.shape, tensor.dtype)


def remember_norm(
    ctx: Any, seen: Tensor, weight: Tensor | None, bias: Tensor | None, options: Any
) -> None:
    """`options` starts with eps, kind, weight_offset, rounding and axis."""
    ctx.set_materialize_grads(False)
    ctx.affine = (described(weight), described(bias))
    ctx.options = (*options[:3], options[4])
    ctx.save_for_backward(seen, weight)


def norm_gradients(
    ctx: Any,
    saved: Sequence[Any],
    dy: Tensor,
    outputs: tuple[Tensor | None, Tensor | None],
    dsum: Tensor | None = None,
    stats: Tensor | None = None,
    add_up: Callable[[Tensor], Tensor] | None = None,
) -> list[Tensor | None]:
    """Writes dx and dresidual, and returns dweight and dbias. `add_up` sums over a row's ranks.

    The caller reads the saved tensors, since under checkpointing that can be done only once.
    """
    x, weight = saved
    sums = Summed(x, x.shape[ctx.options[-1] :], ctx.affine)
    inputs = (ops.norm_backward_into.default, _dense(dy), x, weight, dsum, *ctx.options, stats)
    if stats is None or add_up is None or outputs[0] is None:
        call(*inputs, None, *outputs, *sums.outputs, None)
        return sums.results()
    row_sums = stats.new_zeros((*stats.shape[:-1], 2))
    call(*inputs, None, None, None, *sums.outputs, row_sums)
    call(*inputs, add_up(row_sums), *outputs, None, None, None)
    return sums.results()


def _setup_norm(ctx: Any, inputs: Any, output: Tensor) -> None:
    remember_norm(ctx, inputs[0], inputs[1], inputs[2], inputs[3:])


def _norm(ctx: Any, dy: Tensor | None) -> Gradients:
    if dy is None:
        return ()
    saved = ctx.saved_tensors
    dx = _like(saved[0], ctx.needs_input_grad[0])
    return dx, *norm_gradients(ctx, saved, dy, (dx, None))


def _setup_add_norm(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.x_dtype = inputs[0].dtype
    remember_norm(ctx, output[1], inputs[2], inputs[3], inputs[4:])


def _add_norm(ctx: Any, dy: Tensor | None, dsum: Tensor | None) -> Gradients:
    if dy is None:
        return dsum, dsum
    total, _ = saved = ctx.saved_tensors
    wants_x, wants_residual = ctx.needs_input_grad[:2]
    shared = wants_x and ctx.x_dtype == total.dtype
    dx = _like(total, wants_x, ctx.x_dtype)
    dresidual = _like(total, wants_residual and not shared)
    affine = norm_gradients(ctx, saved, dy, (dx, dresidual), None if dsum is None else _dense(dsum))
    return dx, dx if shared else dresidual, *affine


def _add(ctx: Any, dsum: Tensor) -> Gradients:
    return dsum, dsum


def _setup_apply_rope(ctx: Any, inputs: Any, output: Tensor) -> None:
    x, cos, sin, position_ids = inputs[:4]
    ctx.x_dtype, ctx.options = x.dtype, inputs[4:7]
    ctx.save_for_backward(
        x if cos.requires_grad or sin.requires_grad else None, cos, sin, position_ids
    )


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


def _apply_rope(ctx: Any, dy: Tensor) -> Gradients:
    x, cos, sin, ids = ctx.saved_tensors
    dy = _dense(dy)
    dx = _like(dy, ctx.needs_input_grad[0], ctx.x_dtype)
    tables: list[Any] = [described(cos), described(sin)]
    if ids is not None:
        tables = [each and ((*ids.shape, cos.shape[-1]), torch.float32) for each in tables]
    sums = Summed(dy, cos.shape[-1:], tables)
    call(
        ops.apply_rope_backward_into.default, dy, x, cos, sin, ids, *ctx.options, dx, *sums.outputs
    )
    if ids is None:
        return dx, *sums.results()
    return dx, *(None if rows is None else _scattered(rows, ids, cos) for rows in sums.results())


def _setup_rope(ctx: Any, inputs: Any, output: Tensor) -> None:
    ctx.x_dtype, ctx.options = inputs[0].dtype, inputs[2:5]
    ctx.save_for_backward(inputs[1])


def _rope(ctx: Any, dy: Tensor) -> Gradients:
    dy = _dense(dy)
    dx = torch.empty_like(dy, dtype=ctx.x_dtype)
    call(ops.rope_backward_into.default, dy, *ctx.saved_tensors, *ctx.options, dx)
    return (dx,)


def _setup_qk_norm_rope(ctx: Any, inputs: Any, output: Any) -> None:
    q, k, q_weight, k_weight, positions = inputs[:5]
    ctx.dtypes, ctx.options = (q.dtype, k.dtype), inputs[5:10]
    normed = (q, k) if inputs[7] else (None, None)
    ctx.save_for_backward(*normed, q_weight, k_weight, positions)


def _qk_norm_rope(ctx: Any, dq_out: Tensor, dk_out: Tensor) -> Gradients:
    q, k, q_weight, k_weight, positions = ctx.saved_tensors
    dys = (_dense(dq_out), _dense(dk_out))
    dxs = [_like(dys[i], ctx.needs_input_grad[i], ctx.dtypes[i]) for i in (0, 1)]
    sums = [Summed(dq_out, dq_out.shape[-1:], [described(each)]) for each in (q_weight, k_weight)]
    # Without the norm, only the shapes of q and k count.
    inputs = (*dys, *(dys if q is None else (q, k)), q_weight, k_weight, positions, *ctx.options)
    call(ops.qk_norm_rope_backward_into.default, *inputs, *dxs, *sums[0].outputs, *sums[1].outputs)
    return *dxs, *sums[0].results(), *sums[1].results()


def _register(name: str, backward: Callable[..., Gradients], setup: Any = None) -> None:
    def padded(ctx: Any, *gradients: Tensor | None) -> Gradients:
        refuse_second_order()
        results = backward(ctx, *gradients)
        return results + (None,) * (len(ctx.needs_input_grad) - len(results))

    torch.library.register_autograd(f"mortar::{name}", padded, setup_context=setup)


_register("norm", _norm, _setup_norm)
_register("add_norm", _add_norm, _setup_add_norm)
_register("add", _add)
_register("apply_rope", _apply_rope, _setup_apply_rope)
_register("rope", _rope, _setup_rope)
_register("qk_norm_rope", _qk_norm_rope, _setup_qk_norm_rope)

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, get_args

import torch
from torch import Tensor

import mortar
from mortar._arrays import DTypeLike
from mortar._errors import error
from mortar._norms import NormRounding
from mortar._rope import Layout, Pairing, RopeRounding, Table

from . import _autograd  # noqa: F401 - registers the gradients
from ._arguments import (
    as_indices,
    as_tensor,
    code_of,
    dtype_of,
    float_code,
    float_output,
    pair,
    size_or_default,
)
from ._operators import call, call_twin, is_sharded, needs_gradient, ops, overwrite

_MODES = get_args(Pairing)


def from_tables(
    operation: str,
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    ids: Tensor | None,
    options: tuple[int, int, int, int],
    out: Tensor | None,
    out_dtype: DTypeLike | None,
) -> Any:
    """`options` is the pairing, table, rotary_dim and rounding, as the operators take them."""
    if is_sharded(operation, x, cos, sin, ids, out):
        from . import _sharded

        return _sharded.from_tables(operation, x, cos, sin, ids, options, out, out_dtype)
    wants_gradient = needs_gradient(x, cos, sin)
    operands, code = (x, cos, sin, ids, *options), float_code(operation, out_dtype)
    if out is None:
        return call_twin(wants_gradient, ops.apply_rope, ops.apply_rope_no_grad, *operands, code)
    overwrite(operation, wants_gradient, out)
    call(ops.apply_rope_into.default, *operands, float_output(operation, x, out, code))
    return out


def apply_rope(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    pairing: Pairing = "half",
    table: Table = "column",
    rotary_dim: int | None = None,
    position_ids: Tensor | Sequence[int] | None = None,
    rounding: RopeRounding = "once",
    out: Tensor | None = None,
    out_dtype: DTypeLike | None = None,
) -> Any:
    """As `mortar.apply_rope`."""
    operation = "apply_rope"
    options = (
        code_of(operation, "pairing", pairing),
        code_of(operation, "table", table),
        size_or_default(operation, "rotary_dim", rotary_dim),
        code_of(operation, "rounding", rounding),
    )
    return from_tables(operation, x, cos, sin, as_indices(position_ids), options, out, out_dtype)


def rotary_position_embedding(x: Tensor, cos: Tensor, sin: Tensor, mode: int = 0) -> Any:
    """RoPE with Ascend's modes: 0 is half, 1 interleave, 2 quarter and 3 interleave-half."""
    operation = "rotary_position_embedding"
    if mode not in range(len(_MODES)):
        raise error("invalid_argument", f"{operation}: mode must be from 0 to 3, got {mode!r}")
    return from_tables(operation, x, cos, sin, None, (mode, 0, 0, 0), None, None)


def from_positions(
    operation: str,
    rope: mortar.Rope,
    x: Tensor,
    positions: Tensor,
    layout: Layout,
    rounding: RopeRounding,
    out: Tensor | None,
    out_dtype: DTypeLike | None,
) -> Any:
    options = (
        code_of(operation, "layout", layout),
        operation == "shift",
        code_of(operation, "rounding", rounding),
    )
    if is_sharded(operation, x, positions, out):
        from . import _sharded

        return _sharded.from_positions(
            operation, rope, x, positions, layout, rounding, out, out_dtype
        )
    wants_gradient = needs_gradient(x)
    operands, code = (x, positions, rope._traits[0], *options), float_code(operation, out_dtype)
    if out is None:
        return call_twin(wants_gradient, ops.rope, ops.rope_no_grad, *operands, code)
    overwrite(operation, wants_gradient, out)
    call(ops.rope_into.default, *operands, float_output(operation, x, out, code))
    return out


class Rope(mortar.Rope):
    """As `mortar.Rope`, and made in the same ways."""

    __slots__ = ()

    def __call__(
        self,
        x: Tensor,
        positions: Tensor | Sequence[int],
        *,
        layout: Layout = "bshd",
        rounding: RopeRounding = "once",
        out: Tensor | None = None,
        out_dtype: DTypeLike | None = None,
    ) -> Any:
        return from_positions(
            "rope", self, x, as_indices(positions), layout, rounding, out, out_dtype
        )

    def shift(
        self,
        x: Tensor,
        delta: Tensor | Sequence[int] | int,
        *,
        layout: Layout = "bshd",
        out: Tensor | None = None,
        out_dtype: DTypeLike | None = None,
    ) -> Any:
        if isinstance(delta, int):
            # A layout or a shape that makes no sense is left for the call to refuse.
            sizes = dict(zip(layout, x.shape, strict=False))
            tokens, num_axes = sizes.get("s", sizes.get("t", 1)), self._traits[2]
            delta = as_tensor(delta, torch.int64, x).expand(
                (num_axes, tokens) if num_axes > 1 else (tokens,)
            )
        return from_positions("shift", self, x, as_indices(delta), layout, "once", out, out_dtype)

    def tables(
        self,
        positions: Tensor | Sequence[int],
        *,
        table: Table = "column",
        dtype: DTypeLike = "f32",
    ) -> tuple[Tensor, Tensor]:
        given = as_indices(positions)
        if is_sharded("tables", given):
            from . import _sharded

            return _sharded.tables(self, given, table, dtype)
        text, rotary_dim, num_axes = self._traits
        shape = (
            *given.shape[1 if num_axes > 1 else 0 :],
            rotary_dim // 2 if table == "pair" else rotary_dim,
        )
        cos = given.new_empty(shape, dtype=dtype_of(float_code("tables", dtype), given))
        sin = torch.empty_like(cos)
        call(ops.tables_into.default, given, text, code_of("tables", "table", table), cos, sin)
        return cos, sin


def qk_norm_rope(
    q: Tensor,
    k: Tensor,
    rope: mortar.Rope,
    positions: Tensor | Sequence[int],
    *,
    norm: bool = True,
    q_weight: Tensor | None = None,
    k_weight: Tensor | None = None,
    eps: float = 1e-6,
    weight_offset: float = 0.0,
    layout: Layout = "bshd",
    norm_rounding: NormRounding = "once",
    rope_rounding: RopeRounding = "once",
    v: Tensor | None = None,
    k_cache: Tensor | None = None,
    v_cache: Tensor | None = None,
    slots: Tensor | Sequence[int] | None = None,
    k_scale: Tensor | float | None = None,
    v_scale: Tensor | float | None = None,
    out: tuple[Tensor, Tensor] | None = None,
    out_dtype: DTypeLike | None = None,
) -> Any:
    """As `mortar.qk_norm_rope`. Caches are for inference, on local tensors."""
    operation = "qk_norm_rope"
    if not isinstance(rope, mortar.Rope):
        raise error(
            "invalid_argument", f"{operation}: rope must be a Rope, got {type(rope).__name__}"
        )
    q_out, k_out = pair(operation, out, "q, k")
    given = as_indices(positions)
    options = (
        *(rope._traits[0], code_of(operation, "layout", layout), bool(norm), eps, weight_offset),
        code_of(operation, "norm_rounding", norm_rounding),
        code_of(operation, "rope_rounding", rope_rounding),
    )
    scales = (as_tensor(k_scale, torch.float32, q), as_tensor(v_scale, torch.float32, q))
    caching = (v, as_indices(slots), *scales, k_cache, v_cache)
    caches = any(each is not None for each in caching)
    if is_sharded(operation, q, k, q_weight, k_weight, given, q_out, k_out, *caching):
        from . import _sharded

        if caches:
            raise error(
                "unsupported", f"{operation}: caches must go with local tensors, got a DTensor"
            )
        parts = (("q", q, q_weight, q_out), ("k", k, k_weight, k_out))
        return tuple(
            _sharded.heads(rope, given, layout, options, out_dtype, *part) for part in parts
        )

    wants_gradient = needs_gradient(q, k, q_weight, k_weight, v)
    operands, code = (q, k, q_weight, k_weight, given, *options), float_code(operation, out_dtype)
    if out is None and not caches:
        return call_twin(
            wants_gradient, ops.qk_norm_rope, ops.qk_norm_rope_no_grad, *operands, code
        )
    overwrite(operation, wants_gradient, q_out, k_out, k_cache, v_cache)
    outputs = float_output(operation, q, q_out, code), float_output(operation, k, k_out, code)
    call(ops.qk_norm_rope_into.default, *operands, *caching, *outputs)
    return outputs

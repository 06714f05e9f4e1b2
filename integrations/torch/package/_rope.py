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

from ._arguments import as_indices, as_tensor, check_out_dtype, pair, require_tensor
from ._calls import call, write
from ._operators import APPLY_ROPE, QK_NORM_ROPE, ROPE, TABLES, WRITE_CACHE, Operator
from ._options import Output, encode, float_word, real, remembered, size, word

_MODES = get_args(Pairing)


def _rotate(operator: Operator, text: str, out: Any, out_dtype: Any, *inputs: Any) -> Tensor:
    if out is None:
        return call(operator, text, *inputs)[0]
    if out_dtype is not None:
        check_out_dtype(text.split()[0], out, out_dtype)
    return write(operator, text, [out], *inputs)[0]


@remembered
def describe_tables(
    operation: str,
    pairing: Pairing,
    table: Table,
    rotary_dim: int | None,
    rounding: RopeRounding,
    out_dtype: DTypeLike | None,
    rule: str = "like",
) -> str:
    values = {
        "pairing": word(operation, "pairing", pairing, Pairing),
        "table": word(operation, "table", table, Table),
        "rotary_dim": size(operation, "rotary_dim", rotary_dim),
        "rounding": word(operation, "rounding", rounding, RopeRounding),
    }
    return encode(operation, values, [Output("out", rule, 0, float_word(operation, out_dtype))])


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
) -> Tensor:
    """Rotates the first `rotary_dim` columns of each head by given tables, and copies the rest.

    The tables have an entry per rotated column, or per pair, and broadcast against x's leading
    axes. With `position_ids` they are `[positions, width]`, and the ids broadcast instead.
    `rounding="each_step"` rounds the tables and both products to x's dtype, as transformers does.
    x and both tables get gradients.
    """
    text = describe_tables("apply_rope", pairing, table, rotary_dim, rounding, out_dtype)
    return _rotate(APPLY_ROPE, text, out, out_dtype, x, cos, sin, as_indices(position_ids))


def rotary_position_embedding(x: Tensor, cos: Tensor, sin: Tensor, mode: int = 0) -> Tensor:
    """RoPE with Ascend's modes: 0 is half, 1 interleave, 2 quarter and 3 interleave-half."""
    operation = "rotary_position_embedding"
    if mode not in range(len(_MODES)):
        raise error("invalid_argument", f"{operation}: mode must be from 0 to 3, got {mode!r}")
    text = describe_tables(operation, _MODES[mode], "column", None, "once", None)
    return call(APPLY_ROPE, text, x, cos, sin)[0]


@remembered
def _describe_positions(
    operation: str, rope: str, layout: Layout, rounding: RopeRounding, out_dtype: DTypeLike | None
) -> str:
    values = {
        "layout": word(operation, "layout", layout, Layout),
        "rounding": word(operation, "rounding", rounding, RopeRounding),
        "shift": operation == "shift",
        "rope": rope,
    }
    return encode(operation, values, [Output("out", dtype=float_word(operation, out_dtype))])


@remembered
def _describe_new_tables(traits: tuple[str, int, int], table: Table, dtype: DTypeLike) -> str:
    rope, rotary_dim, num_axes = traits
    width = size("tables", "rotary_dim", rotary_dim // 2 if table == "pair" else rotary_dim) or 0
    rule, made = "axes_table" if num_axes > 1 else "table", float_word("tables", dtype, "dtype")
    values = {"table": word("tables", "table", table, Table), "rope": rope}
    return encode("tables", values, [Output(name, rule, 0, made, width) for name in ("cos", "sin")])


class Rope(mortar.Rope):
    """RoPE from positions, with a gradient. It is made in the same ways as a `mortar.Rope`."""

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
    ) -> Tensor:
        """Positions are `[S]` or `[B, S]`, after the position axis where `num_axes` is above 1."""
        text = _describe_positions("rope", self._traits[0], layout, rounding, out_dtype)
        return _rotate(ROPE, text, out, out_dtype, x, as_indices(positions))

    def shift(
        self,
        x: Tensor,
        delta: Tensor | Sequence[int] | int,
        *,
        layout: Layout = "bshd",
        out: Tensor | None = None,
        out_dtype: DTypeLike | None = None,
    ) -> Tensor:
        """Rotates an earlier output further, without the gain. One integer moves every token."""
        text = _describe_positions("shift", self._traits[0], layout, "once", out_dtype)
        if isinstance(delta, int):
            # A shape that makes no sense is left for the call to refuse.
            sizes = dict(zip(layout, require_tensor("shift", "x", x).shape, strict=False))
            tokens, num_axes = sizes.get("s", sizes.get("t", 1)), self._traits[2]
            delta = as_tensor(delta, torch.int64, x).expand(
                (num_axes, tokens) if num_axes > 1 else (tokens,)
            )
        return _rotate(ROPE, text, out, out_dtype, x, as_indices(delta))

    def tables(
        self,
        positions: Tensor | Sequence[int],
        *,
        table: Table = "column",
        dtype: DTypeLike = "f32",
    ) -> tuple[Tensor, Tensor]:
        """The cos and sin that `apply_rope` takes, with the gain in them."""
        text = _describe_new_tables(self._traits, table, dtype)
        cos, sin = call(TABLES, text, as_indices(positions))
        return cos, sin


@remembered
def _describe_heads(options: tuple[Any, ...], has_k_cache: bool, has_v_cache: bool) -> str:
    operation = "qk_norm_rope"
    rope, norm, eps, weight_offset, layout, norm_rounding, rope_rounding, out_dtype = options
    values = {
        "norm": bool(norm),
        "eps": real(operation, "eps", eps),
        "weight_offset": real(operation, "weight_offset", weight_offset),
        "layout": word(operation, "layout", layout, Layout),
        "norm_rounding": word(operation, "norm_rounding", norm_rounding, NormRounding),
        "rope_rounding": word(operation, "rope_rounding", rope_rounding, RopeRounding),
        "rope": rope,
    }
    dtype = float_word(operation, out_dtype)
    caches = ["k_cache"] * has_k_cache + ["v_cache"] * has_v_cache
    heads = [Output("q_out", "like", 0, dtype), Output("k_out", "like", 1, dtype)]
    return encode(operation, values, heads + [Output(name, "given") for name in caches])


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
) -> tuple[Tensor, Tensor]:
    """RMSNorm over each head of q and k, then `rope`, then k and v into their caches, in one pass.

    q, k and the weights get gradients. Caches are for inference, on local tensors, and are
    `[blocks, block_size, heads, dim]`. Each token has a slot, `block * block_size + offset`, or -1
    for padding. An fp8 or int8 cache holds values over their scale. `out=(q, k)` is in place.
    """
    operation = "qk_norm_rope"
    if not isinstance(rope, mortar.Rope):
        raise error(
            "invalid_argument", f"{operation}: rope must be a Rope, got {type(rope).__name__}"
        )
    options = (
        rope._traits[0],
        norm,
        eps,
        weight_offset,
        layout,
        norm_rounding,
        rope_rounding,
        out_dtype,
    )
    text = _describe_heads(options, k_cache is not None, v_cache is not None)
    inputs = q, k, as_indices(positions), q_weight, k_weight
    if out is None and v is k_cache is v_cache is slots is k_scale is v_scale is None:
        results = call(QK_NORM_ROPE, text, *inputs)
        return results[0], results[1]
    outputs = [*pair(operation, out, "q, k")]
    for given in outputs if out_dtype is not None else ():
        check_out_dtype(operation, given, out_dtype)
    outputs += [cache for cache in (k_cache, v_cache) if cache is not None]
    scales = as_tensor(k_scale, torch.float32, q), as_tensor(v_scale, torch.float32, q)
    results = write(QK_NORM_ROPE, text, outputs, *inputs, v, as_indices(slots), *scales)
    return results[0], results[1]


@remembered
def _describe_caches(layout: str, has_v_cache: bool) -> str:
    values = {"layout": word("write_cache", "layout", layout, Layout)}
    caches = ["k_cache"] + ["v_cache"] * has_v_cache
    return encode("write_cache", values, [Output(name, "given") for name in caches])


def write_cache(
    k: Tensor,
    v: Tensor | None,
    *,
    k_cache: Tensor,
    v_cache: Tensor | None,
    slots: Tensor | Sequence[int],
    k_scale: Tensor | float | None = None,
    v_scale: Tensor | float | None = None,
    layout: Layout = "bshd",
) -> None:
    """Copies each token's k and v to its slot, as `qk_norm_rope` ends by doing.

    It is for inference in layers without RoPE, on local tensors. v and its cache may both be None.
    """
    caches = [
        require_tensor("write_cache", "k_cache", k_cache),
        *([] if v_cache is None else [v_cache]),
    ]
    scales = as_tensor(k_scale, torch.float32, k), as_tensor(v_scale, torch.float32, k)
    text = _describe_caches(layout, v_cache is not None)
    write(WRITE_CACHE, text, caches, k, v, as_indices(slots), *scales)

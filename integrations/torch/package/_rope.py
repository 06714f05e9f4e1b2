"""RoPE from positions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor

import mortar
from mortar._arrays import DTypeLike
from mortar._errors import error
from mortar._rope import Angles, Layout, Pairing, RopeRounding, Table

from ._apply_rope import Rotation, joined
from ._arguments import as_indices, as_tensor, require_tensor
from ._autograd import (
    OneCall,
    apply_of,
    plan,
)
from ._calls import call, register, write_one
from ._formulas import Results, wide
from ._mesh import Operand, Shards
from ._operators import Operator
from ._options import (
    Options,
    Output,
    encode,
    float_word,
    remembered,
    size,
    word,
)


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
        if out is None:
            return call(ROPE, text, x, as_indices(positions))[0]
        return write_one(ROPE, text, out, out_dtype, x, as_indices(positions))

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
            shape = (num_axes, tokens) if num_axes > 1 else (tokens,)
            delta = as_tensor(delta, torch.int64, x).expand(shape)
        if out is None:
            return call(ROPE, text, x, as_indices(delta))[0]
        return write_one(ROPE, text, out, out_dtype, x, as_indices(delta))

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


# ---- Formulas


class Spectrum(NamedTuple):
    """The arguments of `Rope.from_frequencies`."""

    head_dim: int
    frequencies: list[float]
    axes: list[int]
    num_axes: int
    gain: float
    pairing: Pairing
    angles: Angles


@lru_cache(64)
def spectrum_of(text: str) -> Spectrum:
    numbers = np.frombuffer(bytes.fromhex(text), ">f8").tolist()
    head_dim, pairing, angles, num_axes, gain, *rest = numbers
    frequencies, axes = rest[: len(rest) // 2], list(map(int, rest[len(rest) // 2 :]))
    words = get_args(Pairing)[int(pairing)], get_args(Angles)[int(angles)]
    return Spectrum(int(head_dim), frequencies, axes, int(num_axes), gain, *words)


def _cos_sin(o: Options, positions: Tensor) -> tuple[Tensor, Tensor]:
    """With an entry per pair."""
    rope = spectrum_of(o.rope)
    along = positions.movedim(0, -1)[..., rope.axes] if rope.num_axes > 1 else positions[..., None]
    dtype = torch.float64 if rope.angles == "exact" else torch.float32
    angles = along.to(dtype) * torch.tensor(rope.frequencies, dtype=dtype, device=along.device)
    reduced, gain = wide(angles.double() % math.tau), 1 if o.shift else rope.gain
    return gain * reduced.cos(), gain * reduced.sin()


def from_positions(o: Options, x: Tensor, positions: Tensor) -> Rotation:
    def lined_up(table: Tensor) -> Tensor:
        by_batch = table if table.dim() == 3 or o.layout == "thd" else table[None]
        tokens = by_batch.transpose(0, 1) if o.layout == "sbhd" else by_batch
        return tokens.unsqueeze(o.layout.index("h"))

    rope = spectrum_of(o.rope)
    if x.dim() != len(o.layout) or x.shape[-1] != rope.head_dim:
        expected = f"each tensor must be {o.layout} with heads of {rope.head_dim}"
        raise error("invalid_shape", f"{o.operation}: {expected}, got shape {tuple(x.shape)}")
    cos, sin = map(lined_up, _cos_sin(o, positions))
    # A shift takes an earlier output, whose columns have been moved already.
    return Rotation(cos, sin, rope.pairing.removeprefix("interleave_" if o.shift else ""), "pair")


def _formula(o: Options, x: Tensor, positions: Tensor) -> Results:
    return {"out": from_positions(o, x, positions).forward(x, o.rounding)}


def _backward_formula(o: Options, dy: Tensor, positions: Tensor) -> Results:
    return {"dx": from_positions(o, dy, positions).backward(dy)}


def _tables_formula(o: Options, positions: Tensor) -> Results:
    cos, sin = _cos_sin(o, positions)
    if o.table == "column":
        written = spectrum_of(o.rope).pairing.removeprefix("interleave_")
        cos, sin = joined(cos, cos, written), joined(sin, sin, written)
    return {"cos": cos, "sin": sin}


# ---- Autograd


class _Rotate(OneCall):
    @staticmethod
    def forward(ctx: Any, text: str, x: Tensor, positions: Tensor) -> Any:
        results = ROPE.untracked_new(text, x, positions)
        ctx.save_for_backward(positions)
        ctx.plan = plan(ROPE_BACKWARD, text, None, ("dx", "dy", x.dtype), None)
        return tuple(results)


# ---- DTensors


def positions_operand(o: Options, positions: Tensor) -> Operand:
    """They are [S] or [B, S], after the position axis if there is one."""
    given = positions.dim() - (1 if spectrum_of(o.rope).num_axes > 1 else 0)
    tokens = [o.layout.find("b"), max(o.layout.find("s"), 0)][-given:] if given > 0 else []
    axes = [-1] * (positions.dim() - len(tokens)) + tokens
    return "delta" if o.shift else "positions", positions, axes


def _sharded(o: Options, x: Tensor, positions: Tensor) -> list[Tensor]:
    shards = Shards(o.operation, 1, ("x", x), positions_operand(o, positions))
    return [shards.like_x(*ROPE(o.text, shards.x, *shards.others))]


def _tables_sharded(o: Options, positions: Any) -> list[Tensor]:
    shards = Shards(o.operation, 0, ("positions", positions))
    skipped = 1 if spectrum_of(o.rope).num_axes > 1 else 0
    moved = {i: positions.placements[i].dim - skipped for i in shards.splitting(0)}
    if any(axis < 0 for axis in moved.values()):
        expected = "positions must have its first axis replicated"
        shards.refuse(f"{expected}, got placements {positions.placements}")
    shape = o.outputs[0].shape_beside(positions.shape)
    return [shards.placed(each, shape, moved) for each in TABLES(o.text, shards.x)]


# ---- The operators

ROPE = register(
    Operator("rope", ["out"], formula=_formula, with_gradient=apply_of(_Rotate), sharded=_sharded)
)
ROPE_BACKWARD = register(Operator("rope_backward", ["dx"], formula=_backward_formula))
TABLES = register(Operator("tables", formula=_tables_formula, sharded=_tables_sharded))

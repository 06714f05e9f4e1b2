"""RoPE by tables that the caller gives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, get_args

import torch
from torch import Tensor

from mortar._arrays import DTypeLike
from mortar._errors import error
from mortar._rope import Pairing, RopeRounding, Table

from ._arguments import as_indices
from ._autograd import (
    OneCall,
    apply_of,
    dense,
    plan,
    wanted,
    with_whole_rows,
)
from ._calls import call, register, write_one
from ._formulas import Results, rounded, wide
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

_MODES = get_args(Pairing)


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
    inputs = x, cos, sin, as_indices(position_ids)
    if out is None:
        return call(APPLY_ROPE, text, *inputs)[0]
    return write_one(APPLY_ROPE, text, out, out_dtype, *inputs)


def rotary_position_embedding(x: Tensor, cos: Tensor, sin: Tensor, mode: int = 0) -> Tensor:
    """RoPE with Ascend's modes: 0 is half, 1 interleave, 2 quarter and 3 interleave-half."""
    operation = "rotary_position_embedding"
    if mode not in range(len(_MODES)):
        raise error("invalid_argument", f"{operation}: mode must be from 0 to 3, got {mode!r}")
    text = describe_tables(operation, _MODES[mode], "column", None, "once", None)
    return call(APPLY_ROPE, text, x, cos, sin)[0]


# ---- Formulas


def _split(x: Tensor, pairing: str) -> tuple[Tensor, Tensor]:
    """The pairs' first members, and their second."""
    runs = {"half": 1, "quarter": 2}.get(pairing, x.shape[-1] // 2)
    members = x.reshape(*x.shape[:-1], runs, 2, x.shape[-1] // (2 * runs))
    a, b = (members.select(-2, i).reshape(*x.shape[:-1], x.shape[-1] // 2) for i in (0, 1))
    return a, b


def joined(a: Tensor, b: Tensor, pairing: str) -> Tensor:
    runs = {"half": 1, "quarter": 2}.get(pairing, a.shape[-1])
    shape = (*a.shape[:-1], runs, a.shape[-1] // runs)
    members = torch.stack([a.reshape(shape), b.reshape(shape)], -2)
    return members.reshape(*a.shape[:-1], 2 * a.shape[-1])


class Rotation:
    def __init__(self, cos: Tensor, sin: Tensor, pairing: str, table: str) -> None:
        self.read, self.by_pair = pairing, table == "pair"
        self.written = "half" if pairing == "interleave_half" else pairing
        self.width = cos.shape[-1] * (2 if self.by_pair else 1)
        self.cos, self.sin = (
            (each, each) if self.by_pair else _split(each, self.written)
            for each in (wide(cos), wide(sin))
        )

    def _members(self, x: Tensor, pairing: str) -> tuple[Tensor, Tensor]:
        return _split(x.narrow(-1, 0, self.width), pairing)

    def _head(self, a: Tensor, b: Tensor, pairing: str, x: Tensor) -> Tensor:
        rotated, rest = joined(a, b, pairing), x.shape[-1] - self.width
        return torch.cat([rotated, x.narrow(-1, self.width, rest)], -1) if rest else rotated

    def forward(self, x: Tensor, rounding: str) -> Tensor:
        step, x = x.dtype if rounding == "each_step" else None, wide(x)
        a, b = self._members(x, self.read)

        def times(member: Tensor, entry: Tensor) -> Tensor:
            return rounded(member * rounded(entry, step), step)

        first = times(a, self.cos[0]) - times(b, self.sin[0])
        return self._head(first, times(b, self.cos[1]) + times(a, self.sin[1]), self.written, x)

    def backward(self, dy: Tensor) -> Tensor:
        dy = wide(dy)
        a, b = self._members(dy, self.written)
        first = a * self.cos[0] + b * self.sin[1]
        return self._head(first, b * self.cos[1] - a * self.sin[0], self.read, dy)

    def table_gradients(self, dy: Tensor, x: Tensor) -> Results:
        da, db = self._members(wide(dy), self.written)
        a, b = self._members(wide(x), self.read)
        return {
            name: first + second if self.by_pair else joined(first, second, self.written)
            for name, first, second in (("dcos", da * a, db * b), ("dsin", -da * b, db * a))
        }


def _from_tables(o: Options, x: Tensor, cos: Tensor, sin: Tensor, ids: Tensor | None) -> Rotation:
    if ids is not None:  # plain indexing would wrap a negative id around
        cos, sin = (torch.nn.functional.embedding(ids, each) for each in (cos, sin))
    rotation = Rotation(cos, sin, o.pairing, o.table)
    if rotation.width != (o.rotary_dim or x.shape[-1]):
        expected = f"cos and sin must cover {o.rotary_dim or x.shape[-1]} columns"
        raise error("invalid_shape", f"{o.operation}: {expected}, got shape {tuple(cos.shape)}")
    return rotation


def _formula(o: Options, x: Tensor, cos: Tensor, sin: Tensor, position_ids: Any) -> Results:
    return {"out": _from_tables(o, x, cos, sin, position_ids).forward(x, o.rounding)}


def _backward_formula(
    o: Options, dy: Tensor, cos: Tensor, sin: Tensor, position_ids: Any, x: Any
) -> Results:
    rotation = _from_tables(o, dy, cos, sin, position_ids)
    return {"dx": rotation.backward(dy)} | ({} if x is None else rotation.table_gradients(dy, x))


# ---- Autograd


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


class _ApplyRope(OneCall):
    @staticmethod
    def forward(ctx: Any, text: str, x: Tensor, cos: Tensor, sin: Tensor, ids: Any) -> Any:
        results = APPLY_ROPE.untracked_new(text, x, cos, sin, ids)
        _, _, dcos, dsin, _ = ctx.needs_input_grad
        ctx.save_for_backward(cos, sin, ids, x if dcos or dsin else None)
        gradients = ("dx", "dy", wanted(x)), ("dcos", "cos", dcos), ("dsin", "sin", dsin)
        ctx.plan = plan(APPLY_ROPE_BACKWARD, text, None, *gradients, None)
        return tuple(results)


class _GatheringRope(_ApplyRope):
    """For tables that need gradients. The core gives one for each row that the ids gather."""

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        cos, sin, ids, x = ctx.saved_tensors
        rows = [table.float()[ids.clamp(0, len(table) - 1)] for table in (cos, sin)]
        _, dx, *gathered, _ = ctx.plan.run(dense(dy), *rows, None, x)
        return None, dx, *(None if g is None else _scattered(g, ids, cos) for g in gathered), None


_apply_rope, _gathering_rope = apply_of(_ApplyRope), apply_of(_GatheringRope)


def _with_gradient(text: str, x: Tensor, cos: Any = None, sin: Any = None, ids: Any = None) -> Any:
    if not (wanted(cos) or wanted(sin)):
        return _apply_rope(text, x, cos, sin, ids)
    if ids is not None:
        return _gathering_rope(text, x, cos, sin, ids)
    return _apply_rope(text, x, *with_whole_rows(cos.shape[-1:], cos, sin), None)


# ---- DTensors


def _sharded(o: Options, x: Tensor, cos: Tensor, sin: Tensor, position_ids: Any) -> list[Tensor]:
    ids = position_ids

    def table(name: str, tensor: Tensor) -> Operand:
        return name, tensor, None if ids is None else [-1] * tensor.dim()

    leading = None if ids is None else range(x.dim() - 1 - ids.dim(), x.dim() - 1)
    operands = table("cos", cos), table("sin", sin), ("position_ids", ids, leading)
    shards = Shards(o.operation, 1, ("x", x), *operands)
    return [shards.like_x(*APPLY_ROPE(o.text, shards.x, *shards.others))]


# ---- The operators

APPLY_ROPE = register(
    Operator(
        "apply_rope", ["out"], formula=_formula, with_gradient=_with_gradient, sharded=_sharded
    )
)
APPLY_ROPE_BACKWARD = register(
    Operator("apply_rope_backward", ["dx"], summed=["dcos", "dsin"], formula=_backward_formula)
)

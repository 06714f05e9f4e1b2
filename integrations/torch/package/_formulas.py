"""The operators as plain PyTorch, for what has no kernel: `torch.func`, forward mode, second
derivatives and ONNX.

Each takes an operator's options and inputs, and gives its outputs by name. docs/numerics.md has
the mathematics.
"""

from __future__ import annotations

import math
import sys
from functools import lru_cache
from typing import Any, NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor

from mortar._errors import error
from mortar._rope import Angles, Pairing

from ._options import Options

Results = dict[str, Tensor]


def exports_onnx() -> bool:
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


def _wide(tensor: Tensor) -> Tensor:
    """f64 holds the square of every f32, but few ONNX runtimes compute in it."""
    return tensor.float() if exports_onnx() else tensor.double()


def _rounded(tensor: Tensor, dtype: torch.dtype | None) -> Tensor:
    return tensor if dtype is None else tensor.to(dtype).to(tensor.dtype)


# ---- Norms


class _Rows:
    """A tensor's rows, normalised."""

    def __init__(self, x: Tensor, kind: str, eps: float, axis: int = -1) -> None:
        x, self.kind, self.axes = _wide(x), kind, tuple(range(axis % x.dim(), x.dim()))
        self.mean = self.total(x)
        centred = x - self.mean if kind == "layer" else x
        self.squares, self.floor = self.total(centred * centred), eps * eps
        size = self.squares.clamp(min=self.floor) if kind == "l2_floor" else self.squares + eps
        self.inv_std = size.rsqrt()
        self.n = centred * self.inv_std

    def total(self, x: Tensor) -> Tensor:
        return (x.sum if self.kind.startswith("l2") else x.mean)(self.axes, keepdim=True)

    def scaled(
        self, weight: Tensor | None, offset: float, bias: Tensor | None, step: torch.dtype | None
    ) -> Tensor:
        y = _rounded(self.n, step)
        y = y if weight is None else y * (_wide(weight) + offset)
        return y if bias is None else _rounded(y, step) + _wide(bias)

    def gradient(self, dy: Tensor, weight: Tensor | None, offset: float) -> Tensor:
        g = dy if weight is None else dy * (_wide(weight) + offset)
        slope = self.total(g * self.n)
        if self.kind == "l2_floor":
            slope = slope * (self.squares > self.floor)
        return self.inv_std * ((g - self.total(g) if self.kind == "layer" else g) - self.n * slope)


def _refuse_split(o: Options, stats: Tensor | None) -> None:
    if stats is not None:
        expected = "a split row must be used without a transform, and have one derivative"
        raise error("unsupported", f"{o.operation}: {expected}, as the rest needs the other ranks")


def add(o: Options, x: Tensor, residual: Tensor) -> Results:
    return {"out": (x.float() + residual.float()).to(residual.dtype)}


def norm(
    o: Options,
    x: Tensor,
    residual: Any = None,
    weight: Any = None,
    bias: Any = None,
    stats: Any = None,
) -> Results:
    _refuse_split(o, stats)
    seen = x if residual is None else add(o, x, residual)["out"]
    rows = _Rows(seen, o.kind, o.eps, o.axis)
    y = rows.scaled(weight, o.weight_offset, bias, seen.dtype if o.rounding != "once" else None)
    return {
        "out": y,
        "residual_out": seen,
        "mean": rows.mean.detach(),
        "inv_std": rows.inv_std.detach(),
    }


def norm_backward(
    o: Options,
    dy: Tensor,
    x: Tensor,
    weight: Any = None,
    dsum: Any = None,
    stats: Any = None,
    _: Any = None,
) -> Results:
    _refuse_split(o, stats)
    rows, dy = _Rows(x, o.kind, o.eps, o.axis), _wide(dy)
    dx = rows.gradient(dy, weight, o.weight_offset) + (0 if dsum is None else dsum)
    return {"dx": dx, "dresidual": dx, "dweight": dy * rows.n, "dbias": dy}


# ---- RoPE


def _split(x: Tensor, pairing: str) -> tuple[Tensor, Tensor]:
    """The pairs' first members, and their second."""
    runs = {"half": 1, "quarter": 2}.get(pairing, x.shape[-1] // 2)
    members = x.reshape(*x.shape[:-1], runs, 2, x.shape[-1] // (2 * runs))
    a, b = (members.select(-2, i).reshape(*x.shape[:-1], x.shape[-1] // 2) for i in (0, 1))
    return a, b


def _joined(a: Tensor, b: Tensor, pairing: str) -> Tensor:
    runs = {"half": 1, "quarter": 2}.get(pairing, a.shape[-1])
    shape = (*a.shape[:-1], runs, a.shape[-1] // runs)
    return torch.stack([a.reshape(shape), b.reshape(shape)], -2).reshape(
        *a.shape[:-1], 2 * a.shape[-1]
    )


class _Rotation:
    def __init__(self, cos: Tensor, sin: Tensor, pairing: str, table: str) -> None:
        self.read, self.by_pair = pairing, table == "pair"
        self.written = "half" if pairing == "interleave_half" else pairing
        self.width = cos.shape[-1] * (2 if self.by_pair else 1)
        self.cos, self.sin = (
            (each, each) if self.by_pair else _split(each, self.written)
            for each in (_wide(cos), _wide(sin))
        )

    def _members(self, x: Tensor, pairing: str) -> tuple[Tensor, Tensor]:
        return _split(x.narrow(-1, 0, self.width), pairing)

    def _head(self, a: Tensor, b: Tensor, pairing: str, x: Tensor) -> Tensor:
        rotated, rest = _joined(a, b, pairing), x.shape[-1] - self.width
        return torch.cat([rotated, x.narrow(-1, self.width, rest)], -1) if rest else rotated

    def forward(self, x: Tensor, rounding: str) -> Tensor:
        step, x = x.dtype if rounding == "each_step" else None, _wide(x)
        a, b = self._members(x, self.read)

        def times(member: Tensor, entry: Tensor) -> Tensor:
            return _rounded(member * _rounded(entry, step), step)

        first = times(a, self.cos[0]) - times(b, self.sin[0])
        return self._head(first, times(b, self.cos[1]) + times(a, self.sin[1]), self.written, x)

    def backward(self, dy: Tensor) -> Tensor:
        dy = _wide(dy)
        a, b = self._members(dy, self.written)
        first = a * self.cos[0] + b * self.sin[1]
        return self._head(first, b * self.cos[1] - a * self.sin[0], self.read, dy)

    def table_gradients(self, dy: Tensor, x: Tensor) -> Results:
        (da, db), (a, b) = (
            self._members(_wide(dy), self.written),
            self._members(_wide(x), self.read),
        )
        return {
            name: first + second if self.by_pair else _joined(first, second, self.written)
            for name, first, second in (("dcos", da * a, db * b), ("dsin", -da * b, db * a))
        }


def _from_tables(o: Options, x: Tensor, cos: Tensor, sin: Tensor, ids: Tensor | None) -> _Rotation:
    if ids is not None:  # plain indexing would wrap a negative id around
        cos, sin = (torch.nn.functional.embedding(ids, each) for each in (cos, sin))
    rotation = _Rotation(cos, sin, o.pairing, o.table)
    if rotation.width != (o.rotary_dim or x.shape[-1]):
        expected = f"cos and sin must cover {o.rotary_dim or x.shape[-1]} columns"
        raise error("invalid_shape", f"{o.operation}: {expected}, got shape {tuple(cos.shape)}")
    return rotation


def apply_rope(o: Options, x: Tensor, cos: Tensor, sin: Tensor, ids: Any = None) -> Results:
    return {"out": _from_tables(o, x, cos, sin, ids).forward(x, o.rounding)}


def apply_rope_backward(
    o: Options, dy: Tensor, cos: Tensor, sin: Tensor, ids: Any = None, x: Any = None
) -> Results:
    rotation = _from_tables(o, dy, cos, sin, ids)
    return {"dx": rotation.backward(dy)} | ({} if x is None else rotation.table_gradients(dy, x))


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
    head_dim, pairing, angles, num_axes, gain, *rest = np.frombuffer(
        bytes.fromhex(text), ">f8"
    ).tolist()
    frequencies, axes = rest[: len(rest) // 2], list(map(int, rest[len(rest) // 2 :]))
    words = get_args(Pairing)[int(pairing)], get_args(Angles)[int(angles)]
    return Spectrum(int(head_dim), frequencies, axes, int(num_axes), gain, *words)


def _cos_sin(o: Options, positions: Tensor) -> tuple[Tensor, Tensor]:
    """With an entry per pair."""
    rope = spectrum_of(o.rope)
    along = positions.movedim(0, -1)[..., rope.axes] if rope.num_axes > 1 else positions[..., None]
    dtype = torch.float64 if rope.angles == "exact" else torch.float32
    angles = along.to(dtype) * torch.tensor(rope.frequencies, dtype=dtype, device=along.device)
    reduced, gain = _wide(angles.double() % math.tau), 1 if o.shift else rope.gain
    return gain * reduced.cos(), gain * reduced.sin()


def _from_positions(o: Options, x: Tensor, positions: Tensor) -> _Rotation:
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
    return _Rotation(cos, sin, rope.pairing.removeprefix("interleave_" if o.shift else ""), "pair")


def rope(o: Options, x: Tensor, positions: Tensor) -> Results:
    return {"out": _from_positions(o, x, positions).forward(x, o.rounding)}


def rope_backward(o: Options, dy: Tensor, positions: Tensor) -> Results:
    return {"dx": _from_positions(o, dy, positions).backward(dy)}


def tables(o: Options, positions: Tensor) -> Results:
    cos, sin = _cos_sin(o, positions)
    if o.table == "column":
        written = spectrum_of(o.rope).pairing.removeprefix("interleave_")
        cos, sin = _joined(cos, cos, written), _joined(sin, sin, written)
    return {"cos": cos, "sin": sin}


def _heads_last(o: Options, x: Tensor) -> Tensor:
    """So that a weight for each head lines up. It is its own inverse."""
    return x.transpose(o.layout.index("h"), -2)


def qk_norm_rope(
    o: Options, q: Tensor, k: Tensor, positions: Tensor, q_weight: Any = None, k_weight: Any = None
) -> Results:
    def heads(x: Tensor, weight: Tensor | None) -> Tensor:
        rotation = _from_positions(o, x, positions)
        if o.norm:
            step = x.dtype if o.norm_rounding != "once" else None
            y = _Rows(_heads_last(o, x), "rms", o.eps).scaled(weight, o.weight_offset, None, step)
            x = _heads_last(o, y).to(x.dtype)
        return rotation.forward(x, o.rope_rounding)

    return {"q_out": heads(q, q_weight), "k_out": heads(k, k_weight)}


def qk_norm_rope_backward(
    o: Options,
    dq_out: Tensor,
    dk_out: Tensor,
    q: Tensor,
    k: Tensor,
    positions: Tensor,
    q_weight: Any = None,
    k_weight: Any = None,
) -> Results:
    def heads(name: str, dy: Tensor, x: Tensor, weight: Tensor | None) -> Results:
        dy = _from_positions(o, dy, positions).backward(dy)
        if not o.norm:
            return {name: dy}
        rows, dy = _Rows(_heads_last(o, x), "rms", o.eps), _heads_last(o, dy)
        dx = _heads_last(o, rows.gradient(dy, weight, o.weight_offset))
        return {name: dx, f"{name}_weight": dy * rows.n}

    return heads("dq", dq_out, q, q_weight) | heads("dk", dk_out, k, k_weight)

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


def _refuse_split(o: Options, stats: object) -> None:
    if stats is not None:
        expected = "a split row must be used without a transform, and have one derivative"
        raise error("unsupported", f"{o.operation}: {expected}, as the rest needs the other ranks")


# ---- Activations

_ROOT = math.sqrt(2 / math.pi)


def _share(kind: str, alpha: float, x: Tensor) -> tuple[Tensor, Tensor]:
    """What these kinds multiply x by, and its slope."""
    if kind == "gelu":
        z = x / math.sqrt(2)
        return (1 + z.erf() if exports_onnx() else (-z).erfc()) / 2, (-z * z).exp() * _ROOT / 2
    t = alpha * x if kind == "silu" else 2 * _ROOT * (x + 0.044715 * x * x * x)
    rate = alpha if kind == "silu" else 2 * _ROOT * (1 + 3 * 0.044715 * x * x)
    return t.sigmoid(), rate * t.sigmoid() * (-t).sigmoid()


def _function(kind: str, x: Tensor, alpha: float = 1.0) -> tuple[Tensor, Tensor]:
    """Its value and its slope."""
    if kind == "sigmoid":
        return x.sigmoid(), x.sigmoid() * (-x).sigmoid()
    if kind == "relu":
        return x.relu(), (x > 0).to(x.dtype)
    if kind == "relu2":
        return x.relu() * x.relu(), 2 * x.relu()
    share, rise = _share(kind, alpha, x)
    return x * share, share + x * rise


def _at_most(x: Tensor, limit: float | None) -> Tensor:
    """Whether `clamp` has a gradient on its limit depends on torch's version."""
    return x if limit is None else x.masked_fill(x >= limit, limit)


def _factor(o: Options, up: Tensor) -> Tensor:
    clamped = -_at_most(-_at_most(_wide(up), o.up_limit), o.up_limit)
    return clamped + o.up_offset if o.up_offset else clamped


def activate(o: Options, x: Tensor, up: Any = None, *_: None) -> Results:
    step, limited = x.dtype if o.rounding != "once" else None, _at_most(_wide(x), o.x_limit)
    if o.rounding == "each_step" and o.kind == "silu":
        a = limited * _rounded(_rounded(o.alpha * limited, step).sigmoid(), step)
    else:
        a = _function(o.kind, limited, o.alpha)[0]
    a = _rounded(_at_most(a, o.activation_limit), step)
    return {
        "out": a
        if up is None
        else a * _rounded(_factor(o, up), step if o.rounding == "each_step" else None)
    }


def activate_backward(o: Options, dy: Tensor, x: Tensor, up: Any = None) -> Results:
    def unless(gradient: Tensor, value: Tensor, limit: float | None) -> Tensor:
        return gradient if limit is None else gradient.masked_fill(value >= limit, 0)

    dy, x = _wide(dy), _wide(x)
    a, slope = _function(o.kind, _at_most(x, o.x_limit), o.alpha)
    dx = unless(unless(dy * slope, x, o.x_limit), a, o.activation_limit)
    if up is None:
        return {"dx": dx}
    return {
        "dx": dx * _factor(o, up),
        "dup": unless(dy * _at_most(a, o.activation_limit), up.abs(), o.up_limit),
    }


# ---- After an integer product


def rescale(o: Options, product: Tensor, values: Tensor, scale: Tensor, *rest: Any) -> Results:
    zero, code_sums, _, weight_scale, weight_sums, weight_zero, bias = rest + (None,) * (
        7 - len(rest)
    )
    steps = _wide(product)
    if zero is not None:  # a traced graph can't refuse one that lacks the sums
        steps = (
            steps.masked_fill(zero != 0, math.nan)
            if weight_sums is None
            else steps - _wide(zero) * weight_sums
        )
    if weight_zero is not None:
        if code_sums is None:
            expected = "weight_zero_point must go with x's code_sums"
            raise error("invalid_argument", f"{o.operation}: {expected}, got none")
        shift = 0 if zero is None else values.shape[-1] * _wide(zero)
        steps = steps - _wide(weight_zero) * (code_sums - shift)
    y = steps * _wide(weight_scale) * _wide(scale)
    return {"out": y if bias is None else y + _wide(bias)}


# ---- Softmax and the loss


def softmax(o: Options, x: Tensor, stats: Any = None) -> Results:
    _refuse_split(o, stats)
    z = _wide(x) * o.scale
    return {"out": z.log_softmax(-1) if o.log else z.softmax(-1)}


def softmax_backward(o: Options, dy: Tensor, y: Tensor, row_sums: Any = None) -> Results:
    _refuse_split(o, row_sums if o.names == ["dx"] else o)
    dy, y = _wide(dy), _wide(y)
    if o.log:
        return {"dx": o.scale * (dy - y.exp() * dy.sum(-1, keepdim=True))}
    return {"dx": o.scale * y * (dy - (dy * y).sum(-1, keepdim=True))}


class _Loss:
    def __init__(self, o: Options, logits: Tensor, targets: Tensor) -> None:
        self.ignored = (targets == o.ignore_index).unsqueeze(-1)
        self.columns = targets.unsqueeze(-1).masked_fill(self.ignored, 0).long()
        z = _wide(logits).masked_fill(self.ignored, 0) * o.scale
        self.z = z if o.softcap is None else o.softcap * (z / o.softcap).tanh()
        self.log_total = self.z.logsumexp(-1, keepdim=True)


def cross_entropy(o: Options, logits: Tensor, targets: Tensor, stats: Any = None) -> Results:
    _refuse_split(o, stats)
    row = _Loss(o, logits, targets)
    loss = row.log_total - (1 - o.label_smoothing) * row.z.gather(-1, row.columns)
    if o.label_smoothing:
        loss = loss - o.label_smoothing * row.z.mean(-1, keepdim=True)
    if o.z_loss:
        loss = loss + o.z_loss * row.log_total * row.log_total
    return {"out": loss.masked_fill(row.ignored, 0).squeeze(-1)}


def cross_entropy_backward(
    o: Options, logits: Tensor, targets: Tensor, dloss: Tensor, _: Any = None
) -> Results:
    _refuse_split(o, o.first_column)
    row, count = _Loss(o, logits, targets), logits.shape[-1]
    is_target = (torch.arange(count, device=logits.device) == row.columns).to(row.z.dtype)
    dz = (row.z - row.log_total).exp() * (1 + 2 * o.z_loss * row.log_total)
    dz = dz - (1 - o.label_smoothing) * is_target - o.label_smoothing / count
    slope = o.scale if o.softcap is None else o.scale * (1 - (row.z / o.softcap) ** 2)
    return {"dlogits": (dloss.unsqueeze(-1) * dz * slope).masked_fill(row.ignored, 0)}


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


def add(o: Options, x: Tensor, residual: Tensor, x_scale: Any = None) -> Results:
    term = x.float() if x_scale is None else _wide(x) * _wide(x_scale)
    return {"out": (term + residual.float()).float().to(residual.dtype)}


def add_backward(o: Options, dy: Tensor, x: Tensor, x_scale: Tensor) -> Results:
    return {"dx": _wide(dy) * _wide(x_scale), "dx_scale": _wide(dy) * _wide(x)}


def norm(
    o: Options, x: Tensor, residual: Any = None, weight: Any = None, bias: Any = None, *rest: Any
) -> Results:
    stats, *_, x_scale, gate = rest + (None,) * (7 - len(rest))
    _refuse_split(o, stats)
    seen = x if residual is None else add(o, x, residual, x_scale)["out"]
    step = seen.dtype if o.rounding != "once" else None
    factor: Any = None if gate is None else _function(o.gate_kind, _wide(gate))[0]
    rows = _Rows(_wide(seen) * factor if o.gate_first else seen, o.kind, o.eps, o.axis)
    y = rows.scaled(weight, o.weight_offset, bias, step)
    return {
        "out": y if gate is None or o.gate_first else _rounded(y, step) * factor,
        "residual_out": seen,
        "mean": rows.mean.detach(),
        "inv_std": rows.inv_std.detach(),
    }


def norm_backward(
    o: Options, dy: Tensor, x: Tensor, weight: Any = None, dsum: Any = None, *rest: Any
) -> Results:
    stats, _, gate, bias = rest + (None,) * (4 - len(rest))
    _refuse_split(o, stats)
    dy, x = _wide(dy), _wide(x)
    factor, slope = (1, 0) if gate is None else _function(o.gate_kind, _wide(gate))
    rows = _Rows(x * factor if o.gate_first else x, o.kind, o.eps, o.axis)
    at_norm = dy if o.gate_first else dy * factor
    dx = rows.gradient(at_norm, weight, o.weight_offset) + (0 if dsum is None else dsum)
    results = {"dx": dx, "dresidual": dx, "dweight": at_norm * rows.n, "dbias": at_norm}
    if o.gate_first:
        return results | {"dx": dx * factor, "dgate": dx * x * slope}
    return results | (
        {}
        if gate is None
        else {"dgate": dy * rows.scaled(weight, o.weight_offset, bias, None) * slope}
    )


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

"""What files that release 1.0 wrote may name: its operators, and the classes of its `patch`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, get_args

import torch
from torch import Tensor

from mortar import Quant, Quantized
from mortar._formats import Scheme
from mortar._rope import Layout, Pairing, Table
from mortar._stats import StatsKind

from . import _norms, _quantize, _rope, _stats
from ._add import add
from ._apply_rope import apply_rope
from ._calls import write
from ._dequantize import dequantize
from ._operators import OPERATORS, TRANSFORMS, library
from ._options import DTYPES, Output, encode
from ._patch import patch_module, patch_when_restored
from ._qkv import qk_norm_rope

# ---- Exported programs. Each operator becomes today's call, and so gets its gradient.

_DTYPES, _ROUNDINGS = (None, *DTYPES), ("once", "before_weight", "each_step")
_WORDS: dict[str, Any] = {
    **dict.fromkeys(("out_dtype", "rounded_to", "code_dtype"), _DTYPES),
    **dict.fromkeys(("rounding", "norm_rounding", "rope_rounding"), _ROUNDINGS),
    "kind": ("rms", "layer", "l2", "l2_floor"),
    "scheme": get_args(Scheme),
    "pairing": get_args(Pairing),
    "table": get_args(Table),
    "layout": get_args(Layout),
}


@lru_cache(64)
def _rope_of(text: str) -> _rope.Rope:
    return _rope.Rope.from_frequencies(**_rope.spectrum_of(text)._asdict())


def _quantizer(
    code_dtype: str | None,
    floor: float | None,
    group_size: int,
    static_scale: Any,
    static_zero_point: Any,
    rounded_to: str | None,
    **rest: Any,
) -> dict[str, Any]:
    if code_dtype is None:
        return {}
    out = Quantized(
        **{name: rest.pop(name) for name in ("values", "scale", "zero_point", "code_sums")}
    )
    static = {"scale": static_scale, "zero_point": static_zero_point}
    quant = Quant(code_dtype, group_size=group_size or None, eps=floor, **static, **rest)
    return {"quant": quant, "out": out, "out_dtype": rounded_to}


def _norm(x: Tensor, kind: str = "rms", residual: Any = None, **named: Any) -> Any:
    if kind.startswith("l2"):
        kept = {name: named[name] for name in ("eps", "stats", "out", "out_dtype") if name in named}
        return _norms.l2_norm(x, eps_mode="inside" if kind == "l2" else "floor", **kept)
    if residual is None:
        named.pop("residual_out", None)
        return getattr(_norms, f"{kind}_norm")(x, **named)
    return getattr(_norms, f"add_{kind}_norm")(x, residual, **named)


def _norm_into(mean: Any, inv_std: Any, **named: Any) -> None:
    quantizer = _quantizer(**{name: named.pop(name) for name in _names(_QUANT)})
    results = _norm(**named | quantizer, return_stats=inv_std is not None)
    for given, i in ((mean, -2), (inv_std, -1)):
        if given is not None:
            given.copy_(results[i])


def _quantize_into(x: Tensor, smooth: Any, stats: Any, **named: Any) -> None:
    options = _quantizer(**named)
    if (out := options["out"]).values is None:
        options["out"] = out.scale, out.zero_point
        _quantize.choose_qparams(x, stats=stats, **options)
    else:
        _quantize.quantize(x, smooth=smooth, stats=stats, **options)


def _dequantize_into(group_size: int, out: Tensor, **named: Any) -> None:
    dequantize(Quantized(group_size=group_size or None, **named), out=out)


def _partial_stats_into(kind: str, rounded_to: Any, **named: Any) -> None:
    word = get_args(StatsKind)[_WORDS["kind"].index(kind)]
    _stats.partial_stats(kind=word, out_dtype=rounded_to, **named)


def _apply_rope(rotary_dim: int, **named: Any) -> Tensor:
    return apply_rope(rotary_dim=rotary_dim or None, **named)


def _apply_rope_qk(
    q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, head_axis: int, **named: Any
) -> Any:
    width = cos.shape[-1] * (2 if named["table"] == "pair" else 1)
    tables = cos.unsqueeze(head_axis), sin.unsqueeze(head_axis)
    return tuple(apply_rope(x, *tables, rotary_dim=width, **named) for x in (q, k))


def _rotate(
    x: Tensor, positions: Tensor, rope: _rope.Rope, shift: bool, rounding: Any, **named: Any
) -> Tensor:
    if shift:
        return rope.shift(x, positions, **named)
    return rope(x, positions, rounding=rounding, **named)


def _tables_into(
    positions: Tensor, rope: _rope.Rope, table: Table, cos: Tensor, sin: Tensor
) -> None:
    tables = rope.tables(positions, table=table, dtype=cos.dtype)
    for given, made in zip((cos, sin), tables, strict=True):
        given.copy_(made)


def _qk_norm_rope_into(q_out: Tensor, k_out: Tensor, **named: Any) -> None:
    qk_norm_rope(out=(q_out, k_out), **named)


def _backward_into(name: str, **named: Any) -> None:
    """Their arguments are today's fields."""
    operator = OPERATORS[name]
    inputs = [named.pop(each, None) for each in operator.inputs]
    outputs = {key: named.pop(key) for key in list(named) if isinstance(named[key], Tensor)}
    if "rope" in named:
        named["rope"] = named["rope"]._traits[0]
    text = encode(name, named, [Output(key, "given") for key in outputs])
    write(operator, text, list(outputs.values()), *inputs)


_NORM = (
    "Tensor? weight, Tensor? bias, float eps, int kind, float weight_offset, int rounding, int axis"
)
_QUANT = """int code_dtype, int scheme, int? quant_min, int? quant_max, int group_size,
    float? floor, int rounded_to, Tensor? static_scale, Tensor? static_zero_point,
    Tensor(v!)? values, Tensor(s!)? scale, Tensor(z!)? zero_point, Tensor(c!)? code_sums"""
_TABLES = """Tensor x, Tensor cos, Tensor sin, Tensor? position_ids, int pairing, int table,
    int rotary_dim, int rounding"""
_POSITIONS = "Tensor x, Tensor positions, str rope, int layout, bool shift, int rounding"
_HEADS = """Tensor q, Tensor k, Tensor? q_weight, Tensor? k_weight, Tensor positions, str rope,
    int layout, bool norm, float eps, float weight_offset"""
_QK = f"{_HEADS}, int norm_rounding, int rope_rounding"
_ONE, _TWO, _OUT = "Tensor", "(Tensor, Tensor)", "Tensor(o!) out"

_TWINS: dict[str, tuple[str, str, Callable[..., Any]]] = {
    "norm": (f"Tensor x, {_NORM}, int out_dtype", _ONE, _norm),
    "add_norm": (f"Tensor x, Tensor residual, {_NORM}, int out_dtype", _TWO, _norm),
    "add": ("Tensor x, Tensor residual", _ONE, add),
    "apply_rope": (f"{_TABLES}, int out_dtype", _ONE, _apply_rope),
    "rope": (f"{_POSITIONS}, int out_dtype", _ONE, _rotate),
    "qk_norm_rope": (f"{_QK}, int out_dtype", _TWO, qk_norm_rope),
}
_WRITERS: dict[str, tuple[str, Callable[..., Any]]] = {
    "norm": (
        f"""Tensor x, Tensor? residual, {_NORM}, Tensor? stats, Tensor(o!)? out,
        Tensor(r!)? residual_out, Tensor(m!)? mean, Tensor(i!)? inv_std, {_QUANT}""",
        _norm_into,
    ),
    "add": (f"Tensor x, Tensor residual, {_OUT}", add),
    "partial_stats": (
        f"Tensor x, int kind, int axis, Tensor? smooth, int rounded_to, {_OUT}",
        _partial_stats_into,
    ),
    "combine_stats": (f"Tensor parts, {_OUT}", _stats.combine_stats),
    "quantize": (f"Tensor x, Tensor? smooth, Tensor? stats, {_QUANT}", _quantize_into),
    "dequantize": (
        f"Tensor values, Tensor scale, Tensor? zero_point, int group_size, {_OUT}",
        _dequantize_into,
    ),
    "apply_rope": (f"{_TABLES}, {_OUT}", _apply_rope),
    "rope": (f"{_POSITIONS}, {_OUT}", _rotate),
    "tables": (
        "Tensor positions, str rope, int table, Tensor(c!) cos, Tensor(s!) sin",
        _tables_into,
    ),
    "qk_norm_rope": (
        f"""{_QK}, Tensor? v, Tensor? slots, Tensor? k_scale, Tensor? v_scale, Tensor(a!)? k_cache,
        Tensor(b!)? v_cache, Tensor(q!) q_out, Tensor(k!) k_out""",
        _qk_norm_rope_into,
    ),
}
_BACKWARD = {
    "norm_backward": """Tensor dy, Tensor x, Tensor? weight, Tensor? dsum, float eps, int kind,
        float weight_offset, int axis, Tensor? stats, Tensor? row_sums, Tensor(x!)? dx,
        Tensor(r!)? dresidual, Tensor(w!)? dweight, Tensor(b!)? dbias, Tensor(s!)? row_sums_out""",
    "apply_rope_backward": """Tensor dy, Tensor? x, Tensor cos, Tensor sin, Tensor? position_ids,
        int pairing, int table, int rotary_dim, Tensor(x!)? dx, Tensor(c!)? dcos,
        Tensor(s!)? dsin""",
    "rope_backward": "Tensor dy, Tensor positions, str rope, int layout, bool shift, Tensor(x!) dx",
    "qk_norm_rope_backward": f"""Tensor dq_out, Tensor dk_out, {_HEADS}, Tensor(q!)? dq,
        Tensor(k!)? dk, Tensor(a!)? dq_weight, Tensor(b!)? dk_weight""",
}


def _names(parameters: str) -> list[str]:
    return [each.split()[-1] for each in parameters.split(",")]


def _today(name: str, value: Any) -> Any:
    if name == "rope":
        return _rope_of(value)
    return _WORDS[name][value] if name in _WORDS else value


def _define(name: str, parameters: str, returns: str, function: Callable[..., Any]) -> None:
    names = _names(parameters)

    def run(*arguments: Any) -> Any:
        named = {key: _today(key, value) for key, value in zip(names, arguments, strict=True)}
        result = function(**named)
        return None if returns == "()" else result

    library.define(f"{name}({' '.join(parameters.split())}) -> {returns}")
    for key in ("CompositeImplicitAutograd", *TRANSFORMS):
        library.impl(name, run, key)


for _name, _twin in _TWINS.items():
    _define(_name, *_twin)
    _define(f"{_name}_no_grad", *_twin)
for _name, (_parameters, _function) in _WRITERS.items():
    _define(f"{_name}_into", _parameters, "()", _function)
for _name, _parameters in _BACKWARD.items():
    _define(f"{_name}_into", _parameters, "()", partial(_backward_into, _name))
_define("rms_norm_no_grad", "Tensor x, Tensor weight, float eps, int rounding", _ONE, _norm)
_define(
    "apply_rope_qk_no_grad",
    """Tensor q, Tensor k, Tensor cos, Tensor sin, int head_axis, int pairing, int table,
    int rounding""",
    _TWO,
    _apply_rope_qk,
)

# ---- Pickled models. Each `forward` was an object that held its module, which is patched afresh.


class NormForward:
    def __setstate__(self, state: Any) -> None:
        module: torch.nn.Module = state["module"] if isinstance(state, dict) else state[0]
        if vars(module).pop("forward", None) is None:
            patch_when_restored(module, dropped="forward")
        else:
            patch_module(module)


AttentionForward = NormForward


class Rotation:
    pass


for _name in ("_patch_norms", "_patch_rope"):
    sys.modules[f"{__package__}.{_name}"] = sys.modules[__name__]

"""The operators that stay in an exported program, and that native/exported.cc serves.

A `.pte` holds each one's name and its arguments in order, so a schema never changes. Here they run
on the base package, so that a program can be calibrated or checked before it is lowered.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import mortar

_NAMESPACE = "mortar_executorch"
_library = torch.library.Library(_NAMESPACE, "FRAGMENT")


def _define(
    name: str, parameters: str, empty: Callable[..., Any], run: Callable[..., Any], *outputs: str
) -> Any:
    """`empty(x, **options)` makes the results, and `run(x, out=..., **options)` fills them."""
    names = [parameter.split()[1] for parameter in parameters.split(", ")][1:]

    def fake(x: Tensor, *options: Any) -> Any:
        return empty(x, **dict(zip(names, options, strict=True)))

    def real(x: Tensor, *options: Any) -> Any:
        plain = [each.detach() if isinstance(each, Tensor) else each for each in options]
        return run(x.detach(), out=fake(x, *options), **dict(zip(names, plain, strict=True)))

    def returning(types: list[str]) -> str:
        return types[0] if len(types) == 1 else f"({', '.join(types)})"

    schema = f"({parameters}) -> {returning(['Tensor'] * len(outputs))}"
    torch.library.custom_op(
        f"{_NAMESPACE}::{name}", real, mutates_args=(), schema=schema
    ).register_fake(fake)
    # ExecuTorch calls the variant that is handed its outputs.
    written = [f"Tensor({alias}!)" for alias in "ab"[: len(outputs)]]
    handed = ", ".join(map("{} {}".format, written, outputs))
    _library.define(f"{name}.out({parameters}, *, {handed}) -> {returning(written)}")
    return getattr(torch.ops.mortar_executorch, name).default


def _like_x(x: Tensor, out_dtype: torch.dtype, **_: Any) -> Tensor:
    return torch.empty_like(x, dtype=out_dtype)


def _per_row(x: Tensor, **_: Any) -> tuple[Tensor, Tensor]:
    shape = (*x.shape[:-1], 1)
    return x.new_empty(shape, dtype=torch.float32), x.new_empty(shape, dtype=torch.int32)


def _apply_rope(x: Tensor, rotary_dim: int, **options: Any) -> Any:
    return mortar.apply_rope(x, rotary_dim=rotary_dim or None, **options)


def _choose_qparams(x: Tensor, out: Any, **options: Any) -> Any:
    quant = mortar.Quant("int8" if options["quant_min"] < 0 else "uint8", **options)
    return mortar.choose_qparams(x, quant, out=out)


_NORM = (
    "Tensor x, Tensor? weight, Tensor? bias, float eps, float weight_offset, str rounding, "
    "int axis, ScalarType out_dtype"
)
RMS_NORM = _define("rms_norm", _NORM, _like_x, mortar.rms_norm, "out")
LAYER_NORM = _define("layer_norm", _NORM, _like_x, mortar.layer_norm, "out")
APPLY_ROPE = _define(
    "apply_rope",
    "Tensor x, Tensor cos, Tensor sin, Tensor? position_ids, str pairing, str table, "
    "int rotary_dim, str rounding, ScalarType out_dtype",
    _like_x,
    _apply_rope,
    "out",
)
ACTIVATE = _define(
    "activate",
    "Tensor x, Tensor? up, str kind, float alpha, float? x_limit, float? activation_limit, "
    "float? up_limit, float up_offset, str rounding, ScalarType out_dtype",
    _like_x,
    mortar.activate,
    "out",
)
CHOOSE_QPARAMS = _define(
    "choose_qparams",
    "Tensor x, str scheme, int quant_min, int quant_max, float? eps",
    _per_row,
    _choose_qparams,
    "scale",
    "zero_point",
)

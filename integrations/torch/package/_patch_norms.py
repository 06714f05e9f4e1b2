"""Finds the options with which Mortar computes what a norm module does."""

from __future__ import annotations

import copy
import inspect
import itertools
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ._arguments import CODES
from ._norms import layer_norm, plain_rms_norm, rms_norm
from ._operators import call
from ._probing import DEVICES, Trial, Unmatched, attempt, draw

_FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_F32, _, _BF16 = _FLOATS


class NormForward:
    """Takes the place of one module's `forward`, and reads its parameters at each call."""

    def __init__(
        self, module: nn.Module, centres: bool, promotes: bool, options: dict[str, Any]
    ) -> None:
        self.module, self.centres, self.promotes, self.options = module, centres, promotes, options
        self.has_weight, self.has_bias = (
            isinstance(getattr(module, name, None), Tensor) for name in ("weight", "bias")
        )
        plain = (centres, self.has_weight, self.has_bias) == (False, True, False)
        self.usual = plain and (options["weight_offset"], options["axis"]) == (0, -1)
        self.codes = (options["eps"], CODES["rounding"][options["rounding"]])

    def __call__(self, *arguments: Tensor, **named: Tensor) -> Any:
        (x,) = arguments or named.values()
        weight: Any = self.module.weight if self.has_weight else None
        # A decode step runs with cold caches, where each layer of Python counts.
        if (
            self.usual
            and not torch.is_grad_enabled()
            and type(x) is Tensor
            and type(weight) is nn.Parameter
            and x.dtype == weight.dtype
        ):
            return call(plain_rms_norm, x, weight, *self.codes)
        bias: Any = self.module.bias if self.has_bias else None
        widens = self.promotes and weight is not None and weight.dtype != x.dtype
        norm = layer_norm if self.centres else rms_norm
        return norm(
            x, weight, bias=bias, out_dtype=torch.float32 if widens else None, **self.options
        )

    def __str__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in self.options.items())
        return f"{'layer_norm' if self.centres else 'rms_norm'}({options})"


def looks_like_norm(module: nn.Module) -> bool:
    return "norm" in type(module).__name__.lower() or isinstance(module, nn.LayerNorm | nn.RMSNorm)


def _check_form(module: nn.Module) -> None:
    if len(inspect.signature(module.forward).parameters) != 1:
        raise Unmatched("its forward takes more than x")
    if next(module.children(), None) is not None:
        raise Unmatched("it has modules of its own")
    for name, tensor in itertools.chain(module.named_parameters(), module.named_buffers()):
        if name not in ("weight", "bias"):
            raise Unmatched(f"it has a tensor {name}")
        if tensor.device.type not in DEVICES or tensor.dtype not in _FLOATS:
            raise Unmatched(f"its {name} is {tensor.dtype} on {tensor.device}")


def _row_shape(module: nn.Module) -> tuple[int, ...]:
    weight = getattr(module, "weight", None)
    if isinstance(weight, Tensor) and weight.dim() > 0:
        return tuple(weight.shape)
    return tuple(getattr(module, "normalized_shape", (64,)))


def _trials(module: nn.Module) -> Iterator[tuple[Trial | None, nn.Module, Tensor]]:
    """On copies of the module with other values, since its own may be all ones."""
    row = _row_shape(module)
    rows = 2 + 4096 // math.prod(row)
    # Small values show eps, and a mean shows centring.
    for dtype, own_dtype, leading, deviation, training in (
        (_F32, _F32, (2, rows), 1, False),
        (_BF16, _BF16, (2, rows), 1, False),
        (_F32, _F32, (3,), 1e-3, True),
        (_F32, _F32, (2, 3, 2), 1e3, False),
        (_F32, _F32, (2, 3), 1e-6, False),
        (_BF16, _F32, (2, rows), 1, False),
        (_F32, _BF16, (2, 3), 1, False),
    ):
        twin = copy.copy(module)
        twin.__dict__ |= {
            "_parameters": dict(module._parameters),
            "_buffers": {},
            "training": training,
        }
        tensors = [draw((*leading, *row), dtype, deviation, deviation / 2)]
        for name, tensor in itertools.chain(module.named_parameters(), module.named_buffers()):
            tensors.append(draw(tensor.shape, own_dtype, 0.3, 1))
            twin._parameters[name] = tensors[-1]  # type: ignore[assignment]
        yield attempt(partial(twin.forward, tensors[0]), tensors), twin, tensors[0]


def match_norm(module: nn.Module) -> NormForward:
    _check_form(module)
    attempts = list(_trials(module))
    if attempts[0][0] is None:
        raise Unmatched("it does not run on rows of its weight's shape")
    epsilons = [
        2**-23 if value is None else value
        for name, value in vars(module).items()
        if "eps" in name and (value is None or isinstance(value, float | int))
    ]
    for centres, promotes, eps, offset, rounding, axis in itertools.product(
        (False, True),
        (False, True),
        epsilons,
        (0.0, 1.0),
        ("once", "before_weight"),
        {-1, -len(_row_shape(module))},
    ):
        options = {"eps": float(eps), "weight_offset": offset, "rounding": rounding, "axis": axis}
        if all(
            trial is None or trial.passes(partial(NormForward(twin, centres, promotes, options), x))
            for trial, twin, x in attempts
        ):
            return NormForward(module, centres, promotes, options)
    raise Unmatched("no options of rms_norm or layer_norm give its results")

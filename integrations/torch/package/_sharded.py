"""A call on DTensors. The first one imports this, since PyTorch's compiler is slow to load."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from mortar._errors import error

from ._operators import OPERATORS
from ._options import WORDS, Options, decode, encode


def _check_output(o: Options, name: str, out: Any, result: Any) -> None:
    def layout_of(tensor: Any) -> tuple[Any, ...]:
        return tensor.device_mesh, tensor.placements, tensor.shape

    if not isinstance(out, DTensor) or layout_of(out) != layout_of(result):
        got = type(out).__name__
        if isinstance(out, DTensor):
            got = f"placements {out.placements} and shape {tuple(out.shape)}"
        expected = f"{name} must be a DTensor placed as x is, {result.placements}"
        raise error("invalid_argument", f"{o.operation}: {expected}, got {got}")


def call(name: str, text: str, outputs: Sequence[Any] | None, *inputs: Any) -> list[Tensor]:
    o, operator = decode(text), OPERATORS[name]
    if outputs is None:
        return operator.on_shards(text, *inputs)
    operator.refuse_lost_gradient(o, outputs, inputs)
    as_given = [
        output if out is None else output._replace(dtype=WORDS.get(out.dtype, "none"))
        for output, out in zip(o.outputs, outputs, strict=True)
    ]
    results = operator.on_shards(encode(o.operation, o.values, as_given), *inputs)
    given = [each for each in zip(o.names, outputs, results, strict=True) if each[1] is not None]
    for each in given:
        _check_output(o, *each)
    for _, out, result in given:
        out.copy_(result)
    return [result if out is None else out for out, result in zip(outputs, results, strict=True)]


# Dynamo can't follow the core's rules, and the later tracers can.
torch.compiler.allow_in_graph(call)

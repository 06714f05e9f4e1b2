"""Turns the calls of `mortar.torch` into operators that ExecuTorch can run."""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from mortar.torch._operators import OPERATORS
from mortar.torch._options import Options, decode
from torch.fx import Graph, Node

from mortar._errors import error

from ._nodes import become, insert, value
from ._operators import ACTIVATE, APPLY_ROPE, LAYER_NORM, RMS_NORM

_OPERATORS = {each.new: each for each in OPERATORS.values()}


def _counterpart(name: str, options: Options) -> Any:
    if options.names != ["out"]:
        return None
    if name == "norm":
        return {"rms": RMS_NORM, "layer": LAYER_NORM}.get(options.kind)
    return {"apply_rope": APPLY_ROPE, "activate": ACTIVATE}.get(name)


def _translate(node: Node) -> None:
    operator, (text, *tensors) = _OPERATORS[node.target], node.args
    options = decode(text)
    if (target := _counterpart(operator.name, options)) is None:
        return
    inputs = {
        name: each for name, each in zip(operator.inputs, tensors, strict=False) if each is not None
    }
    names = [argument.name for argument in target._schema.arguments]
    # A gate or split statistics, say, which the counterpart would pass over.
    if not {*inputs, *options.values} <= {*names, "kind"}:
        return
    for result in list(node.users):
        given = {"rotary_dim": 0, **options.values, **inputs, "out_dtype": value(result).dtype}
        if options.outputs[0].rule == "dense":
            given["x"] = insert(result, torch.ops.aten.contiguous.default, given["x"])
        become(result, target, *map(given.get, names))


def translate(graph: Graph) -> None:
    for node in [each for each in graph.nodes if each.target in _OPERATORS]:
        _translate(node)


def formulas(graphs: list[Graph]) -> dict[Any, Callable[..., Any]]:
    """Plain PyTorch for the calls that are left, as a table of decompositions."""
    table = {}
    for node in itertools.chain.from_iterable(graph.nodes for graph in graphs):
        if getattr(node.target, "namespace", None) != "mortar":
            continue
        operator, options = _OPERATORS.get(node.target), decode(node.args[0])
        if operator is None or operator.formula is None or options.quant:
            expected = "a call of mortar.torch must make new floats, without `out` or `quant`"
            raise error(
                "unsupported", f"export: {expected}, got {options.operation} in {node.name}"
            )
        table[node.target] = operator.by_formula
    return table

"""Finds `f(x) * up` in a graph, and makes it one call."""

from typing import Any

import torch
from torch.fx import Graph, Node

from ._nodes import always_equal, become, has_rows, value
from ._operators import ACTIVATE

aten = torch.ops.aten


def _kind(node: Node) -> str | None:
    if node.target is aten.gelu.default:
        return "gelu_tanh" if node.kwargs.get("approximate") == "tanh" else "gelu"
    return "silu" if node.target is aten.silu.default else None


def _may_write(node: Node) -> bool:
    """A subgraph has no schema to tell."""
    schema = getattr(node.target, "_schema", None)
    return isinstance(node.target, torch._ops.HigherOrderOperator) or bool(
        schema and schema.is_mutable
    )


def _writes_between(first: Node, last: Node) -> bool:
    while (first := first.next) is not last:
        if _may_write(first):
            return True
    return False


def _fuse(product: Node, gate: Any, up: Any) -> bool:
    if not isinstance(gate, Node) or (kind := _kind(gate)) is None or len(gate.users) > 1:
        return False
    if not isinstance(up, Node) or not isinstance(value(up), torch.Tensor):
        return False
    activated, factor, result = value(gate), value(up), value(product)
    fits = (
        has_rows(activated)
        and activated.dtype == factor.dtype
        and always_equal(activated.shape, factor.shape)
        and always_equal(activated.stride(), result.stride())
        and not _writes_between(gate, product)  # x is now read where the product is taken
    )
    if fits:
        options = kind, 1.0, None, None, None, 0.0, "before_up", result.dtype
        become(product, ACTIVATE, gate.args[0], up, *options)
    return fits


def fuse_gates(graph: Graph) -> None:
    for product in graph.find_nodes(op="call_function", target=aten.mul.Tensor):
        a, b = product.args
        if not _fuse(product, a, b):
            _fuse(product, b, a)

"""Edits of an exported graph."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Node, map_arg
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

FLOATS = (torch.float32, torch.float16, torch.bfloat16)


def value(node: Any) -> Tensor:
    """The fake tensor that stands for its result."""
    fake: Tensor = node.meta["val"]
    return fake


def always_equal(a: Any, b: Any) -> bool:
    """For any sizes of the dynamic axes. Asking adds no guard."""
    return bool(statically_known_true(sym_eq(a, b)))


def has_rows(x: Tensor) -> bool:
    """That Mortar takes."""
    return x.dtype in FLOATS and 1 <= x.dim() <= 8 and not always_equal(x.shape[-1], 0)


def insert(before: Node, target: Any, *arguments: Any) -> Node:
    with before.graph.inserting_before(before):
        node = before.graph.call_function(target, arguments)
    node.meta = before.meta | {"val": target(*map_arg(arguments, value))}
    return node


def become(node: Node, target: Any, *arguments: Any) -> None:
    """The node keeps its name, by which the program's signature knows an output.

    An input that nothing else reads is dropped, so it must have no effects.
    """
    inputs = node.all_input_nodes
    node.target, node.args, node.kwargs = target, arguments, {}
    for each in inputs:
        if not each.users:
            node.graph.erase_node(each)

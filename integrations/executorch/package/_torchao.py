"""Serves torchao's `choose_qparams_affine`, for which ExecuTorch has no CPU kernel."""

import operator
from typing import Any

import torch
from mortar.torch._torchao import _SCHEMES, _bounds
from torch.fx import Graph, Node

from ._nodes import always_equal, become, has_rows, insert, value
from ._operators import CHOOSE_QPARAMS

aten = torch.ops.aten


def _is(node: Node, name: str) -> bool:
    """By name, since torchao need not have been imported."""
    return str(node.target) == f"torchao.{name}.default"


def _serve(node: Node) -> None:
    names = [argument.name for argument in node.target._schema.arguments]  # type: ignore[union-attr]
    given: dict[str, Any] = dict(zip(names, node.args, strict=False), **node.kwargs)
    x, results = value(given["input"]), list(node.users)
    if not has_rows(x):
        return
    block = [value(size) if isinstance(size, Node) else size for size in given["block_size"]]
    if not always_equal(block, [1] * (x.dim() - 1) + [x.shape[-1]]):
        return
    # Only a delegate can run that quantiser, and it takes the two together.
    if any(_is(user, "quantize_affine") for result in results for user in result.users):
        return
    bounds = _bounds(given["target_dtype"], given.get("quant_min"), given.get("quant_max"))
    eps = torch.finfo(x.dtype).smallest_normal if given.get("eps") is None else given["eps"]
    chosen = insert(
        node, CHOOSE_QPARAMS, given["input"], _SCHEMES[given["mapping_type"]], *bounds, eps
    )
    for result in results:
        column = insert(result, operator.getitem, chosen, result.args[1])
        if value(result).dim() < x.dim():
            column = insert(result, aten.squeeze.dim, column, -1)
        become(result, aten.to.dtype, column, value(result).dtype)


def serve_choose_qparams(graph: Graph) -> None:
    for node in [each for each in graph.nodes if _is(each, "choose_qparams_affine")]:
        _serve(node)

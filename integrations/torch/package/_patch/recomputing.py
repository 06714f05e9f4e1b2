"""Keeps no norm's or activation's output for the backward pass, but a recipe for it.

Its inputs are kept anyway, for its own gradient. Autograd's hooks on saved tensors make the swap,
so it is no matter which layer saves the output: a plain one, an adapter or a grouped product.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import _C, Tensor
from torch.compiler import is_compiling

from .._operators import Operator

_autograd: Any = _C._autograd


class _Kept(NamedTuple):
    tensor: Tensor
    version: int

    def unpack(self) -> Tensor:
        """Under hooks, autograd leaves this check to them."""
        if self.tensor._version != self.version:
            raise RuntimeError(
                "one of the variables needed for gradient computation has been modified by an"
                f" inplace operation: {self.tensor.dtype} {list(self.tensor.shape)} is at version"
                f" {self.tensor._version}; expected version {self.version} instead"
            )
        return self.tensor


class _Recipe(NamedTuple):
    operator: Operator
    text: str
    inputs: list[_Kept | _Recomputed | None]
    output: weakref.ref[Tensor]
    address: int  # of its storage, which assigning to `data` would replace

    def describes_output(self) -> bool:
        y = self.output()
        return y is not None and y._version == 0 and y.untyped_storage()._cdata == self.address


class _Recomputed(NamedTuple):
    """A view of a recipe's output, or of a copy of it in another dtype, as autocast makes."""

    recipe: _Recipe
    dtype: torch.dtype
    layout: tuple[Any, ...]

    def unpack(self) -> Tensor:
        operator, text, inputs, *_ = self.recipe
        with torch.no_grad():
            (y,) = operator(text, *(each and each.unpack() for each in inputs))
            return y.to(self.dtype).as_strided(*self.layout)


class _Recipes:
    """Those of one forward pass, by the node of the graph that each one's output comes from."""

    def __init__(self) -> None:
        self.by_node: dict[Any, _Recipe] = {}

    def pack(self, tensor: Tensor) -> _Kept | _Recomputed:
        if tensor.grad_fn is None:
            return _Kept(tensor, tensor._version)
        whole = tensor if tensor._base is None else tensor._base
        node: Any = whole.grad_fn
        if type(node).__name__ == "ToCopyBackward0" and whole._version == 0:
            node = node.next_functions[0][0]
        recipe = self.by_node.get(node)
        y: Any = recipe.output() if recipe is not None and recipe.describes_output() else None
        is_same = y is not None and (y.stride(), y.device) == (whole.stride(), whole.device)
        # A complex view, say, reads the same bytes as other numbers.
        is_plain_view = tensor.dtype == whole.dtype and not tensor.is_neg()
        if recipe is None or not (is_same and is_plain_view):
            return _Kept(tensor.detach(), tensor._version)  # undetached, it would hold its own node
        layout = tensor.shape, tensor.stride(), tensor.storage_offset()
        return _Recomputed(recipe, tensor.dtype, layout)


class _Thread(threading.local):
    recipes: _Recipes | None = None


_thread = _Thread()


def _innermost_hooks() -> Any:
    return _autograd._top_saved_tensors_default_hooks(True)


@contextmanager
def recomputing() -> Iterator[None]:
    """It gives way to a caller's own hooks, such as checkpointing's or offloading's."""
    may_hook = torch.is_grad_enabled() and _autograd._saved_tensors_hooks_is_enabled()
    if _innermost_hooks() or not may_hook:
        yield
        return
    _thread.recipes = recipes = _Recipes()
    try:
        with torch.autograd.graph.saved_tensors_hooks(recipes.pack, lambda kept: kept.unpack()):
            yield
    finally:
        _thread.recipes = None
        recipes.by_node.clear()


def recomputable(
    y: Tensor, operator: Operator, text: str, inputs: Sequence[Any], keeps_inputs: bool = True
) -> None:
    """Notes how y was made. An operator that does not keep x gains only if x is recomputed too."""
    if is_compiling() or (recipes := _thread.recipes) is None or y.grad_fn is None:
        return
    if (hooks := _innermost_hooks()) is None or hooks[0] != recipes.pack:
        return

    def pack(each: Any) -> _Kept | _Recomputed | None:
        if each is None:
            return None
        # A sharded weight may be gone by the time that another layer asks for y.
        is_weight = isinstance(each if each._base is None else each._base, torch.nn.Parameter)
        return recipes.pack(each.detach().clone() if is_weight else each)

    packed = list(map(pack, inputs))
    if keeps_inputs or isinstance(packed[0], _Recomputed):
        address = y.untyped_storage()._cdata
        recipes.by_node[y.grad_fn] = _Recipe(operator, text, packed, weakref.ref(y), address)

"""DTensors as local tensors, by the core's rules. Only the collectives move data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from mortar import _core
from mortar._errors import error

from ._options import PADDED, Options, Output

_collectives = torch.ops._c10d_functional  # those that a compiler can trace

Operand = tuple[str, "Tensor | None", "Sequence[int] | None"]
"""A name, a tensor, and x's axis for each of its own or -1. Without those it broadcasts to x."""


def beside_x(**tensors: Any) -> list[Operand]:
    return [(name, tensor, None) for name, tensor in tensors.items()]


def widened(tensor: Any, axis: int = -1) -> Any:
    """With a zero in place of an empty row, so that the kernels still give the row's statistics."""
    for i in range(axis, 0):
        if tensor is not None and tensor.dim() >= -i and tensor.shape[i] == 0:
            tensor = tensor.sum(i, keepdim=True, dtype=tensor.dtype)
    return tensor


def cut_back(tensor: Tensor, like: Tensor) -> Tensor:
    return tensor if tensor.shape == like.shape else tensor[tuple(map(slice, like.shape))]


def _library() -> Any:
    """It is slow to import, and some builds of PyTorch lack it."""
    from torch.distributed import tensor

    return tensor


def _is_dtensor(tensor: Any) -> bool:
    return isinstance(tensor, _library().DTensor)


def _code(operation: str, name: str, tensor: Any, placement: Any) -> int:
    """The core's word for a placement: the sharded axis, PARTIAL or REPLICATE."""
    if placement.is_partial():
        return _core.PARTIAL
    if type(placement) is _library().Shard:
        return int(placement.dim)
    if placement.is_replicate():
        return _core.REPLICATE
    expected = f"{name} must have only Shard and Replicate placements"
    raise error("invalid_argument", f"{operation}: {expected}, got placements {tensor.placements}")


def _placement(code: int) -> Any:
    if code >= 0:
        return _library().Shard(code)
    return _library().Partial() if code == _core.PARTIAL else _library().Replicate()


def _numbered(shape: Sequence[int], seen: list[int]) -> list[int]:
    """The rules ask only which sizes are equal, so a compiler's symbolic sizes can stay so."""
    for size in shape:
        if size not in seen:
            seen.append(size)
    return [seen.index(size) for size in shape]


class Shards:
    """One call's operands as this rank sees them: `x`, and `others` in their order."""

    def __init__(
        self,
        operation: str,
        whole_axes: int,
        first: tuple[str, Any],
        *others: Operand,
        shape: Sequence[int] | None = None,
    ) -> None:
        """The others line up with `shape`, which is by default the first's."""
        self.operation = operation
        self.name, whole = first
        for name, tensor, *_ in (first, *others):
            if hasattr(tensor, "placements") and not _is_dtensor(tensor):
                got = f"{type(tensor).__module__}.{type(tensor).__name__}"
                self.refuse(f"{name} must be PyTorch's own DTensor, got a {got}")
        if not _is_dtensor(whole):
            expected = f"{self.name} must be a DTensor, as another argument is"
            raise error("invalid_argument", f"{operation}: {expected}, got a plain tensor")
        self.whole, self.mesh = whole, whole.device_mesh
        given = [each for each in ((*first, None), *others) if each[1] is not None]
        described = [self._describe(*each) for each in given]
        if shape is not None:
            described[0] = (self.name, shape, *described[0][2:])
        sizes: list[int] = []
        numbered = [
            (name, _numbered(own, sizes), mesh, axes) for name, own, mesh, axes in described
        ]
        uses = _core.infer_sharding(operation, whole_axes, numbered)
        local = iter([self._local(each[1], *use) for each, use in zip(given, uses, strict=True)])
        self.x: Tensor = next(local)
        self.others: list[Any] = [None if each[1] is None else next(local) for each in others]

    def _describe(self, name: str, tensor: Any, axes: Sequence[int] | None) -> Any:
        if not _is_dtensor(tensor):
            # Each rank would keep its own part of the gradient, and nothing would say so.
            if tensor.requires_grad and torch.is_grad_enabled():
                self.refuse(f"{name} must be a DTensor to get a gradient, got a plain tensor")
            return name, tuple(tensor.shape), [_core.REPLICATE] * self.mesh.ndim, axes
        if tensor.device_mesh != self.mesh:
            self.refuse(f"{name} must be on the mesh of {self.name}, got {tensor.device_mesh}")
        codes = [_code(self.operation, name, tensor, each) for each in tensor.placements]
        return name, tuple(tensor.shape), codes, axes

    def _local(self, tensor: Any, cuts: Sequence[int], gradient: Sequence[int]) -> Tensor:
        if _is_dtensor(tensor):
            tensor = tensor.to_local(grad_placements=[_placement(code) for code in gradient])
        local: Tensor = tensor
        for mesh_axis, axis in enumerate(cuts):
            if axis >= 0:
                local = local.narrow(axis, *self._piece(local.shape[axis], mesh_axis))
        return local

    def _piece(self, size: int, mesh_axis: int) -> tuple[int, int]:
        """This rank's start and size, as torch.chunk cuts."""
        share = -(-size // self.mesh.size(mesh_axis))
        start = min(share * self.mesh.get_local_rank(mesh_axis), size)
        return start, min(share, size - start)

    def refuse(self, reason: str, status: str = "invalid_argument") -> None:
        raise error(status, f"{self.operation}: {reason}")

    def refuse_stats(self, stats: Tensor | None) -> None:
        if stats is not None:
            got = type(stats).__name__
            self.refuse(f"stats must be None for a DTensor, got {got}", "unsupported")

    def refuse_padded(self, layout: str) -> None:
        if layout in PADDED:
            self.refuse(f"scale_layout must be rows for a DTensor, got {layout}", "unsupported")

    def splitting(self, first_axis: int) -> list[int]:
        """The mesh axes that shard x's axes from this one on."""
        placements = enumerate(self.whole.placements)
        first_axis %= max(self.whole.dim(), 1)
        return [i for i, each in placements if each.is_shard() and each.dim >= first_axis]

    def first_column(self) -> int:
        """The place of this rank's first column among the whole tensor's."""
        first, size = 0, self.whole.shape[-1]
        for mesh_axis in self.splitting(-1):
            start, size = self._piece(size, mesh_axis)
            first += start
        return first

    def like_x(self, local: Tensor) -> Tensor:
        return self.placed(local, self.whole.shape)

    def outputs(
        self, o: Options, results: Sequence[Tensor], splitting: Sequence[int] = (), summed: str = ""
    ) -> list[Tensor]:
        """What a row has one of is the same on all of its ranks, but for the output `summed`."""

        def whole(output: Output, result: Tensor) -> Tensor:
            self.refuse_padded(output.rule)
            if output.rule in ("like", "dense"):
                return self.like_x(cut_back(result, self.x))
            is_per_row = output.rule == "statistic" or output.n == 0
            across_ranks = _core.PARTIAL if output.name == summed else _core.REPLICATE
            instead = dict.fromkeys(splitting if is_per_row else [], across_ranks)
            return self.placed(result, output.shape_beside(self.whole.shape), instead)

        return [whole(*each) for each in zip(o.outputs, results, strict=True)]

    def placed(
        self, local: Tensor, shape: Sequence[int], instead: Mapping[int, int] | None = None
    ) -> Tensor:
        """With x's placements, except on the mesh axes in `instead`."""
        placements = list(self.whole.placements)
        for mesh_axis, code in (instead or {}).items():
            placements[mesh_axis] = _placement(code)
        # The whole has its axes in the order that they have in memory here.
        order = range(len(shape)) if local.is_contiguous() else local.dim_order()
        strides = [0] * len(shape)
        step: Any = 1
        for axis in reversed(order):
            strides[axis], step = step, step * torch.sym_max(shape[axis], 1)
        whole: Tensor = _library().DTensor.from_local(
            local,
            self.mesh,
            placements,
            run_check=False,
            shape=torch.Size(shape),
            stride=tuple(strides),
        )
        return whole

    def all_gather(self, local: Tensor, mesh_axes: Sequence[int]) -> Tensor:
        """Every rank's along those mesh axes, stacked in the same order on each."""
        stacked = local[None]
        for mesh_axis in mesh_axes:
            group = self.mesh.size(mesh_axis), self.mesh.get_group(mesh_axis).group_name
            stacked = _collectives.wait_tensor(_collectives.all_gather_into_tensor(stacked, *group))
        return stacked

    def all_reduce(self, local: Tensor, mesh_axes: Sequence[int]) -> Tensor:
        for mesh_axis in mesh_axes:
            group = self.mesh.get_group(mesh_axis).group_name
            local = _collectives.wait_tensor(_collectives.all_reduce(local, "sum", group))
        return local

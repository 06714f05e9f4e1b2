"""Finds whether Mortar computes a function such as `l2norm(x, dim=-1, eps=1e-6)`."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from mortar import Error

from .._norms import l2_norm
from .probing import F32, FLOATS, Unmatched, attempt, draw, in_other_layouts, with_strided_rows
from .replacement import Function, obstacle, rule_for


@dataclass(frozen=True)
class _Norm:
    eps: float  # its default
    eps_mode: Any
    dtypes: tuple[torch.dtype, ...] = FLOATS
    strided_rows: str | None = "like"  # as `rule_for` takes it

    def serve(self, arguments: Sequence[Any], named: dict[str, Any]) -> Tensor | str:
        """The result, or the reason that there is none."""
        if len(arguments) != 1 or named.get("dim", -1) != -1 or not set(named) <= {"dim", "eps"}:
            return "no trial covers its arguments"
        (x,) = arguments
        if reason := obstacle(x):
            return reason
        if x.dtype not in self.dtypes or rule_for(x, "like", self.strided_rows) is None:
            return f"no trial covers {x.dtype} with these strides"
        try:
            return l2_norm(x, named.get("eps", self.eps), eps_mode=self.eps_mode)
        except Error as refusal:
            return str(refusal)

    def described(self) -> str:
        return f"l2_norm(eps_mode={self.eps_mode!r})"


def is_named_so(name: str) -> bool:
    return name.replace("_", "") == "l2norm"


def match(function: Function) -> _Norm:
    parameters = inspect.signature(function).parameters
    if list(parameters)[1:] != ["dim", "eps"]:
        raise Unmatched(f"it takes ({', '.join(parameters)}), not a tensor, dim and eps")

    def agrees(norm: _Norm, x: Tensor, **named: Any) -> bool:
        trial = attempt(partial(function, x, **named), [x] if x.requires_grad else [])
        return trial is not None and trial.passes(partial(norm.serve, [x], named))

    shape = (2, 3, 5, 128)
    for mode in ("inside", "floor"):
        norm = _Norm(parameters["eps"].default, mode)
        cases = (draw(shape), draw(shape, F32, 1e-4), *in_other_layouts(shape))
        if all(agrees(norm, x) for x in cases) and agrees(norm, draw(shape), dim=-1, eps=20.0):
            dtypes = tuple(dtype for dtype in FLOATS if agrees(norm, draw(shape, dtype)))
            strided = all(agrees(norm, x) for x in with_strided_rows(shape))
            return replace(norm, dtypes=dtypes, strided_rows="like" if strided else None)
    raise Unmatched("no options of l2_norm give its results")

"""torch.nn's norms on Mortar. They are subclasses, with the same arguments and `state_dict`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from mortar._errors import error
from mortar._norms import NormRounding

from ._norms import layer_norm, rms_norm


def _axis(module: RMSNorm | LayerNorm, x: Tensor) -> int:
    axis = -len(module.normalized_shape)
    if x.shape[axis:] != module.normalized_shape:
        expected = f"x must end in the shape {module.normalized_shape}"
        raise error("invalid_shape", f"{type(module).__name__}: {expected}, got {tuple(x.shape)}")
    return axis


class RMSNorm(torch.nn.RMSNorm):
    """With a `weight_offset`, the weight starts at 1 less that, as Gemma's starts at 0."""

    def __init__(
        self,
        *arguments: Any,
        weight_offset: float = 0.0,
        rounding: NormRounding = "once",
        **options: Any,
    ) -> None:
        self.weight_offset, self.rounding = weight_offset, rounding
        super().__init__(*arguments, **options)

    def reset_parameters(self) -> None:
        if self.elementwise_affine:
            torch.nn.init.constant_(self.weight, 1 - self.weight_offset)

    def forward(self, x: Tensor) -> Tensor:
        eps = 2**-23 if self.eps is None else self.eps  # torch's default, in 16 bits too
        return rms_norm(
            x,
            self.weight,
            eps,
            weight_offset=self.weight_offset,
            rounding=self.rounding,
            axis=_axis(self, x),
        )


class LayerNorm(torch.nn.LayerNorm):
    """With `rounding="before_weight"`, it rounds as the ONNX specification does."""

    def __init__(self, *arguments: Any, rounding: NormRounding = "once", **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.rounding = rounding

    def forward(self, input: Tensor) -> Tensor:
        x = input.contiguous()  # as the result of torch's own is
        return layer_norm(
            x, self.weight, self.bias, self.eps, rounding=self.rounding, axis=_axis(self, x)
        )

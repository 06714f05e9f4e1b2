from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import torch
from torch import nn

from mortar._errors import error

from ._modules import LayerNorm, RMSNorm
from ._patch_norms import NormForward, looks_like_norm, match_norm
from ._patch_rope import AttentionForward, Rotation, match_rotation, rope_functions
from ._probing import DEVICES, Unmatched


@dataclass
class PatchReport:
    """By the name of a module, or of a function that it calls: the Mortar call, or the reason."""

    replaced: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    _forwards: list[NormForward | AttentionForward] = field(default_factory=list, repr=False)

    def undo(self) -> None:
        """Gives the model its own code back."""
        for forward in self._forwards:
            if vars(forward.module).get("forward") is forward:
                del forward.module.forward
        self._forwards.clear()

    def __str__(self) -> str:
        lines = [f"Mortar replaced {len(self.replaced)} and skipped {len(self.skipped)}."]
        return "\n".join(lines + [f"  {name}: {reason}" for name, reason in self.skipped.items()])


def _check_free(module: nn.Module) -> None:
    forward = vars(module).get("forward")
    if isinstance(forward, NormForward | AttentionForward) or isinstance(
        module, RMSNorm | LayerNorm
    ):
        raise Unmatched("it runs on Mortar already")
    if forward is not None:
        raise Unmatched("something else has replaced its forward")


def _patch_attention(
    name: str, module: nn.Module, match: Callable[[Any], Rotation], report: PatchReport
) -> None:
    rotations = {}
    for function_name, function in rope_functions(module).items():
        try:
            _check_free(module)
            if any(
                each.device.type not in DEVICES or each.dtype == torch.float64
                for each in module.parameters()
            ):
                raise Unmatched("its module is neither on the CPU nor on CUDA, or is float64")
            rotation = match(function)
            AttentionForward(module, {})  # whether it can be copied
        except Unmatched as reason:
            report.skipped[f"{name}.{function_name}".lstrip(".")] = str(reason)
        else:
            rotations[function_name] = rotation
            report.replaced[f"{name}.{function_name}".lstrip(".")] = str(rotation)
    if rotations:
        report._forwards.append(AttentionForward(module, rotations))


def _patch_norm(name: str, module: nn.Module, report: PatchReport) -> None:
    try:
        _check_free(module)
        forward = match_norm(module)
    except Unmatched as reason:
        report.skipped[name] = str(reason)
    else:
        report._forwards.append(forward)
        report.replaced[name] = str(forward)


def patch(model: nn.Module) -> PatchReport:
    """Runs the norms and the RoPE of this one model on Mortar. Its classes and `state_dict` stay.

    Each is replaced only if Mortar gives its results, its rounding and its gradients on random
    inputs. The report lists the rest.
    """
    if not isinstance(model, nn.Module):
        raise error(
            "invalid_argument", f"patch: model must be a Module, got {type(model).__name__}"
        )
    report, match = PatchReport(), cache(match_rotation)
    # The trials are the same whatever mode the caller is in, and use none of its random numbers.
    with (
        torch.random.fork_rng(devices=[]),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
    ):
        torch.default_generator.manual_seed(0)
        for name, module in model.named_modules():
            if looks_like_norm(module):
                _patch_norm(name, module, report)
            else:
                _patch_attention(name, module, match, report)
    for forward in report._forwards:
        forward.module.forward = forward
    return report

"""`save_memory`: a model's `forward` recomputes what it can, and fuses its head with its loss."""

from __future__ import annotations

import inspect
import threading
from dataclasses import dataclass, field, is_dataclass
from functools import lru_cache
from typing import Any

from torch import Tensor, nn
from torch.compiler import is_compiling
from torch.utils._pytree import tree_map_only

from .pending_logits import Head, PendingLogits
from .probing import FLOATS, Unmatched
from .recomputing import recomputing
from .replacement import Findings, Function, is_plain, note_fallback, obstacle

ROLE = "_mortar_memory_role"
"""The attribute that asks for this, as "model" or "head". Pickles hold those three words."""

_PARTS = {"model": "save_memory", "head": "loss"}


def _head_of(model: nn.Module) -> Any:
    """Of a model that takes labels, in transformers' manner."""
    getter = getattr(type(model), "get_output_embeddings", None)
    return getter(model) if getter and "labels" in _parameters(type(model).forward) else None


@lru_cache(1024)
def _parameters(forward: Function) -> list[str]:
    return list(inspect.signature(forward).parameters)[1:]


def assign_roles(model: nn.Module) -> None:
    for module in model.modules():
        head = _head_of(module)
        if module is model or head is not None:
            vars(module).setdefault(ROLE, "model")
        if head is not None:
            vars(head)[ROLE] = "head"


@dataclass
class _Step:
    """One call of a model with labels."""

    layer: Any
    heads: list[Head] = field(default_factory=list)


class _Thread(threading.local):
    step: _Step | None = None


_thread = _Thread()


def _run_head(layer: Any, *arguments: Any, **named: Any) -> Any:
    step = None if is_compiling() else _thread.step
    if step is not None and step.layer is layer and len(arguments) == 1 and not named:
        (x,), weight, bias = arguments, layer.weight, layer.bias
        reason = obstacle(x, weight, *[bias] * (bias is not None))
        if not reason and not (x.dtype in FLOATS and weight.dtype in FLOATS):
            reason = f"it was given {x.dtype} beside {weight.dtype}"
        if not reason:
            step.heads.append(Head(x, weight, bias))
            return step.heads[-1].logits()
        note_fallback(layer, "loss", reason)
    return nn.Linear.forward(layer, *arguments, **named)


def _without_pending(output: Any) -> Any:
    """A class of transformers' can't be given None for a tensor, but is made without it."""

    def settled(logits: PendingLogits) -> Tensor | None:
        head = logits.head
        if head.gave_loss and not head.real:
            return None
        return head.realise(logits.place, "the result")

    if is_dataclass(output) and isinstance(output, dict):
        return type(output)(**tree_map_only(PendingLogits, settled, dict(output)))
    return tree_map_only(PendingLogits, settled, output)


@lru_cache(256)
def _run_of(forward: Function, names: tuple[str, ...]) -> Function:
    def run(model: nn.Module, *arguments: Any, **named: Any) -> Any:
        if is_compiling():  # a compiler chooses what to recompute itself
            return forward(model, *arguments, **named)
        has_labels = (dict(zip(names, arguments, strict=False)) | named).get("labels") is not None
        layer = _head_of(model) if has_labels else None
        if layer is not None and not is_plain(layer):
            note_fallback(layer, "loss", "it has hooks, or something has replaced its forward")
            layer = None
        step = None if layer is None else _Step(layer)
        outer, _thread.step = _thread.step, step
        try:
            with recomputing():
                output = forward(model, *arguments, **named)
                output = _without_pending(output) if step and step.heads else output
        finally:
            _thread.step = outer
        for head in step.heads if step else ():
            if head.real:
                note_fallback(layer, "loss", f"the logits were needed for {head.needed_by}")
        return output

    return run


def parts(module: nn.Module) -> list[str]:
    return [_PARTS[vars(module)[ROLE]]] if ROLE in vars(module) else []


def examine(module: nn.Module, forward: Function) -> Findings:
    if vars(module)[ROLE] == "model":
        run = _run_of(forward, tuple(_parameters(type(module).forward)))
        return Findings({"save_memory": "norms and activations are recomputed"}, {}, run)
    if forward is not nn.Linear.forward:
        raise Unmatched(f"it is a {type(module).__name__}, and no plain Linear")
    return Findings({"loss": "linear_cross_entropy()"}, {}, _run_head)

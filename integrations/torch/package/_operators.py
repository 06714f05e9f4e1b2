"""What an operator is. Each family of operations declares its own, in its own module.

`new` and `into` are right wherever they run, since they decide at each call whether to record a
gradient. That takes a trip through Python. Their untracked twins skip it, and are called only
when no gradient is needed and nothing is recording the call.
"""

from __future__ import annotations

import ctypes
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import _C, Tensor, is_grad_enabled
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from mortar import _core
from mortar._errors import error
from mortar._torch import is_intercepted

from ._formulas import Results, exports_onnx
from ._options import WORDS, Options, decode, outputs_of

# The operators find Mortar's C ABI in the library that the base package has loaded.
ctypes.CDLL(_core.__file__, ctypes.RTLD_GLOBAL)
torch.ops.load_library(str(Path(__file__).with_name("libmortar_torch.so")))

library = torch.library.Library("mortar", "FRAGMENT")

TRANSFORMS = ("FuncTorchDynamicLayerFrontMode", "Batched")
"""The dispatch keys of `torch.func`, and of the older vmap that autograd itself uses."""

OPERATORS: dict[str, Operator] = {}

_STATUS = re.compile(r"(.*) \[mortar\.(\w+)\]")


def needs_gradient(*tensors: Any) -> bool:
    return is_grad_enabled() and any(isinstance(t, Tensor) and t.requires_grad for t in tensors)


def _has_derivative(*tensors: Tensor | None) -> bool:
    return needs_gradient(*tensors) or (
        forward_ad._current_level >= 0
        and any(t is not None and forward_ad.unpack_dual(t).tangent is not None for t in tensors)
    )


class Operator:
    """One of native/operators.cc. To call it is to run it on local tensors, with its gradient."""

    def __init__(
        self,
        name: str,
        differentiable: Sequence[str] = (),
        *,
        summed: Sequence[str] = (),
        formula: Callable[..., Results] | None = None,
        with_gradient: Callable[..., Sequence[Tensor]] | None = None,
        sharded: Callable[..., list[Tensor]] | None = None,
    ) -> None:
        """`differentiable` names the outputs that have a gradient. So have the `summed` ones, which
        the formula gives for each row, to be added up to their own shape.

        `formula` and `sharded`, the rule for DTensors, take the options and every input by name.
        `with_gradient` takes the text and the inputs in order, and is faster than the formula.
        """
        overloads = getattr(torch.ops.mortar, name)
        self.name, self.differentiable, self._summed = name, (*differentiable, *summed), summed
        self.new, self.into = overloads.new, overloads.into
        self.untracked_new = overloads.untracked_new._op
        self.untracked_into = overloads.untracked_into._op
        self.inputs = [argument.name for argument in self.new._schema.arguments[1:]]
        self._absent: dict[str, Any] = dict.fromkeys(self.inputs)
        self.formula, self._sharded = formula, sharded
        self.with_gradient = with_gradient or self.by_formula

    def named(self, inputs: Sequence[Any]) -> dict[str, Any]:
        """Every input by name, with None for those that are left out."""
        return self._absent | dict(zip(self.inputs, inputs, strict=False))

    def ordered(self, **inputs: Any) -> tuple[Any, ...]:
        """The reverse."""
        return tuple({**self._absent, **inputs}.values())

    def __call__(self, text: str, *inputs: Any) -> Sequence[Tensor]:
        try:
            if is_compiling() or forward_ad._current_level >= 0:
                return self.recorded(text, *inputs)
            if self.differentiable and is_grad_enabled() and _C._any_requires_grad(*inputs):
                return (self.recorded if is_intercepted() else self.with_gradient)(text, *inputs)
            return self.untracked_new(text, *inputs)  # type: ignore[no-any-return]
        except (RuntimeError, AttributeError) as cause:
            raise self.explained(cause, text, inputs) from None

    def recorded(self, text: str, *inputs: Any) -> list[Tensor]:
        # The older exporter's tracer comes before autograd.
        if not is_compiling() and self.formula is not None and exports_onnx():
            return self.by_formula(text, *inputs)
        return self.new(text, *inputs)  # type: ignore[no-any-return]

    def write(self, text: str, outputs: Sequence[Any], *inputs: Any) -> list[Tensor]:
        """Writes the outputs that are given, and makes those that are None."""
        try:
            described = list(zip(outputs_of(text), outputs, strict=True))
            given = [output.name for output, out in described if out is not None]
            wanted = [output.name for output, _ in described if output.name in self.differentiable]
            if wanted and needs_gradient(*inputs) and not any(name in wanted for name in given):
                results = zip(outputs, self(text, *inputs), strict=True)
                return [new if out is None else out.copy_(new) for out, new in results]
            filled = [output.empty(inputs) if out is None else out for output, out in described]
            self.into(text, filled, *inputs)
            return filled
        except (RuntimeError, AttributeError, TypeError) as cause:
            raise self.explained(cause, text, inputs, outputs) from None

    def explained(
        self, cause: Exception, text: str, inputs: Sequence[Any], outputs: Sequence[Any] = ()
    ) -> Exception:
        """As the base package would raise it."""
        options = decode(text)
        named = [
            *zip(self.inputs, inputs, strict=False),
            *zip(options.names, outputs, strict=False),
        ]
        for i, (name, given) in enumerate(named):
            must = f"{options.operation}: {name} must"
            if given is None and i > 0:
                continue
            if not isinstance(given, Tensor):
                return error("invalid_argument", f"{must} be a tensor, got {type(given).__name__}")
            if given.is_nested or given.layout != torch.strided:
                got = "a nested tensor" if given.is_nested else given.layout
                return error("unsupported", f"{must} be dense, got {got}")
            if given.device.type not in ("cpu", "cuda", "meta"):
                return error("unsupported", f"{must} be on the CPU or on CUDA, got {given.device}")
        if not (found := _STATUS.match(str(cause))):
            return cause
        foreign = (
            str(each.dtype) for _, each in named if each is not None and each.dtype not in WORDS
        )
        return error(found[2], found[1].replace("an unknown dtype", next(foreign, "another")))

    def by_formula(self, text: str, *inputs: Any) -> list[Tensor]:
        options = decode(text)
        if self.formula is None:
            expected = "its inputs must be detached, as they get no gradient"
            raise _refusal(options, f"{expected}, got one that requires it")
        results = self.formula(options, **self.named(inputs))

        def finished(output: Any) -> Tensor:
            result = results[output.name]
            if output.name in self._summed:
                result = result.sum_to_size(inputs[output.source].shape)
            result = result.to(output.dtype_beside(inputs))
            return result.contiguous() if output.rule == "dense" else result

        return [finished(output) for output in options.outputs]

    def on_shards(self, text: str, *inputs: Any) -> list[Tensor]:
        options = decode(text)
        if self._sharded is None:
            raise error("unsupported", f"{options.operation}: tensors must be local, got a DTensor")
        return self._sharded(options, **self.named(inputs))

    # ---- What the dispatcher calls

    def implement(self) -> None:
        new, into = f"{self.name}.new", f"{self.name}.into"
        torch.library.register_fake(self.new, self._fake_new, lib=library)
        torch.library.register_fake(self.into, self._fake_into, lib=library)
        library.impl(new, self._autograd_new, "Autograd", with_keyset=True)
        library.impl(into, self._autograd_into, "Autograd", with_keyset=True)
        library.impl(into, self._count_writes, "ADInplaceOrView", with_keyset=True)
        torch.library.register_vmap(self.into, self._vmap_into, lib=library)
        if self.formula is None:
            torch.library.register_vmap(self.new, self.vmap_new, lib=library)
        for key in TRANSFORMS if self.formula else ():
            library.impl(new, self.by_formula, key)

    def _fake_new(self, text: str, *inputs: Any) -> list[Tensor]:
        self._fake_into(text, [], *inputs)
        return [output.empty(inputs) for output in decode(text).outputs]

    def _fake_into(self, text: str, outputs: list[Tensor], *inputs: Any) -> None:
        """One tensor on the meta device is enough to bring a call here."""
        devices = sorted({str(each.device) for each in (*inputs, *outputs) if each is not None})
        if len(devices) > 1:
            expected, got = "tensors must be on one device", " and ".join(devices)
            raise error("invalid_argument", f"mortar.torch: {expected}, got {got}")

    def _autograd_new(self, keys: Any, text: str, *inputs: Any) -> list[Tensor]:
        if self.formula is not None and exports_onnx():
            return self.by_formula(text, *inputs)
        if self.differentiable and _has_derivative(*inputs):
            in_reverse = forward_ad._current_level < 0
            return list((self.with_gradient if in_reverse else self.by_formula)(text, *inputs))
        with _C._AutoDispatchBelowAutograd():
            return self.new.redispatch(keys & _C._after_autograd_keyset, text, *inputs)  # type: ignore[no-any-return]

    def refuse_lost_gradient(
        self, options: Options, outputs: Sequence[Any], inputs: Sequence[Any]
    ) -> None:
        has_gradient = any(name in self.differentiable for name in options.names)
        if _has_derivative(*outputs, *(inputs if has_gradient else ())):
            expected = "given outputs must be written under torch.no_grad()"
            got = "a tensor that requires one"
            raise _refusal(options, f"{expected}, as that records no gradient, got {got}")

    def _autograd_into(self, keys: Any, text: str, outputs: list[Tensor], *inputs: Any) -> None:
        self.refuse_lost_gradient(decode(text), outputs, inputs)
        with _C._AutoDispatchBelowAutograd():
            # Inductor would write a view with a symbolic offset at offset 0, as for any operator.
            written = [
                out.clone() if isinstance(out.storage_offset(), torch.SymInt) else out
                for out in outputs
            ]
            self.into.redispatch(keys & _C._after_autograd_keyset, text, written, *inputs)
            for out, copy in zip(outputs, written, strict=True):
                if copy is not out:
                    out.copy_(copy)

    def _count_writes(self, keys: Any, text: str, outputs: list[Tensor], *inputs: Any) -> None:
        torch.autograd.graph.increment_version(outputs)
        with _C._AutoDispatchBelowADInplaceOrView():
            self.into.redispatch(keys & _C._after_ADInplaceOrView_keyset, text, outputs, *inputs)

    def vmap_new(self, info: Any, axes: Any, text: str, *inputs: Any) -> tuple[Any, list[int]]:
        samples = [self.new(text, *_sample(inputs, axes[1:], i)) for i in range(info.batch_size)]
        results = [torch.stack(each) for each in zip(*samples, strict=True)]
        return results, [0] * len(results)

    def _vmap_into(
        self, info: Any, axes: Any, text: str, outputs: list[Tensor], *inputs: Any
    ) -> tuple[None, None]:
        if axes[1] is None or None in axes[1]:
            expected = "under vmap, each given output must be batched"
            raise _refusal(decode(text), f"{expected}, got one that is not")
        for i in range(info.batch_size):
            self.into(text, _sample(outputs, axes[1], i), *_sample(inputs, axes[2:], i))
        return None, None


def _sample(tensors: Sequence[Any], axes: Sequence[int | None], i: int) -> list[Any]:
    return [t if axis is None else t.select(axis, i) for t, axis in zip(tensors, axes, strict=True)]


def _refusal(options: Options, reason: str) -> Exception:
    return error("invalid_argument", f"{options.operation}: {reason}")

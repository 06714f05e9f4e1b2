"""The text in which an operator takes its options. native/options.h describes it."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, get_args

import torch
from torch import Tensor
from torch.compiler import is_compiling

from mortar._arrays import FLOATS, DTypeLike, dtype_name
from mortar._core import STATS_WIDTH
from mortar._errors import error, wrong_type
from mortar._formats import scale_shape

DTYPES = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "int8": torch.int8,
    "uint8": torch.uint8,
    "fp8_e4m3": torch.float8_e4m3fn,
    "fp8_e5m2": torch.float8_e5m2,
    "int32": torch.int32,
    "int64": torch.int64,
    "fp8_e8m0": torch.float8_e8m0fnu,
}
WORDS = {dtype: word for word, dtype in DTYPES.items()}
PADDED = ("columns", "packed", "swizzled")


class Output(NamedTuple):
    """How an output is made from the input at the index `source`."""

    name: str
    rule: str = "like"
    source: int = 0
    dtype: str = "none"
    n: int = 0

    def encoded(self) -> str:
        return f"{self.name}={self.rule},{self.source},{self.dtype},{self.n}"

    def dtype_beside(self, inputs: Sequence[Any]) -> torch.dtype:
        return DTYPES.get(self.dtype) or inputs[self.source].dtype

    def shape_beside(self, shape: Sequence[int]) -> Sequence[int]:
        if self.rule in ("groups", "pairs") and len(shape) > 0:
            return scale_shape(shape, self.n)
        if self.rule in PADDED:
            return scale_shape(shape, self.n, self.rule)
        if self.rule == "unpaired" and len(shape) > 0:
            return (*shape[:-1], 2 * shape[-1])
        if self.rule == "per_row":
            return shape[:-1]
        if self.rule == "statistic":
            return (*shape[: self.n], *[1] * len(shape[self.n :]))
        if self.rule == "record":
            return (*shape[: self.n], STATS_WIDTH)
        kept = shape[1:] if self.rule in ("combined", "axes_table") else shape
        return (*kept, self.n) if self.rule.endswith("table") else kept

    def empty(self, inputs: Sequence[Any]) -> Tensor:
        source: Tensor = inputs[self.source]
        if self.rule == "like":
            return torch.empty_like(source, dtype=self.dtype_beside(inputs))
        return source.new_empty(self.shape_beside(source.shape), dtype=self.dtype_beside(inputs))


def encode(operation: str, values: dict[str, Any], outputs: Sequence[Output]) -> str:
    """A value of None is left at its default."""
    words = [f"{name}={value}" for name, value in values.items() if value is not None]
    return " ".join([operation, *words, *[output.encoded() for output in outputs]])


def with_output(text: str, output: Output) -> str:
    """The same call, with one more output at its end."""
    return f"{text} {output.encoded()}"


def outputs_of(text: str) -> list[Output]:
    fields = [word.replace("=", ",").split(",") for word in text.split() if "," in word]
    return [Output(name, rule, int(i), dtype, int(n)) for name, rule, i, dtype, n in fields]


_NUMBER = re.compile(r"-?(\d+\.\d+|\d(\.\d+)?e[+-]\d+|inf|nan)")
_INTEGER = re.compile(r"-?\d{1,40}")  # longer rows of digits are data in hexadecimal


def _value_of(written: str) -> Any:
    if written in ("True", "False"):
        return written == "True"
    if _INTEGER.fullmatch(written):
        return int(written)
    return float(written) if _NUMBER.fullmatch(written) else written


class Options:
    """A text's options, as attributes. One that it lacks is None."""

    def __init__(self, text: str) -> None:
        self.text, self.outputs = text, outputs_of(text)
        self.names = [output.name for output in self.outputs]
        self.operation, *words = text.split()
        pairs = (word.split("=") for word in words if "," not in word)
        self.values = {name: _value_of(written) for name, written in pairs}

    def __getattr__(self, name: str) -> Any:
        return self.values.get(name)

    def only(self, *names: str) -> dict[str, Any]:
        """These, and the fields of any of them that is a struct."""
        return {k: value for k, value in self.values.items() if k.partition(".")[0] in names}


decode = lru_cache(1024)(Options)


def _is_constant(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_constant, value))
    return value is None or isinstance(value, bool | int | float | str | torch.dtype)


def remember(texts: dict[tuple[Any, ...], str], options: tuple[Any, ...], text: str) -> None:
    if _is_constant(options):
        if len(texts) == 1024:
            texts.clear()
        texts[options] = text


def remembered(describe: Callable[..., str]) -> Callable[..., str]:
    """Checking and writing the options takes longer than a row does."""
    texts: dict[tuple[Any, ...], str] = {}

    def look_up(*options: Any) -> str:
        if is_compiling():
            return describe(*options)
        try:
            return texts[options]
        except (KeyError, TypeError):
            pass
        text = describe(*options)
        remember(texts, options, text)
        return text

    return look_up


# ---- From what users pass to an option's value


def word(operation: str, name: str, given: Any, words: Any) -> str:
    """`words` is a Literal."""
    if not isinstance(given, str) or given not in get_args(words):
        expected = f"{name} must be one of {', '.join(map(repr, get_args(words)))}"
        raise error("invalid_argument", f"{operation}: {expected}, got {given!r}")
    return given


def _specialised(number: Any) -> Any:
    """A compiler may have made it a symbol, which no text can hold."""
    if not is_compiling():
        return number
    from torch.fx.experimental.symbolic_shapes import guard_scalar

    return guard_scalar(number)


def real(operation: str, name: str, given: Any) -> float:
    if not isinstance(given, int | float) and not hasattr(given, "__float__"):
        raise wrong_type(f"{operation}: {name} must be a number, got {given!r}")
    return float(_specialised(float(given)))


def real_or_none(operation: str, name: str, given: Any) -> float | None:
    return None if given is None else real(operation, name, given)


def integer(operation: str, name: str, given: Any) -> int:
    if not isinstance(given, int) and not hasattr(given, "__index__"):
        raise wrong_type(f"{operation}: {name} must be an integer, got {given!r}")
    return int(_specialised(operator.index(given)))


def integer_or_none(operation: str, name: str, given: Any) -> int | None:
    return None if given is None else integer(operation, name, given)


def size(operation: str, name: str, given: Any) -> int | None:
    if given == 0:
        raise error("invalid_shape", f"{operation}: {name} must be positive or None, got 0")
    return integer_or_none(operation, name, given)


def float_word(operation: str, dtype: DTypeLike | None, name: str = "out_dtype") -> str:
    """With None, "none" stands for the input's dtype."""
    if dtype is None:
        return "none"
    known = WORDS.get(dtype) if isinstance(dtype, torch.dtype) else dtype
    return known if known in FLOATS else dtype_name(operation, name, dtype, FLOATS)

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal, Protocol, TypeAlias, TypeVar, cast, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mortar import _core
from mortar._arrays import (
    FLOATS,
    Array,
    DTypeLike,
    as_indices,
    as_kind_of,
    describe,
    dtype_name,
    empty,
    float_output,
    repeated,
)
from mortar._errors import error

Pairing: TypeAlias = Literal["half", "interleave", "quarter", "interleave_half"]
Table: TypeAlias = Literal["column", "pair"]
Layout: TypeAlias = Literal["bshd", "bhsd", "sbhd", "thd"]
Angles: TypeAlias = Literal["exact", "f32"]
RopeRounding: TypeAlias = Literal["once", "each_step"]
AnyRope = TypeVar("AnyRope", bound="Rope")


class HasToDict(Protocol):
    """Such as a config of transformers."""

    def to_dict(self) -> Mapping[str, Any]: ...


def _listed(operation: str, argument: str, values: ArrayLike, *, whole: bool = False) -> list[Any]:
    array = np.asarray(values.tolist() if hasattr(values, "tolist") else values)
    if array.ndim != 1 or array.size == 0:
        expected = f"{argument} must be a list of numbers"
        raise error("invalid_shape", f"{operation}: {expected}, got shape {array.shape}")
    if array.dtype.kind not in ("iu" if whole else "iuf"):
        expected = f"{argument} must hold {'integers' if whole else 'numbers'}"
        raise error("unsupported_dtype", f"{operation}: {expected}, got {array.dtype}")
    return list(array.tolist())


def _as_json(operation: str, argument: str, settings: object) -> str:
    def plain(value: Any) -> Any:
        if isinstance(value, Mapping):
            return dict(value)
        if hasattr(value, "to_dict"):
            return value.to_dict()
        # Whatever else a config holds, such as a dtype, is refused only where it is read.
        return value.tolist() if hasattr(value, "tolist") else repr(value)

    if not isinstance(settings, Mapping) and not hasattr(settings, "to_dict"):
        kinds = "a dict or a path" if argument == "config" else "a dict"
        got = type(settings).__name__
        raise error("invalid_argument", f"{operation}: {argument} must be {kinds}, got {got}")
    try:
        return json.dumps(settings, default=plain)
    except (TypeError, ValueError, RecursionError) as cause:
        message = f"{operation}: {argument} must be like JSON, got an error: {cause}"
        raise error("invalid_argument", message) from None


def apply_rope(
    x: Array,
    cos: Array,
    sin: Array,
    *,
    pairing: Pairing = "half",
    table: Table = "column",
    rotary_dim: int | None = None,
    position_ids: Array | Sequence[int] | None = None,
    rounding: RopeRounding = "once",
    out: Array | None = None,
    out_dtype: DTypeLike | None = None,
) -> Array:
    """Rotates the first `rotary_dim` columns of each head by given tables, and copies the rest.

    The tables have an entry per rotated column, or per pair, and broadcast against x's leading
    axes. With `position_ids` they are `[positions, width]`, and the ids broadcast instead.
    `rounding="each_step"` rounds the tables and both products to x's dtype, as transformers does.
    """
    ready = out is not None and out_dtype is None
    y = out if ready else float_output("apply_rope", x, out, out_dtype)
    _core.apply_rope(x, cos, sin, pairing, table, rotary_dim, position_ids, rounding, y)
    return as_kind_of(x, y) if out is None else out


class Rope:
    """RoPE from positions: a frequency and a position axis for each pair, and one gain.

    It never changes and caches nothing. `angles="f32"` forms position times frequency in f32, as
    transformers does; "exact" holds at any position. `scaling` is a dict like transformers'
    `rope_parameters`, and `seq_len` is as in `from_config`.
    """

    __slots__ = ("_native", "_traits")

    def __init__(
        self,
        head_dim: int,
        *,
        base: float = 10000.0,
        pairing: Pairing = "half",
        rotary_dim: int | None = None,
        scaling: Mapping[str, Any] | None = None,
        seq_len: int | None = None,
        angles: Angles = "exact",
    ) -> None:
        text = None if scaling is None else _as_json("Rope", "scaling", scaling)
        self._adopt(
            _core.rope_from_base(head_dim, base, pairing, rotary_dim, text, seq_len, angles)
        )

    def _adopt(self, native: _core.Rope) -> None:
        self._native = native
        # As plain values, which a tracing compiler can read and keep in its graph.
        pairing, angles = (
            get_args(Pairing).index(native.pairing),
            get_args(Angles).index(native.angles),
        )
        numbers = (native.head_dim, pairing, angles, native.num_axes, native.gain)
        text = np.array([*numbers, *native.frequencies, *native.axes], ">f8").tobytes().hex()
        self._traits = (text, native.rotary_dim, native.num_axes)

    @classmethod
    def _wrap(cls: type[AnyRope], native: _core.Rope) -> AnyRope:
        rope = cls.__new__(cls)
        rope._adopt(native)
        return rope

    @classmethod
    def from_config(
        cls: type[AnyRope],
        config: Mapping[str, Any] | HasToDict | str | os.PathLike[str],
        *,
        layer_type: str | None = None,
        seq_len: int | None = None,
        pairing: Pairing | None = None,
        angles: Angles = "exact",
    ) -> AnyRope:
        """From a Hugging Face config: its contents, or the path of a config.json or of its folder.

        `layer_type` picks among per-layer settings, and "vision" picks the vision tower. `seq_len`,
        the largest position + 1, picks the dynamic and LongRoPE frequencies; without it they are
        those of short sequences. `pairing` is needed only where the `model_type` is unknown.
        """
        operation = "Rope.from_config"
        path = text = None
        if isinstance(config, str | os.PathLike):
            path = os.fsencode(config)
            if not path or b"\0" in path:
                raise error(
                    "invalid_argument", f"{operation}: config must be a path, got {config!r}"
                )
        else:
            text = _as_json(operation, "config", config).encode()
        return cls._wrap(_core.rope_from_config(path, text, layer_type, seq_len, pairing, angles))

    @classmethod
    def from_frequencies(
        cls: type[AnyRope],
        head_dim: int,
        frequencies: ArrayLike,
        *,
        axes: ArrayLike | None = None,
        num_axes: int | None = None,
        gain: float = 1.0,
        pairing: Pairing = "half",
        angles: Angles = "exact",
    ) -> AnyRope:
        """Pair k rotates by `positions[axes[k]] * frequencies[k]` radians."""
        radians = _listed("Rope", "frequencies", frequencies)
        indices = [] if axes is None else _listed("Rope", "axes", axes, whole=True)
        return cls._wrap(
            _core.rope_from_frequencies(head_dim, radians, indices, num_axes, gain, pairing, angles)
        )

    @classmethod
    def from_ggml(
        cls: type[AnyRope],
        head_dim: int,
        *,
        n_dims: int,
        mode: int = 0,
        sections: Sequence[int] = (0, 0, 0, 0),
        n_ctx_orig: int = 0,
        freq_base: float = 10000.0,
        freq_scale: float = 1.0,
        ext_factor: float = 0.0,
        attn_factor: float = 1.0,
        beta_fast: float = 32.0,
        beta_slow: float = 1.0,
        freq_factors: ArrayLike | None = None,
        angles: Angles = "exact",
    ) -> AnyRope:
        """From `ggml_rope_multi`'s arguments. Modes 8, 24 and 40 have four position axes."""
        operation = "Rope.from_ggml"
        counts = _listed(operation, "sections", sections, whole=True)
        if len(counts) != 4:
            raise error(
                "invalid_shape", f"{operation}: sections must be 4 counts, got {len(counts)}"
            )
        factors = [] if freq_factors is None else _listed(operation, "freq_factors", freq_factors)
        yarn = (freq_base, freq_scale, ext_factor, attn_factor, beta_fast, beta_slow)
        return cls._wrap(
            _core.rope_from_ggml(head_dim, n_dims, mode, counts, n_ctx_orig, *yarn, factors, angles)
        )

    def __call__(
        self,
        x: Array,
        positions: Array | Sequence[int],
        *,
        layout: Layout = "bshd",
        rounding: RopeRounding = "once",
        out: Array | None = None,
        out_dtype: DTypeLike | None = None,
    ) -> Array:
        """Positions are `[S]` or `[B, S]`, after the position axis where `num_axes` is above 1."""
        ready = out is not None and out_dtype is None
        y = out if ready else float_output("rope", x, out, out_dtype)
        _core.rope(self._native, x, positions, layout, rounding, y)
        return as_kind_of(x, y) if out is None else out

    def shift(
        self,
        x: Array,
        delta: Array | Sequence[int] | int,
        *,
        layout: Layout = "bshd",
        out: Array | None = None,
        out_dtype: DTypeLike | None = None,
    ) -> Array:
        """Rotates an earlier output further, without the gain. One integer moves every token."""
        y = float_output("shift", x, out, out_dtype)
        if isinstance(delta, int | np.integer):
            # A layout or a shape that makes no sense is left for the call to refuse.
            sizes = dict(zip(layout, describe("shift", "x", x)[0], strict=False))
            tokens = sizes.get("s", sizes.get("t", 1))
            shape = (self.num_axes, tokens) if self.num_axes > 1 else (tokens,)
            delta = repeated(x, shape, int(delta))
        _core.shift(self._native, x, delta, layout, y)
        return as_kind_of(x, y) if out is None else out

    def tables(
        self, positions: Array | Sequence[int], *, table: Table = "column", dtype: DTypeLike = "f32"
    ) -> tuple[Array, Array]:
        """The cos and sin that `apply_rope` takes, with the gain in them."""
        positions = as_indices(positions)
        tokens = describe("tables", "positions", positions)[0][self.num_axes > 1 :]
        shape = (*tokens, self.rotary_dim // 2 if table == "pair" else self.rotary_dim)
        name = dtype_name("tables", "dtype", dtype, FLOATS)
        cos, sin = empty(positions, shape, name), empty(positions, shape, name)
        _core.tables(self._native, positions, table, cos, sin)
        return as_kind_of(positions, cos), as_kind_of(positions, sin)

    @property
    def frequencies(self) -> NDArray[np.float64]:
        """Radians per position, for each pair."""
        return np.array(self._native.frequencies, np.float64)

    @property
    def axes(self) -> NDArray[np.int64]:
        """The position axis of each pair."""
        return np.array(self._native.axes, np.int64)

    @property
    def gain(self) -> float:
        return self._native.gain

    @property
    def num_axes(self) -> int:
        return self._native.num_axes

    @property
    def head_dim(self) -> int:
        return self._native.head_dim

    @property
    def rotary_dim(self) -> int:
        return self._native.rotary_dim

    @property
    def pairing(self) -> Pairing:
        return cast(Pairing, self._native.pairing)

    @property
    def angles(self) -> Angles:
        return cast(Angles, self._native.angles)

    @property
    def explanation(self) -> str:
        """How each setting of a config or of `scaling` was read, a line each."""
        return self._native.explanation

    def _settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("pairing", "num_axes", "gain", "angles")}

    def __reduce__(self) -> tuple[Any, ...]:
        rebuild = partial(self.from_frequencies, axes=self._native.axes, **self._settings())
        return rebuild, (self.head_dim, self._native.frequencies)

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self._settings().items())
        return f"Rope({self.head_dim}, rotary_dim={self.rotary_dim}, {settings})"

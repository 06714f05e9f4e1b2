from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias

from mortar._arrays import Array

# dtype, scheme, quant_min, quant_max, group_size, eps, scale, zero_point, outer_scale, scale_layout
QuantFields: TypeAlias = tuple[
    str, str, int | None, int | None, int | None, float | None, Array, Array, Array, str
]
# values, scale, zero_point, code_sums, outer_scale
QuantizedArrays: TypeAlias = tuple[Array, Array, Array, Array, Array]

# name, shape, placements, axes
Sharded: TypeAlias = tuple[str, Sequence[int], Sequence[int], Sequence[int] | None]

STATS_WIDTH: int
REPLICATE: int
PARTIAL: int

class Context:
    @property
    def device(self) -> str: ...
    @property
    def isa(self) -> str: ...
    @property
    def threads(self) -> int: ...

class Rope:
    head_dim: int
    rotary_dim: int
    num_axes: int
    gain: float
    frequencies: list[float]
    axes: list[int]
    pairing: str
    angles: str
    explanation: str

def version() -> str: ...
def devices() -> list[str]: ...
def isas() -> list[str]: ...
def open(device: str, isa: str | None, threads: int, host_tensors: bool, /) -> Context: ...
def use_contexts(chosen: ContextVar[Any], contexts: dict[Any, Context], /) -> None: ...
def synchronize(context: Context, stream: int, /) -> None: ...
def nearest_f32(value: Any, /) -> float: ...
def gpu_of(array: Array, /) -> int | None: ...
def describe(operation: str, argument: str, array: Array, /) -> tuple[tuple[int, ...], str]: ...
def to_dlpack(array: Array, /) -> Array: ...
def infer_sharding(
    operation: str, whole_axes: int, operands: Sequence[Sharded], /
) -> list[tuple[list[int], list[int]]]: ...
def rope_from_base(
    head_dim: int,
    base: float,
    pairing: str,
    rotary_dim: int | None,
    scaling: str | None,
    seq_len: int | None,
    angles: str,
    /,
) -> Rope: ...
def rope_from_config(
    path: bytes | None,
    json: bytes | None,
    layer_type: str | None,
    seq_len: int | None,
    pairing: str | None,
    angles: str,
    /,
) -> Rope: ...
def rope_from_frequencies(
    head_dim: int,
    frequencies: Sequence[float],
    axes: Sequence[int],
    num_axes: int | None,
    gain: float,
    pairing: str,
    angles: str,
    /,
) -> Rope: ...
def rope_from_ggml(
    head_dim: int,
    n_dims: int,
    mode: int,
    sections: Sequence[int],
    n_ctx_orig: int,
    freq_base: float,
    freq_scale: float,
    ext_factor: float,
    attn_factor: float,
    beta_fast: float,
    beta_slow: float,
    freq_factors: Sequence[float],
    angles: str,
    /,
) -> Rope: ...

# Each operation takes the fields that src/bindings/fields.h lists, after its Rope if it has one.
def __getattr__(name: str) -> Callable[..., None]: ...

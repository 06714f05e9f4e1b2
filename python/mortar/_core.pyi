from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias

from mortar._arrays import Array
from mortar._rope import Angles, Pairing

# dtype, scheme, quant_min, quant_max, group_size, eps, scale, zero_point
QuantFields: TypeAlias = tuple[
    str, str, int | None, int | None, int | None, float | None, Array, Array
]
# values, scale, zero_point, code_sums
QuantizedArrays: TypeAlias = tuple[Array, Array, Array, Array]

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
    pairing: Pairing
    angles: Angles
    explanation: str

def version() -> str: ...
def devices() -> list[str]: ...
def isas() -> list[str]: ...
def open(device: str, isa: str | None, threads: int, host_tensors: bool, /) -> Context: ...
def use_contexts(chosen: ContextVar[Any], contexts: dict[Any, Context], /) -> None: ...
def synchronize(context: Context, stream: int, /) -> None: ...
def gpu_of(array: Array, /) -> int | None: ...
def describe(operation: str, argument: str, array: Array, /) -> tuple[tuple[int, ...], str]: ...
def to_dlpack(array: Array, /) -> Array: ...
def norm(
    centre: bool,
    x: Array,
    residual: Array,
    weight: Array,
    bias: Array,
    eps: float,
    weight_offset: float,
    rounding: str,
    axis: int,
    stats: Array,
    residual_out: Array,
    mean: Array,
    inv_std: Array,
    out: Array | QuantizedArrays,
    out_dtype: str | None,
    quant: QuantFields | None,
    /,
) -> None: ...
def infer_sharding(
    operation: str, whole_axes: int, operands: Sequence[Sharded], /
) -> list[tuple[list[int], list[int]]]: ...
def l2_norm(x: Array, eps: float, eps_mode: str, stats: Array, out: Array, /) -> None: ...
def add(x: Array, residual: Array, out: Array, /) -> None: ...
def partial_stats(
    x: Array,
    kind: str,
    axis: int,
    smooth: Array,
    out_dtype: str | None,
    out: Array,
    /,
) -> None: ...
def combine_stats(parts: Array, out: Array, /) -> None: ...
def qk_norm_rope(
    rope: Rope,
    q: Array,
    k: Array,
    positions: Array,
    norm: bool,
    q_weight: Array,
    k_weight: Array,
    eps: float,
    weight_offset: float,
    layout: str,
    norm_rounding: str,
    rope_rounding: str,
    v: Array,
    k_cache: Array,
    v_cache: Array,
    slots: Array,
    k_scale: Array,
    v_scale: Array,
    q_out: Array,
    k_out: Array,
    /,
) -> None: ...
def quantize(
    x: Array,
    quant: QuantFields,
    smooth: Array,
    out_dtype: str | None,
    stats: Array,
    out: QuantizedArrays,
    /,
) -> None: ...
def choose_qparams(
    x: Array,
    quant: QuantFields,
    out_dtype: str | None,
    stats: Array,
    scale: Array,
    zero_point: Array,
    /,
) -> None: ...
def dequantize(
    values: Array,
    scale: Array,
    zero_point: Array,
    group_size: int | None,
    out: Array,
    /,
) -> None: ...
def apply_rope(
    x: Array,
    cos: Array,
    sin: Array,
    pairing: str,
    table: str,
    rotary_dim: int | None,
    position_ids: Array,
    rounding: str,
    out: Array,
    /,
) -> None: ...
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
def rotate(
    rope: Rope,
    x: Array,
    positions: Array,
    layout: str,
    rounding: str,
    out: Array,
    /,
) -> None: ...
def shift(rope: Rope, x: Array, delta: Array, layout: str, out: Array, /) -> None: ...
def tables(rope: Rope, positions: Array, table: str, cos: Array, sin: Array, /) -> None: ...

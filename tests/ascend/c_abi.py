"""libmortar's C ABI through ctypes, so that one struct of arguments goes to both sides."""

import ctypes as c
from pathlib import Path

import ml_dtypes
import numpy as np

ROOT = Path(__file__).parents[2]
MORTAR = c.CDLL(ROOT / "build" / "release" / "lib" / "libmortar.so")
MORTAR.mortar_status_name.restype = c.c_char_p

FLOATS = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
DTYPES = [None, *FLOATS.values(), np.int8, np.uint8, None, None, np.int32, np.int64]
PAIRINGS = ["half", "interleave", "quarter", "interleave_half"]
LAYOUTS = ["bshd", "bhsd", "sbhd", "thd"]


class Error(Exception):
    """Its text is the status, and then the message."""


def call(function, *arguments):
    message = c.create_string_buffer(512)
    if status := function(*arguments, message):
        raise Error(f"{MORTAR.mortar_status_name(status).decode()}: {message.value.decode()}")


class Tensor(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("dtype", c.c_int32),
        ("rank", c.c_int32),
        ("shape", c.c_int64 * 8),
        ("strides", c.c_int64 * 8),
    )

    @classmethod
    def of(cls, array):
        strides = tuple(stride // array.itemsize for stride in array.strides)
        tensor = cls(array.ctypes.data, DTYPES.index(array.dtype.type), array.ndim)
        tensor.shape, tensor.strides, tensor.owner = array.shape, strides, array
        return tensor


TENSOR = c.POINTER(Tensor)
KINDS = {
    "t": TENSOR,
    "i": c.c_int32,
    "l": c.c_int64,
    "f": c.c_float,
    "d": c.c_double,
    "p": c.c_void_p,
    "4i": c.c_int32 * 4,
}


def struct(fields):
    """One that starts with `size`, from words such as "eps:f". A word with no kind is a tensor."""
    kinds = {
        name: KINDS[kind or "t"] for name, _, kind in (w.partition(":") for w in fields.split())
    }

    def field(name, value):
        if kinds[name] is TENSOR and value is not None:
            return c.pointer(value if isinstance(value, Tensor) else Tensor.of(value))
        if isinstance(value, c.Structure):
            return c.addressof(value)
        return value.ctypes.data if isinstance(value, np.ndarray) else value

    class Struct(c.Structure):
        _fields_ = (("size", c.c_size_t), *kinds.items())

        def __init__(self, **values):
            self.given = values  # which keeps them alive
            super().__init__(c.sizeof(self), **{name: field(name, values[name]) for name in values})

    return Struct


ARGS = {
    "norm": struct(
        """kind:i rounding:i x weight bias eps:f weight_offset:f axis:p out mean inv_std out_dtype:i
        quant:p stats residual residual_out"""
    ),
    "quantize": struct("x smooth out_dtype:i quant:p stats"),
    "apply_rope": struct("x cos sin position_ids rotary_dim:l pairing:i table:i rounding:i out"),
    "rope_rotate": struct("rope:p x positions layout:i rounding:i shift:i out"),
}
Quant = struct(
    """dtype:i scheme:i quant_min:p quant_max:p group_size:l eps:p static_scale static_zero_point
    values scale zero_point code_sums"""
)
ContextOptions = struct("device:p isa:p threads:l host_tensors:i")
RopeOptions = struct(
    """head_dim:l rotary_dim:l base:d frequencies:p axes:p num_axes:l gain:p pairing:i angles:i
    scaling:p seq_len:l"""
)
GgmlOptions = struct(
    """head_dim:l n_dims:l mode:i angles:i sections:4i n_ctx_orig:l freq_base:d freq_scale:d
    ext_factor:d attn_factor:d beta_fast:d beta_slow:d freq_factors:p num_freq_factors:l"""
)


def create(function, options):
    handle = c.c_void_p()
    call(function, c.byref(options), c.byref(handle))
    return handle


REFERENCE = create(
    MORTAR.mortar_context_create,
    ContextOptions(device=np.frombuffer(b"reference\0", np.uint8), threads=1),
)


def make_rope(**options):
    return create(MORTAR.mortar_rope_create, RopeOptions(**options))


def make_ggml_rope(**options):
    return create(MORTAR.mortar_rope_from_ggml, GgmlOptions(**options))


def reference(operation, **arguments):
    """Runs a call on the back end that computes in float64."""
    args = ARGS[operation](**arguments)
    call(getattr(MORTAR, f"mortar_{operation}"), REFERENCE, c.byref(args), None)

"""What a kernel can't serve is refused on the host, by name."""

import ctypes
import re

import numpy as np
import pytest
from ascend import HOST, lower
from c_abi import ARGS, DTYPES, Error, Tensor, call, make_rope
from calls import KERNELS, call_of, quant_for
from numpy.lib.stride_tricks import as_strided

SHAPE = (1, 6, 3, 72)  # that of `call_of`
X, SCALES = np.ones(SHAPE, np.float32), np.ones((1, 6, 3, 1), np.float32)
ROW, HALF = np.ones(72, np.float32), np.ones(SHAPE, np.float16)
STATS, TABLE = np.ones((1, 6, 3, 8), np.float32), np.ones((9, 40), np.float32)


def rope(**options):
    return make_rope(head_dim=72, base=1e4, **options)


def refused(operation, words, **arguments):
    with pytest.raises(Error, match=re.escape(words)):
        lower(operation, **arguments)


OPTIONS = {
    "norm": [
        ({"kind": 1}, "kind must be rms, got layer"),
        ({"bias": ROW}, "bias must be null"),
        ({"inv_std": SCALES}, "inv_std must be null"),
        ({"stats": STATS}, "stats must be null"),
        ({"out": None, "quant": quant_for(X)}, "quant must be null"),
        ({"axis": np.int32([2])}, "axis must be the last, got 2"),
        ({"eps": 2}, "eps must be at most 1, got 2"),
        ({"out": HALF}, "out must be f32, got f16"),
        ({"residual": HALF, "residual_out": HALF}, "residual must be f32, got f16"),
        ({"weight": X[0, 0]}, "weight must be one row"),
        ({"weight": ROW[:1]}, "weight must be one row"),
        ({"weight": ROW[::-1]}, "weight must have a last stride of 1, got -1"),
    ],
    "quantize": [
        ({"smooth": ROW}, "smooth must be null"),
        ({"stats": STATS}, "stats must be null"),
        ({"out_dtype": 2}, "out_dtype must be x's, got f16"),
        *(
            ({"quant": quant_for(X, **changes)}, words)
            for changes, words in [
                ({"scheme": 5}, "scheme must be symmetric, got decomposed_symmetric"),
                ({"group_size": 8, "scale": X[..., :9]}, "group_size must be the whole row, got 8"),
                ({"quant_min": np.int32([-7])}, "quant_min must be null"),
                ({"quant_max": np.int32([7])}, "quant_max must be null"),
                ({"eps": ROW}, "eps must be null"),
                ({"static_scale": SCALES}, "static_scale must be null"),
                ({"zero_point": SCALES}, "zero_point must be null"),
                ({"code_sums": SCALES.astype(np.int32)}, "code_sums must be null"),
                ({"values": None}, "values must be given"),
            ]
        ),
    ],
    "apply_rope": [
        ({"cos": TABLE, "sin": TABLE, "position_ids": np.int32([0])}, "position_ids must be null"),
        ({"cos": ROW[:20], "sin": ROW[:20], "table": 1}, "table must be column, got pair"),
        ({"sin": np.ones(80, np.float32)[::2]}, "sin must have a last stride of 1, got 2"),
        ({"rounding": 2}, "rounding must be once, got each_step"),
        ({"out": HALF}, "out must be f32, got f16"),
    ],
    "rope_rotate": [
        ({"positions": np.arange(6)}, "positions must be int32, got int64"),
        ({"shift": 1}, "shift must be 0"),
        ({"rope": rope(angles=1)}, "the rope's angles must be exact, got f32"),
        (
            {"rope": rope(num_axes=9), "positions": np.ones((9, 6), np.int32)},
            "the rope's position axes must be at most 8, got 9",
        ),
    ],
}


@pytest.mark.parametrize(
    ("kernel", "changes", "words"),
    [pytest.param(kernel, *case, id=case[1]) for kernel in KERNELS for case in OPTIONS[kernel]],
)
def test_an_option_that_no_kernel_has(kernel, changes, words):
    with pytest.raises(Error, match=rf"^unsupported: \w+ on Ascend: {re.escape(words)}"):
        lower(kernel, **call_of(kernel) | changes)


def test_fp8_codes():
    codes = Tensor.of(np.zeros(SHAPE, np.uint8))
    codes.dtype = DTYPES.index(np.uint8) + 1
    quant = quant_for(X, dtype=codes.dtype, values=codes)
    refused("quantize", "values must be int8, got fp8_e4m3", x=X, quant=quant)


@pytest.mark.parametrize(
    ("kernel", "fmt", "limit", "what"),
    [
        ("norm", "f32", 8192, "f32 x"),
        ("norm", "bf16", 16384, "bf16 x"),
        ("quantize", "f32", 16384, "f32 x"),
        ("quantize", "f16", 32768, "f16 x"),
        ("apply_rope", "f16", 512, "a head"),
        ("rope_rotate", "f16", 512, "a head"),
    ],
)
def test_a_row_that_does_not_fit(kernel, fmt, limit, what):
    words = f"the width of {what} must be at most {limit}, got {limit + 1}"
    refused(kernel, words, **call_of(kernel, fmt, 1, limit + 1))


def test_an_f32_weight_that_does_not_fit_beside_a_row_that_does():
    wide = call_of("norm", "f16", 1, 9000) | {"weight": np.ones(9000, np.float32)}
    refused("norm", "the width of f32 weight must be at most 8192", **wide)


@pytest.mark.parametrize("kernel", KERNELS)
def test_bad_inputs(kernel):
    null, odd = Tensor.of(X), Tensor.of(X)
    null.data, odd.data = None, odd.data + 2
    for x, words in [
        (np.ones((*SHAPE, 2), np.float32)[..., 0], "x must have a last stride of 1, got 2"),
        (null, "x's data must be an aligned address, got 0"),
        (odd, "x's data must be an aligned address"),
        (None, "x must be given"),  # these two are the library's own
        (X.astype(np.int32), "unsupported_dtype"),
    ]:
        refused(kernel, words, **call_of(kernel) | {"x": x})


@pytest.mark.parametrize("kernel", ["norm", "apply_rope", "rope_rotate"])
def test_an_output_that_overlaps(kernel):
    both = np.ones((1, 7, 3, 72), np.float32)
    shifted = {"x": both[:, :6], "out": both[:, 1:]}
    refused(kernel, "outside the range of addresses of x", **call_of(kernel) | shifted)
    folded = as_strided(both, SHAPE, (0, 8, 288, 4))
    refused(kernel, "overlap: ", **call_of(kernel) | {"out": folded})


def test_an_output_on_another_operand():
    norm, tables, quantize = (call_of(kernel) for kernel in ("norm", "apply_rope", "quantize"))
    refused("norm", "addresses of residual_out", **norm | {"out": norm["residual_out"]})
    refused("norm", "addresses of weight", **norm | {"weight": norm["out"][0, 5, 2]})
    refused("apply_rope", "addresses of sin", **tables | {"sin": tables["out"][0, 0, 0, :40]})
    quant = quant_for(X, scale=quantize["x"][..., :1])
    refused("quantize", "scale must lie outside", **quantize | {"quant": quant})


def test_another_ropes_table():
    words = "frequencies must be the rope's table, of 280 f32"
    refused("rope_rotate", words, frequencies=ROW, **call_of("rope_rotate"))


def test_a_field_that_the_library_knows_and_the_lowering_does_not():
    plain, adding = ARGS["norm"](x=X, out=X), ARGS["norm"](**call_of("norm"))
    call(HOST.check_norm_up_to_stats, ctypes.byref(plain))
    with pytest.raises(Error, match="fields added after"):
        call(HOST.check_norm_up_to_stats, ctypes.byref(adding))

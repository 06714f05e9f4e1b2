import numpy as np
import pytest

import mortar
import oracle
from measures import DTYPES, FORMATS, FP8, assert_same_bits, normal, quantisation_rows
from mortar import Quant, Quantized
from oracle import Rounding, Scheme

pytestmark = pytest.mark.usefixtures("back_end")

SCHEMES = {
    "asymmetric": (Scheme.AO_ASYMMETRIC, Rounding.RECIPROCAL),
    "torchao_symmetric": (Scheme.AO_SYMMETRIC, Rounding.RECIPROCAL),
    "torchao_no_clipping": (Scheme.AO_SYMMETRIC_NO_CLIPPING_ERR, Rounding.RECIPROCAL),
    "executorch": (Scheme.EXECUTORCH, Rounding.RECIPROCAL),
    "decomposed_symmetric": (Scheme.DECOMPOSED_SYMMETRIC, Rounding.RECIPROCAL_THEN_SHIFT),
    "decomposed_asymmetric": (Scheme.DECOMPOSED_ASYMMETRIC, Rounding.RECIPROCAL_THEN_SHIFT),
    "onnx": (Scheme.ONNX_DYNAMIC, Rounding.DIVIDE),
}
SIGNED_ONLY = {"torchao_no_clipping", "decomposed_symmetric"}
LARGEST = {"int8": 127, "fp8_e4m3": 448, "fp8_e5m2": 57344}


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("eps", [None, 0.01])
def test_schemes_match_the_oracle_byte_for_byte(back_end, rng, scheme, eps):
    x, (rule, rounding) = quantisation_rows(rng), SCHEMES[scheme]
    for low, high in ((-128, 127), (-127, 127), (-8, 7), (0, 255), (0, 15)):
        if (low == 0 and scheme in SIGNED_ONLY) or (eps and scheme == "onnx"):
            continue
        dtype = "uint8" if low == 0 else "int8"
        quant = Quant(dtype, scheme=scheme, quant_min=low, quant_max=high, eps=eps)
        want = oracle.choose_qparams(x, rule, low, high, floor=eps, arithmetic=np.float32)
        wide = np.float64 if scheme == "decomposed_asymmetric" else np.float32
        codes = oracle.quantize(x, want, low, high, rounding=rounding, arithmetic=wide)
        got = mortar.quantize(x, quant)
        assert_same_bits(got.scale, want.scale.astype(np.float32))
        assert_same_bits(got.zero_point, want.zero_point.astype(np.int32))
        if back_end == "vulkan" and wide is np.float64:  # it has no f64 to break exact ties with
            ties = x.astype(wide) / want.scale % 1 == 0.5
            codes = np.where(ties & (np.abs(got.values - codes) == 1), got.values, codes)
        assert_same_bits(got.values, codes.astype(dtype))
        scale, zero_point = mortar.choose_qparams(x, quant)
        assert_same_bits(scale, got.scale)
        assert_same_bits(zero_point, got.zero_point)


@pytest.mark.parametrize("dtype", ["int8", *FP8])
@pytest.mark.parametrize("fmt", FORMATS)
def test_symmetric(rng, dtype, fmt):
    x = quantisation_rows(rng).astype(DTYPES[fmt])
    stored, largest = FP8.get(dtype, np.int8), LARGEST[dtype]
    wide = x.astype(np.float32)
    scale = np.maximum(
        np.abs(wide).max(-1, keepdims=True) / np.float32(largest), np.float32(2.0**-126)
    )
    level = wide * (1 / scale)
    got = mortar.quantize(x, dtype)
    assert_same_bits(got.scale, scale)
    assert_same_bits(got.zero_point, np.zeros(scale.shape, np.int32))
    assert_same_bits(got.values, (level if dtype in FP8 else np.rint(level)).astype(stored))


@pytest.mark.parametrize(
    ("width", "size"), [(96, 1), (96, 3), (256, 32), (8192, 128), (12000, 6000)]
)
def test_a_group_is_quantised_as_a_row_would_be(rng, width, size):
    x = normal(rng, (2, 3, width), "bf16")
    got = mortar.quantize(x, Quant(scheme="asymmetric", group_size=size))
    want = mortar.quantize(x.reshape(2, 3, -1, size), Quant(scheme="asymmetric"))
    assert got.group_size == size
    assert_same_bits(got.values, want.values.reshape(x.shape))
    assert_same_bits(got.scale, want.scale[..., 0])
    assert_same_bits(got.zero_point, want.zero_point[..., 0])
    assert_same_bits(mortar.dequantize(got), mortar.dequantize(want).reshape(x.shape))


@pytest.mark.parametrize("shape", [(), (4,), (5, 1), (5, 4)])
def test_static_parameters_broadcast(rng, shape):
    x = normal(rng, (5, 64))
    scale = rng.uniform(0.005, 0.02, shape).astype(np.float32)
    zero_point = np.array(rng.integers(100, 150, shape), np.int32)
    got = mortar.quantize(x, Quant("uint8", scale=scale, zero_point=zero_point, group_size=16))
    assert_same_bits(got.scale, np.broadcast_to(scale, (5, 4)))
    assert_same_bits(got.zero_point, np.broadcast_to(zero_point, (5, 4)))
    params = oracle.QParams(got.scale.repeat(16, -1), got.zero_point.repeat(16, -1))
    want = oracle.quantize(x, params, 0, 255, rounding=Rounding.RECIPROCAL, arithmetic=np.float32)
    assert_same_bits(got.values, want.astype(np.uint8))


@pytest.mark.parametrize("dtype", FP8)
def test_fp8_codes_agree_with_ml_dtypes(dtype):
    stored, largest = FP8[dtype], LARGEST[dtype]
    every_bf16 = np.arange(1 << 16, dtype=np.uint32) << 16
    x = (every_bf16[:, None] + np.uint32([0, 1, 65535])).view(np.float32)
    x = x[np.isfinite(x)]
    want = np.clip(x, -largest, largest).astype(stored)
    assert_same_bits(mortar.quantize(x, Quant(dtype, scale=1.0)).values, want)
    every = np.arange(256, dtype=np.uint8).view(stored)
    np.testing.assert_array_equal(
        mortar.dequantize(Quantized(every, 1.0)), every.astype(np.float32)
    )


def test_smooth_multiplies_in_f32_after_the_rounding(rng):
    x, smooth = normal(rng, (7, 300)), normal(rng, 300, "f16", mean=1)
    for fmt in FORMATS:
        want = mortar.quantize(x.astype(DTYPES[fmt]).astype(np.float32) * smooth.astype(np.float32))
        got = mortar.quantize(x, smooth=smooth, out_dtype=fmt)
        assert_same_bits(got.values, want.values)
        assert_same_bits(got.scale, want.scale)


@pytest.mark.parametrize("zero_point_dtype", ["int32", "f32"])
def test_dequantize(rng, zero_point_dtype):
    x = normal(rng, (40, 100), mean=1)
    got = mortar.quantize(x, Quant(scheme="asymmetric", zero_point_dtype=zero_point_dtype))
    assert got.zero_point.dtype == {"int32": np.int32, "f32": np.float32}[zero_point_dtype]
    want = oracle.dequantize(got.values, oracle.QParams(got.scale, got.zero_point))
    assert (np.abs(want - x) <= 1.001 * got.scale).all()
    assert_same_bits(mortar.dequantize(got), want.astype(np.float32))
    assert_same_bits(mortar.dequantize(got, "bf16"), want.astype(DTYPES["bf16"]))


@pytest.mark.parametrize("scheme", ["symmetric", *SCHEMES])
def test_every_finite_row_gets_a_usable_scale(scheme):
    big = np.finfo(np.float32).max
    x = np.float32(
        [[0, 0], [1e-45, 0], [-1e-45, 1e-45], [big, -big], [big, big], [1, np.nan], [np.inf, 1]]
    )
    got = mortar.quantize(x, Quant(scheme=scheme))
    assert (got.scale[:5] >= 2.0**-126).all()
    assert np.isfinite([got.scale[:5], 1 / got.scale[:5]]).all()
    assert np.isnan(got.scale[5:]).all()
    assert np.isnan(mortar.dequantize(got)[5:]).all()
    back = oracle.dequantize(got.values, oracle.QParams(got.scale, got.zero_point))
    assert (np.abs(back - x)[:5] <= got.scale[:5]).all()


def test_out_is_written_and_returned(rng):
    x, quant = normal(rng, (3, 64)), Quant(group_size=16)
    want = mortar.quantize(x, quant)
    out = Quantized(np.empty((3, 64), np.int8), np.empty((3, 4), np.float32))
    assert mortar.quantize(x, quant, out=out) is out
    y = np.empty((3, 64), np.float16)
    assert mortar.dequantize(out, out=y) is y
    assert_same_bits(y, mortar.dequantize(want, np.float16))
    pair = (np.empty((3, 4), np.float32), np.empty((3, 4), np.int32))
    assert mortar.choose_qparams(x, quant, out=pair) is pair
    assert_same_bits(pair[0], want.scale)

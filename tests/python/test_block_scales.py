"""The block-scaled formats against torchao, and against their formulas in NumPy."""

import pickle

import ml_dtypes
import numpy as np
import pytest

import mortar
from measures import assert_same_bits, refused
from mortar import Quant, Quantized

E8M0, E4M3, E2M1 = ml_dtypes.float8_e8m0fnu, ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn
MODES = ["floor", "rceil", "even", "ceil"]
F32 = np.float32


def raw(array):
    if not isinstance(array, np.ndarray):
        array = array.contiguous().view(pytest.importorskip("torch").uint8).numpy()
    return array.view(np.uint8)


def every_peak(size):
    """Each finite bf16 value is the largest of a block, whose others are fractions of it."""
    peaks = np.arange(2**16, dtype=np.uint16).view(ml_dtypes.bfloat16).astype(F32)
    shares = np.random.default_rng(0).integers(-32, 33, (2**16 - 256, size)) / 32
    shares[np.arange(len(shares)), np.arange(len(shares)) % size] = 1
    return (peaks[np.isfinite(peaks), None] * shares).astype(ml_dtypes.bfloat16).reshape(255, -1)


def as_torch(array):
    return pytest.importorskip("torch").from_numpy(array.astype(F32)).bfloat16()


@pytest.fixture
def ao():
    return pytest.importorskip("torchao.prototype.mx_formats")


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2", "float4_e2m1fn_x2"])
def test_mx_has_torchaos_bytes(ao, dtype, mode):
    x, dtype = every_peak(32), getattr(pytest.importorskip("torch"), dtype)
    mode_of_theirs = getattr(ao.config.ScaleCalculationMode, mode.upper())
    scale, codes = map(raw, ao.mx_tensor.to_mx(as_torch(x), dtype, 32, mode_of_theirs))
    # torchao 0.18 does not divide by the least scale, so there the formula is the oracle.
    is_least = np.repeat(scale == 0, codes.shape[1] // scale.shape[1], 1)
    for isa in mortar.isas():
        with mortar.device("cpu", isa=isa):
            got = mortar.quantize(x, Quant(dtype, scheme=f"mx_{mode}"))
        np.testing.assert_array_equal(raw(got.scale), scale)
        np.testing.assert_array_equal(raw(got.values)[~is_least], codes[~is_least])
    element = E2M1 if codes.shape != x.shape else getattr(ml_dtypes, str(dtype)[6:])
    with np.errstate(over="ignore"):
        want = as_codes(x.astype(F32) * F32(2.0**127), element)
    np.testing.assert_array_equal(raw(got.values)[is_least], want[is_least])


@pytest.mark.parametrize("peak", [0, 2.0**-109, 2.0**-108, 1, 1.99, 2.0**127])
@pytest.mark.parametrize(("name", "element"), [("mxfp8", E4M3), ("mxfp4", E2M1)])
def test_every_bf16_value_under_a_peak(name, element, peak):
    values = np.arange(2**16, dtype=np.uint16).view(ml_dtypes.bfloat16)
    values = values[abs(values.astype(F32)) <= peak]
    x = np.resize(values, (len(values) // 31 + 1, 31))
    x = np.insert(x, 31, peak, axis=1)
    scale = 2.0 ** (np.floor(np.log2(peak or 1)) - (ml_dtypes.finfo(element).maxexp - 1))
    for isa in mortar.isas():
        with mortar.device("cpu", isa=isa):
            got = mortar.quantize(x, name)
        np.testing.assert_array_equal(raw(got.values), as_codes(x.astype(float) / scale, element))


def as_codes(levels, element):
    largest = float(ml_dtypes.finfo(element).max)
    codes = raw(levels.clip(-largest, largest).astype(element))
    return codes[..., 0::2] | codes[..., 1::2] << 4 if element is E2M1 else codes


@pytest.mark.slow
@pytest.mark.parametrize("outer", [1.0, 3.3e-20, 1.26e35, None])
def test_nvfp4_has_torchaos_bytes(ao, outer):
    x = every_peak(16)
    got = mortar.quantize(x, Quant("fp4_e2m1", scheme="nvfp4", outer_scale=outer))
    own = np.maximum(np.abs(x.astype(F32)).max(-1, keepdims=True) / F32(2688), F32(2.0**-115))
    assert_same_bits(got.outer_scale, own if outer is None else np.full_like(own, outer))
    given = pytest.importorskip("torch").from_numpy(got.outer_scale)[..., None]
    scale, codes = ao.nvfp4_tensor.nvfp4_quantize(as_torch(x), 16, given)
    np.testing.assert_array_equal(raw(got.scale), raw(scale))
    np.testing.assert_array_equal(got.values, raw(codes))


@pytest.mark.parametrize("outer", [1.0, 0.003, 7e20])
def test_vllms_recipe(back_end, outer):
    x = every_peak(16)[::8].astype(F32)
    x[np.abs(x) < 1e-30] = 0
    blocks, g = x.reshape(len(x), -1, 16), 1 / F32(outer)
    with np.errstate(all="ignore"):
        scale = np.minimum(g * (np.abs(blocks).max(-1) * F32(1 / 6)), 448).astype(E4M3)
        wide = scale.astype(F32)[..., None]
        levels = np.where(wide == 0, 0, blocks * (1 / (wide * (1 / g))))
    got = mortar.quantize(x, Quant("fp4_e2m1", scheme="nvfp4_vllm", outer_scale=outer))
    np.testing.assert_array_equal(raw(got.scale), raw(scale))
    np.testing.assert_array_equal(got.values, as_codes(levels.reshape(x.shape), E2M1))


def test_deepgemms_powers_of_two(back_end, rng):
    x = (rng.standard_normal((7, 640)) * 10.0 ** np.arange(-7, 7, 2)[:, None]).astype(F32)
    blocks = x.reshape(7, 5, 128)
    scale = 2 ** np.ceil(np.log2(np.maximum(np.abs(blocks).max(-1), 1e-4).astype(float) / 448))
    options = {"scheme": "mx_rceil", "group_size": 128, "eps": 1e-4 / 448}
    got = mortar.quantize(x, Quant("fp8_e4m3", **options, scale_layout="packed"))
    words = np.pad(raw(scale.astype(E8M0)), ((0, 1), (0, 3))).view(np.int32)
    np.testing.assert_array_equal(got.scale.view(np.int32)[..., 0].T, words)
    levels = (blocks / scale[..., None]).reshape(x.shape)
    np.testing.assert_array_equal(raw(got.values), as_codes(levels, E4M3))


@pytest.mark.parametrize("options", [{"scheme": "mx_floor"}, {"group_size": 128}])
def test_scales_in_columns(back_end, rng, options):
    x = rng.standard_normal((2, 3, 300)).astype(F32)
    in_rows = mortar.quantize(x, Quant("fp8_e4m3", **options))
    got = mortar.quantize(x, Quant("fp8_e4m3", **options, scale_layout="columns"))
    assert got.scale.shape == (in_rows.scale.shape[-1], 8)
    assert_same_bits(raw(got.scale.T[:6].copy()), raw(in_rows.scale.reshape(6, -1)))
    assert not raw(got.scale.T[6:].copy()).any()
    assert_same_bits(mortar.dequantize(got), mortar.dequantize(in_rows))


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(1, 32), (128, 128), (3, 70, 160)])
def test_the_swizzle_is_torchaos(ao, back_end, rng, shape):
    x = as_torch(rng.standard_normal(shape))
    for dtype, scheme in ("fp8_e4m3", "mx_rceil"), ("fp4_e2m1", "nvfp4"):
        in_rows = mortar.quantize(x, Quant(dtype, scheme=scheme))
        got = mortar.quantize(x, Quant(dtype, scheme=scheme, scale_layout="swizzled"))
        want = ao.utils.to_blocked(in_rows.scale.flatten(0, -2))
        np.testing.assert_array_equal(raw(got.scale).ravel(), raw(want).ravel())
        assert_same_bits(mortar.dequantize(got).numpy(), mortar.dequantize(in_rows).numpy())


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["rows", "swizzled"])
@pytest.mark.parametrize("name", ["mxfp8", "mxfp4", "nvfp4"])
def test_torchaos_tensors_take_the_output(ao, rng, name, layout):
    torch = pytest.importorskip("torch")
    element = torch.float8_e4m3fn if name == "mxfp8" else torch.float4_e2m1fn_x2

    def wrapped(x):
        outer, swizzled = x.abs().max().float() / 2688, layout == "swizzled"
        options = (
            {"scheme": "nvfp4", "outer_scale": outer} if name == "nvfp4" else {"scheme": "mx_floor"}
        )
        q = mortar.quantize(x, Quant(element, **options, scale_layout=layout))
        if name == "nvfp4":
            return q, ao.nvfp4_tensor.NVFP4Tensor(
                q.values, q.scale, 16, torch.float32, outer, None, swizzled
            )
        emulated = ao.mx_tensor.KernelPreference.EMULATED
        return q, ao.mx_tensor.MXTensor(
            q.values, q.scale, element, 32, torch.float32, emulated, None, swizzled
        )

    (x, theirs), (w, their_weight) = (
        wrapped(as_torch(rng.standard_normal((n, 192)))) for n in (130, 48)
    )
    want = mortar.dequantize(x).double() @ mortar.dequantize(w).double().T
    if name == "nvfp4":  # whose product of two is cuBLAS's alone
        theirs = theirs.dequantize()
    got = torch.nn.functional.linear(theirs, their_weight)
    torch.testing.assert_close(got.double(), want, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    "quant",
    [
        "mxfp8",
        "mxfp4",
        "nvfp4",
        Quant(group_size=24),
        Quant("uint8", scheme="onnx", group_size=300),
    ],
)
def test_a_short_last_group_is_padded_with_zeros(back_end, rng, quant):
    x = rng.standard_normal((3, 70)).astype(F32)
    got, want = mortar.quantize(x, quant), mortar.quantize(np.pad(x, ((0, 0), (0, 1130))), quant)
    assert got.scale.shape == (3, -(-70 // got.group_size))
    assert_same_bits(raw(got.scale), raw(want.scale[:, : got.scale.shape[1]].copy()))
    assert_same_bits(raw(got.values), raw(want.values)[:, : got.values.shape[1]])
    assert_same_bits(mortar.dequantize(got), mortar.dequantize(want)[:, :70])


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("name", ["mxfp8", "mxfp4", "nvfp4"])
def test_a_nan_or_an_infinity_marks_its_own_block(back_end, rng, name, bad):
    x = rng.standard_normal((2, 96)).astype(F32)
    x[1, 40] = 0
    want = mortar.dequantize(clean := mortar.quantize(x, name))
    want[1, 32 : 32 + clean.group_size], x[1, 40] = np.nan, bad
    np.testing.assert_array_equal(mortar.dequantize(mortar.quantize(x, name)), want)


@pytest.mark.parametrize("name", ["mxfp8", "mxfp4", "nvfp4"])
def test_every_call_that_quantises_takes_them(back_end, rng, name):
    x, other = rng.standard_normal((2, 5, 128)).astype(np.float16)
    for call in (
        lambda **ending: mortar.add_layer_norm(x, other, **ending)[0],
        lambda **ending: mortar.rms_norm(x, gate=other, **ending),
        lambda **ending: mortar.activate(x, other, **ending),
    ):
        want, out = mortar.quantize(call(), name), mortar.quantize(x, name)
        assert call(quant=name, out=out) is out
        assert_same_bits(mortar.dequantize(out), mortar.dequantize(want))
    scale, zero_point = mortar.choose_qparams(x, "mxfp4")
    assert zero_point is None
    assert_same_bits(raw(scale), raw(mortar.quantize(x, "mxfp4").scale))


def test_an_outer_scale_is_one_for_each_row(rng):
    x, outer = rng.standard_normal((2, 3, 32)).astype(F32), F32([1, 2, 3])
    for given in outer, outer[:, None], np.tile(outer, (2, 1)):
        got = mortar.quantize(x, Quant("fp4_e2m1", scheme="nvfp4", outer_scale=given))
        assert_same_bits(got.outer_scale, np.tile(outer, (2, 1))[..., None])
        theirs = Quantized(got.values, got.scale, outer_scale=given)
        assert_same_bits(mortar.dequantize(theirs), mortar.dequantize(got))


def test_a_pickle_of_release_1_0_has_fewer_fields():
    old = Quant("int8", group_size=4)
    for name in ("outer_scale", "scale_layout", "_scale_dtype"):
        del vars(old)[name]
    vars(old)["_fields"] = old._fields[:8]
    assert mortar.quantize(np.ones(8, F32), pickle.loads(pickle.dumps(old))).scale.shape == (2,)


FP4 = {"dtype": "fp4_e2m1", "scheme": "nvfp4"}
MX = {"dtype": "fp8_e4m3", "scheme": "mx_ceil"}


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ({"dtype": "fp4_e2m1"}, "invalid_argument", "one of MX or NVFP4 for fp4, got symmetric"),
        ({**MX, "dtype": "int8"}, "invalid_argument", "for integer codes, got mx_ceil"),
        ({**FP4, "dtype": "fp8_e4m3"}, "invalid_argument", "got nvfp4"),
        ({**MX, "group_size": 24}, "invalid_shape", "must be 16, 32, 64, 128 or 256"),
        ({**MX, "scale": 1.0}, "invalid_argument", "a static scale must go with f32 scales"),
        ({**MX, "zero_point": 0}, "invalid_argument", "must come with a static scale"),
        ({**MX, "outer_scale": 1.0}, "invalid_argument", "outer_scale must go with NVFP4"),
        ({**FP4, "code_sums": True}, "invalid_argument", "must go with an integer dtype"),
        ({**FP4, "eps": 1.0}, "invalid_argument", "eps must go with another scheme"),
        ({**FP4, "outer_scale": 0.0}, "out_of_range", "from 2^-115 to 2^117, got 0"),
        ({**FP4, "outer_scale": np.ones(5, F32)}, "invalid_shape", "broadcast to shape (3,)"),
        ({"scale_layout": "swizzled"}, "invalid_argument", "rows or columns for f32 scales"),
        ({**MX, "scale_layout": "tiles"}, "invalid_argument", "scale_layout must be one of"),
    ],
)
def test_options_that_do_not_go_together(options, status, words):
    refused(status, [words], mortar.quantize, np.ones((3, 32), F32), Quant(**options))


def test_arrays_that_do_not_fit():
    x, swizzled = np.ones((3, 32), F32), Quant(**MX, scale_layout="swizzled")
    refused("invalid_shape", ["even width for fp4"], mortar.quantize, x[:, :31], "mxfp4")
    out = mortar.quantize(x, "mxfp8")
    refused("invalid_shape", ["128 x 4 elements"], mortar.quantize, x, swizzled, out=out)
    out.scale = np.empty((4, 128), E8M0).T
    refused("invalid_argument", ["must be contiguous"], mortar.quantize, x, swizzled, out=out)
    refused("invalid_argument", ["outer_scale must be given"], mortar.choose_qparams, x, "nvfp4")
    stats = mortar.partial_stats(x, "range")
    refused("invalid_argument", ["stats must go with"], mortar.quantize, x, "mxfp8", stats=stats)
    mixed = Quantized(np.ones((3, 32), np.int8), np.ones((3, 1), E8M0))
    refused("unsupported_dtype", ["beside scales of one byte"], mortar.dequantize, mixed)

"""Activations, gated norms and the scaled residual, against float64."""

import numpy as np
import pytest

import mortar
import oracle
from measures import DTYPES, FORMATS, assert_accurate, assert_same_bits, normal, ones, refused
from mortar import Quant
from oracle import activations as formulas
from oracle import wide

pytestmark = pytest.mark.usefixtures("back_end")

GPT_OSS = {"alpha": 1.702, "x_limit": 7, "up_limit": 7, "up_offset": 1}
OPTIONS = [
    *({"kind": kind} for kind in formulas.KINDS),
    GPT_OSS,
    {"activation_limit": 3, "up_limit": 3},
]


@pytest.mark.parametrize("fmt", FORMATS)
def test_against_float64(rng, fmt):
    x, up = normal(rng, (2, 40, 301), fmt, 2.5)
    for options in OPTIONS:
        assert_accurate(mortar.activate(x, up, **options), formulas.activate(x, up, **options))
    assert_accurate(mortar.activate(x, kind="gelu"), formulas.function("gelu", x))


@pytest.mark.parametrize("fmt", ["f16", "bf16"])
def test_every_16_bit_input_is_rounded_correctly(back_end, fmt):
    x = np.arange(65536, dtype=np.uint16).view(DTYPES[fmt])
    with np.errstate(all="ignore"):
        for options in (*OPTIONS[:6], {"alpha": 1.702}):
            got = wide(mortar.activate(x, **options))
            want = oracle.round_to(formulas.activate(x, **options), fmt)
            is_subnormal = (np.abs(wide(x)) < 2**-126) | (np.abs(want) <= 2**-126)  # in f32
            flushed = is_subnormal & (back_end == "vulkan")
            assert np.mean((got == want) | (np.isnan(got) & np.isnan(want)) | flushed) >= 0.999


@pytest.mark.parametrize("kind", ["gelu", "gelu_tanh", "silu"])
def test_the_negative_tail_does_not_cancel(kind):
    x = np.linspace(-9, -3, 500, dtype=np.float32)[:, None]
    np.testing.assert_allclose(mortar.activate(x, kind=kind), formulas.function(kind, x), rtol=5e-7)


def test_the_parts_of_one_projection_in_place(rng):
    for first, second in (
        (np.s_[:, :70], np.s_[:, 70:]),
        (np.s_[:, 0::2], np.s_[:, 1::2]),
        (np.s_[:, 1::2], np.s_[:, 0::2]),
    ):
        for place, kept in ((first, second), (second, first)):
            before = normal(rng, (5, 140), "bf16", 4)
            p = before.copy()
            out = p[place]
            assert mortar.activate(p[first], p[second], **GPT_OSS, out=out) is out
            assert_same_bits(
                out, mortar.activate(before[first].copy(), before[second].copy(), **GPT_OSS)
            )
            assert_same_bits(p[kept], before[kept])


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize("fmt", FORMATS)
def test_gated_norms_against_float64(rng, fmt, first):
    (x, gate), weight = normal(rng, (2, 20, 3, 128), fmt, 2), normal(rng, (3, 128), fmt, 0.2, 1)
    for kind in ("silu", "sigmoid"):
        f = formulas.function(kind, gate)
        h = wide(x) * f if first else wide(x)
        root = np.sqrt((h * h).mean(-1, keepdims=True) + float(np.float32(1e-6)))
        want = h / root * wide(weight) * (1 if first else f)
        got = mortar.rms_norm(x, weight, gate=gate, gate_kind=kind, gate_first=first)
        assert_accurate(got, want)


@pytest.mark.parametrize("fmt", FORMATS)
def test_a_scaled_residual(rng, fmt):
    (x, residual), x_scale = normal(rng, (2, 2, 30, 96), fmt), normal(rng, (2, 1, 96))
    total = mortar.add(x, residual, x_scale=x_scale)
    want = wide(residual) + wide(x_scale) * wide(x)
    np.testing.assert_allclose(wide(total), want, rtol=oracle.ulp(1.0, fmt), atol=1e-6)
    for fused, norm in (
        (mortar.add_rms_norm, mortar.rms_norm),
        (mortar.add_layer_norm, mortar.layer_norm),
    ):
        y, same_total = fused(x, residual, x_scale, x_scale=x_scale)
        assert_same_bits(same_total, total)
        assert_same_bits(y, norm(total, x_scale))


CALLS = {
    "activate": lambda x, other, **ending: mortar.activate(x, other, **ending),
    "gated": lambda x, other, **ending: mortar.rms_norm(x, gate=other, **ending),
    "layer_norm": lambda x, other, **ending: mortar.layer_norm(x, other, **ending),
    "add_rms_norm": lambda x, other, **ending: mortar.add_rms_norm(x, other, **ending)[0],
}


@pytest.mark.parametrize("name", CALLS)
def test_quantising_gives_the_bytes_of_the_separate_calls(rng, name):
    (x, other), smooth = normal(rng, (2, 5, 256), "bf16"), normal(rng, 256, "f32", 0.2, 1)
    for quant in ("int8", Quant("fp8_e4m3", group_size=128), Quant("uint8", scheme="asymmetric")):
        for fmt in ("bf16", "f32"):
            floats = np.empty(x.shape, DTYPES[fmt])
            got = CALLS[name](x, other, quant=quant, smooth=smooth, float_out=floats)
            assert_same_bits(floats, CALLS[name](x, other, out_dtype=fmt))
            want = mortar.quantize(floats, quant, smooth=smooth)
            for part in ("values", "scale", "zero_point"):
                assert_same_bits(getattr(got, part), getattr(want, part))


def test_bad_arguments_are_named():
    x, wider = ones(2, 8), ones(2, 16)
    for status, words, options in [
        ("invalid_argument", "kind must be one of", {"kind": "swish"}),
        ("invalid_argument", "alpha must go with kind silu", {"kind": "gelu", "alpha": 2}),
        ("out_of_range", "alpha must be from", {"alpha": 0}),
        ("out_of_range", "x_limit must be finite", {"x_limit": np.nan}),
        ("out_of_range", "up_limit must be finite and not negative", {"up": x, "up_limit": -1}),
        ("invalid_argument", "up_offset must go with up", {"up_offset": 1}),
        ("invalid_argument", "got before_weight", {"rounding": "before_weight"}),
        ("invalid_shape", "up must have shape (2, 8)", {"up": wider}),
        ("invalid_argument", "smooth must go with quant", {"smooth": x}),
        ("invalid_argument", "float_out must go with quant", {"float_out": x.copy()}),
        (
            "unsupported_dtype",
            "float_out must be f16",
            {"quant": "int8", "float_out": x.copy(), "out_dtype": "f16"},
        ),
        ("overlap", "share no memory with up", {"up": wider[:, :8], "out": wider[:, 4:12]}),
    ]:
        refused(status, ["activate: ", words], mortar.activate, x, **options)
    refused("invalid_shape", ["gate must have shape"], mortar.rms_norm, x, gate=wider)
    refused("invalid_argument", ["gate_kind must be"], mortar.rms_norm, x, gate=x, gate_kind="tanh")
    refused("invalid_argument", ["got before_up"], mortar.rms_norm, x, rounding="before_up")
    refused("invalid_shape", ["x_scale must broadcast"], mortar.add, x, x, x_scale=wider)

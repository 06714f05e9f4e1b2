from itertools import product

import numpy as np
import pytest

import mortar
import oracle
from measures import DTYPES, FORMATS, assert_accurate, assert_same_bits, normal

pytestmark = pytest.mark.usefixtures("back_end")
EPS = float(np.float32(1e-5))


@pytest.mark.parametrize("fmt", FORMATS)
def test_each_operand_has_its_own_dtype(rng, fmt):
    x = normal(rng, (30, 777), fmt)
    for weight_fmt, bias_fmt, out in product(FORMATS, repeat=3):
        weight, bias = normal(rng, 777, weight_fmt), normal(rng, 777, bias_fmt)
        rms = oracle.rms_norm(x, weight, EPS).y
        assert_accurate(mortar.rms_norm(x, weight, EPS, out_dtype=out), rms)
        got = mortar.rms_norm(x, weight, EPS, bias=bias, out_dtype=out)
        assert_accurate(got, rms + bias.astype(np.float64))
        got = mortar.layer_norm(x, weight, bias, EPS, out_dtype=out)
        assert_accurate(got, oracle.layer_norm(x, weight, bias, EPS).y)


@pytest.mark.parametrize("fmt", FORMATS)
def test_defaults(rng, fmt):
    x = normal(rng, (100, 200), fmt, deviation=1e-3)
    tiny = float(np.float32(1e-6))
    assert_accurate(mortar.rms_norm(x), oracle.rms_norm(x, eps=tiny).y)
    assert_accurate(mortar.layer_norm(x), oracle.layer_norm(x, eps=EPS).y)
    assert_accurate(mortar.l2_norm(x), oracle.l2_norm(x, tiny, oracle.L2Eps.INSIDE))


@pytest.mark.parametrize("fmt", FORMATS)
def test_weight_offset(rng, fmt):
    x, weight = normal(rng, (64, 640), fmt), normal(rng, 640, fmt, deviation=0.2)
    got = mortar.rms_norm(x, weight, EPS, weight_offset=1)
    assert_accurate(got, oracle.rms_norm(x, weight, EPS, weight_offset=1).y)
    assert_same_bits(mortar.rms_norm(x, weight_offset=1), mortar.rms_norm(x))


@pytest.mark.parametrize("fmt", ["f16", "bf16"])
def test_rounding_before_weight(rng, fmt):
    x, weight, bias = normal(rng, (64, 1024), fmt), normal(rng, 1024, fmt), normal(rng, 1024, fmt)
    for norm, rule, operands in (
        (mortar.rms_norm, oracle.rms_norm, (weight,)),
        (mortar.layer_norm, oracle.layer_norm, (weight, bias)),
    ):
        got = norm(x, *operands, EPS, rounding="before_weight")
        want = oracle.round_to(rule(x, *operands, EPS, round_normalised=fmt).y, fmt)
        assert np.mean(got.astype(np.float64) == want) >= 0.999
        assert np.mean(got == norm(x, *operands, EPS)) < 0.9


@pytest.mark.parametrize("axis", [0, 1, 2, 3, -1, -2, -4])
@pytest.mark.parametrize("strided", [False, True])
def test_axis_and_statistics(back_end, rng, axis, strided):
    x = normal(rng, (3, 4, 9, 50), mean=0.5)
    x = x[:, ::-1, 1:8, :47] if strided else x
    weight, bias = normal(rng, x.shape[axis:]), normal(rng, x.shape[-1])
    rows = (*x.shape[:axis], -1)
    if back_end == "vulkan" and len(rows) < x.ndim:
        with pytest.raises(mortar.Unsupported, match="evenly spaced"):
            mortar.layer_norm(x, weight, bias, EPS, axis=axis)
        x, bias = x.copy(), np.broadcast_to(bias, weight.shape).copy()

    y, mean, inv_std = mortar.layer_norm(x, weight, bias, EPS, axis=axis, return_stats=True)
    want = oracle.layer_norm(x, weight, bias, EPS, axis=axis)
    assert_accurate(y.reshape(rows), want.y.reshape(rows))
    np.testing.assert_allclose(mean, want.mean.astype(np.float32), atol=2e-7, strict=True)
    np.testing.assert_allclose(inv_std, want.inv_std.astype(np.float32), rtol=3e-7, strict=True)

    y, inv_std = mortar.rms_norm(x, weight, EPS, axis=axis, return_stats=True)
    want = oracle.rms_norm(x, weight, EPS, axis=axis)
    assert_accurate(y.reshape(rows), want.y.reshape(rows))
    np.testing.assert_allclose(inv_std, want.inv_std.astype(np.float32), rtol=3e-7, strict=True)


@pytest.mark.parametrize("shape", [(8, 64), (2, 1, 1, 64), (5, 1, 1), (1,), ()])
def test_weight_and_bias_broadcast(rng, shape):
    x, weight, bias = normal(rng, (2, 5, 8, 64)), normal(rng, shape), normal(rng, shape)
    got = mortar.layer_norm(x, np.asarray(weight), np.asarray(bias), EPS)
    assert_accurate(got, oracle.layer_norm(x, weight, bias, EPS).y)


@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize("mode", ["inside", "floor"])
def test_l2(rng, fmt, mode):
    x = normal(rng, (200, 130), fmt, deviation=np.logspace(-3, 2, 200)[:, None])
    want = oracle.l2_norm(x, 0.25, oracle.L2Eps[mode.upper()])
    assert_accurate(mortar.l2_norm(x, 0.25, eps_mode=mode), want)


@pytest.mark.parametrize("size", [1e-44, 1e-38, 1e-22, 1e18, 1e20, 3.4e38])
def test_extreme_rows(back_end, rng, size):
    if back_end == "vulkan" and size < 1e-38:
        pytest.skip("a GPU may flush subnormals")
    x = (rng.uniform(-1, 1, (4, 300)) * size).astype(np.float32)
    weight = normal(rng, 300, deviation=100)
    for eps in (0.0, EPS):
        assert_accurate(mortar.rms_norm(x, weight, eps), oracle.rms_norm(x, weight, eps).y)
        assert_accurate(
            mortar.layer_norm(x, weight, eps=eps), oracle.layer_norm(x, weight, eps=eps).y
        )
        assert_accurate(mortar.l2_norm(x, eps), oracle.l2_norm(x, eps, oracle.L2Eps.INSIDE))


def test_large_mean(rng):
    x = normal(rng, (8, 4096), mean=1e4, deviation=0.01)
    assert np.abs(mortar.layer_norm(x) - oracle.layer_norm(x, eps=EPS).y).max() <= 2e-6


@pytest.mark.parametrize("width", [1, 2, 3, 31, 32, 33])
def test_narrow_rows_with_a_bias(rng, width):
    x, weight, bias = (normal(rng, (3000, width)) for _ in range(3))
    assert_accurate(mortar.layer_norm(x, weight, bias), oracle.layer_norm(x, weight, bias, EPS).y)


def test_a_row_of_a_million(rng):
    x = normal(rng, 1 << 20, mean=0.1)
    assert_accurate(mortar.rms_norm(x, eps=EPS), oracle.rms_norm(x, eps=EPS).y)
    assert_accurate(mortar.layer_norm(x), oracle.layer_norm(x, eps=EPS).y)


@pytest.mark.parametrize("eps", [0.0, 0.25])
def test_degenerate_rows_follow_ieee(eps):
    x = np.ones((5, 40), np.float32)
    x[0], x[1, 3], x[2, 3], x[3, 3] = 0, np.nan, np.inf, -np.inf
    for got, want in (
        (mortar.rms_norm(x, eps=eps), oracle.rms_norm(x, eps=eps).y),
        (mortar.layer_norm(x, eps=eps), oracle.layer_norm(x, eps=eps).y),
        (mortar.l2_norm(x, eps), oracle.l2_norm(x, eps, oracle.L2Eps.INSIDE)),
        (mortar.l2_norm(x, eps, eps_mode="floor"), oracle.l2_norm(x, eps, oracle.L2Eps.FLOOR)),
    ):
        np.testing.assert_allclose(got, want, rtol=2e-7, equal_nan=True)


@pytest.mark.parametrize("norm", [mortar.rms_norm, mortar.layer_norm])
def test_quant_gives_the_bytes_of_two_calls(rng, norm):
    x, weight = normal(rng, (9, 256), "bf16"), normal(rng, 256)
    quant = mortar.Quant(scheme="asymmetric", group_size=64)
    for through in (None, *FORMATS):
        fused, *statistics = norm(x, weight, quant=quant, out_dtype=through, return_stats=True)
        y, *expected = norm(x, weight, out_dtype=through, return_stats=True)
        separate = mortar.quantize(y, quant)
        for name in ("values", "scale", "zero_point"):
            assert_same_bits(getattr(fused, name), getattr(separate, name))
        np.testing.assert_array_equal(statistics, expected)


@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_n2_holds_as_worded_for_a_lone_large_weight_and_for_constant_rows(back_end, rng, dtype):
    x = np.concatenate([rng.normal(size=(400, 64)), rng.normal(size=(100, 1)).repeat(64, 1)])
    weight = rng.normal(size=64) * 0.1
    weight[5] = 300
    x, weight = (each.astype(DTYPES[dtype]) for each in (x, weight))
    for centres, norm in ((False, mortar.rms_norm), (True, mortar.layer_norm)):
        centred = x.astype(float) - centres * x.astype(float).mean(-1, keepdims=True)
        n = centred / np.sqrt(np.square(centred).mean(-1, keepdims=True) + 2**-20)
        want = n * (weight.astype(float) + 1)
        slack = 4 * np.spacing(np.float32(np.abs(n).max(-1, keepdims=True) * 301))
        got = norm(x, weight, eps=2**-20, weight_offset=1)
        assert np.all(
            ((want - slack).astype(x.dtype) <= got) & (got <= (want + slack).astype(x.dtype))
        )

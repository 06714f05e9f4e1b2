"""Norms and quantisers over rows that are split between ranks."""

import numpy as np
import pytest

import mortar
import oracle
from measures import FORMATS, assert_accurate, assert_same_bits, normal, ones, refused
from mortar import Quant, combine_stats, partial_stats

pytestmark = pytest.mark.usefixtures("back_end")

CUTS = [1, 300, 301, 1500]
NORMS = {
    "rms": (mortar.rms_norm, lambda x: oracle.rms_norm(x, eps=1e-6).y),
    "layer": (mortar.layer_norm, lambda x: oracle.layer_norm(x).y),
    "l2": (mortar.l2_norm, lambda x: oracle.l2_norm(x, 1e-6, oracle.L2Eps.INSIDE)),
}


def in_shards(norm, x, kind, cuts=CUTS, **options):
    shards = np.split(x, cuts, axis=-1)
    stats = combine_stats([partial_stats(shard, kind) for shard in shards])
    return np.concatenate([norm(shard, stats=stats, **options) for shard in shards], axis=-1)


@pytest.mark.parametrize("kind", NORMS)
@pytest.mark.parametrize("fmt", FORMATS)
def test_against_float64(rng, fmt, kind):
    norm, formula = NORMS[kind]
    x = normal(rng, (2, 9, 2000), fmt, mean=np.linspace(-3, 8, 2000))
    assert_accurate(in_shards(norm, x, kind), formula(x))


def test_a_large_mean(rng):
    x = normal(rng, (16, 4096), deviation=0.01, mean=1e4)
    got = in_shards(mortar.layer_norm, x, "layer", eps=1e-12)
    assert np.abs(got - oracle.layer_norm(x, eps=1e-12).y).max() <= 2e-6


@pytest.mark.parametrize("size", [1e-42, 1e-30, 1e25, 3e38])
def test_squares_outside_the_range_of_f32(rng, size):
    x = (size * rng.uniform(0.2, 1, (3, 2000))).astype(np.float32)
    for norm, kind, formula in (
        (mortar.rms_norm, "rms", oracle.rms_norm),
        (mortar.layer_norm, "layer", oracle.layer_norm),
    ):
        assert_accurate(in_shards(norm, x, kind, eps=0), formula(x, eps=0).y)


def test_a_row_of_several_axes_with_a_weight_and_statistics(rng):
    x, weight = normal(rng, (3, 6, 50), mean=1), normal(rng, (6, 50))
    stats = combine_stats([partial_stats(part, "layer", axis=1) for part in np.split(x, [2], 1)])
    got = mortar.layer_norm(x[:, 2:], weight[2:], axis=1, stats=stats, return_stats=True)
    want = oracle.layer_norm(x, weight, axis=1)
    for each, expected in zip(got, (want.y[:, 2:], want.mean, want.inv_std), strict=True):
        np.testing.assert_allclose(each, expected, rtol=1e-6, atol=1e-6)


def test_parts_may_be_stacked_empty_or_combined_already(rng):
    x = normal(rng, (4, 90), mean=5)
    a, b, c = (partial_stats(shard, "layer") for shard in np.split(x, 3, axis=-1))
    assert_same_bits(combine_stats(np.stack([0 * a, a, b, 0 * a, c])), combine_stats((a, b, c)))
    out = np.empty_like(a)
    assert combine_stats([combine_stats([a, b]), c], out=out) is out
    assert_accurate(mortar.layer_norm(x[:, :40], stats=out), oracle.layer_norm(x).y[:, :40])


def test_with_the_residual_add(rng):
    x, residual = normal(rng, (2, 3, 64))
    total = mortar.add(x, residual)
    stats = combine_stats([partial_stats(half, "rms") for half in np.split(total, 2, axis=-1)])
    y, _ = mortar.add_rms_norm(x[:, :32], residual[:, :32], stats=stats)
    assert_same_bits(y, mortar.rms_norm(total[:, :32], stats=stats))


@pytest.mark.parametrize("quant", [Quant(), Quant("uint8", scheme="onnx"), Quant("fp8_e4m3")])
def test_shards_are_quantised_as_the_whole_row_is(rng, quant):
    x, smooth = normal(rng, (5, 2000)), normal(rng, 2000)
    x[3, 700] = np.nan
    want = mortar.quantize(x, quant, smooth=smooth, out_dtype="bf16")
    shards = [
        {"x": part, "smooth": factors, "out_dtype": "bf16"}
        for part, factors in zip(np.split(x, CUTS, -1), np.split(smooth, CUTS), strict=True)
    ]
    stats = combine_stats([partial_stats(kind="range", **shard) for shard in shards])
    got = [mortar.quantize(quant=quant, stats=stats, **shard) for shard in shards]
    assert_same_bits(np.concatenate([each.values for each in got], -1), want.values)
    for each in got:
        np.testing.assert_array_equal(each.scale, want.scale)
        np.testing.assert_array_equal(each.zero_point, want.zero_point)
    scale, _ = mortar.choose_qparams(x[:, :1], quant, stats=partial_stats(x, "range"))
    np.testing.assert_array_equal(scale, mortar.choose_qparams(x, quant)[0])


def test_refusals():
    x = ones(2, 8)
    rms, extent = partial_stats(x, "rms"), partial_stats(x, "range")
    wrong, shape = "invalid_argument", "invalid_shape"
    refused(wrong, ["kind must be one of 'rms'"], partial_stats, x, "mean")
    refused(wrong, ["smooth and out_dtype must go with"], partial_stats, x, "rms", smooth=x)
    refused("unsupported", ["axis must be the last"], partial_stats, x, "range", axis=0)
    refused("empty_row", ["partial_stats: x"], partial_stats, x[:, :0], "rms")
    refused(wrong, ["stats must be layer statistics, got rms"], mortar.layer_norm, x, stats=rms)
    refused(wrong, ["stats must be range statistics, got rms"], mortar.quantize, x, stats=rms)
    refused(wrong, ["never write"], mortar.rms_norm, x, stats=rms + rms)
    refused(shape, ["stats must have shape (2, 8)"], mortar.rms_norm, x, stats=rms[0])
    refused(wrong, ["a group_size"], mortar.quantize, x, Quant(group_size=4), stats=extent)
    refused(wrong, ["a static scale"], mortar.quantize, x, Quant(scale=1), stats=extent)
    refused(wrong, ["parts must be rms statistics, got range"], combine_stats, [rms, extent])
    refused(shape, ["got f32 (2, 8) and f32 (8,)"], combine_stats, [rms, rms[0]])
    refused(shape, ["one or more statistics"], combine_stats, [])
    refused(shape, ["(parts, ..., 8), got (2, 7)"], combine_stats, rms[:, :7])
    refused("overlap", ["out must share no"], combine_stats, rms, out=rms[0])

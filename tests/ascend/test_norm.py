"""RMSNorm, and add + RMSNorm."""

import numpy as np
import pytest
from ascend import run
from c_abi import FLOATS, reference
from operands import (
    assert_n2,
    assert_nothing_around,
    assert_same_bits,
    largest,
    normal,
    scattered,
    share_correctly_rounded,
)

BEFORE_WEIGHT = 1


def expected(x, **options):
    want = np.empty(x.shape, np.float32)
    reference("norm", x=x, out=want, **options)
    return want


def normed(x, cores=3, **options):
    got = np.zeros_like(x)
    run("norm", cores, x=x, out=got, **options)
    return got


def assert_accurate(got, x, eps, weight=None, weight_offset=0):
    """N2. A row's size is found at a scale where its normalised values are not subnormal."""
    lifted = expected(x, eps=eps, weight=np.full(x.shape[-1], 2.0**40, np.float32))
    size = largest(lifted) / 2.0**40
    if weight is not None:
        size *= largest(weight.astype(np.float64) + weight_offset)
    assert_n2(got, expected(x, eps=eps, weight=weight, weight_offset=weight_offset), size)


@pytest.mark.parametrize("fmt", FLOATS)
@pytest.mark.parametrize("width", [1, 7, 9, 100, 896, 2049, 4096, 5120, "widest"])
def test_each_width(rng, fmt, width):
    width = 32768 // np.dtype(FLOATS[fmt]).itemsize if width == "widest" else width
    x, weight = normal(rng, (4, width), fmt), normal(rng, width, fmt)
    got = normed(x, eps=1e-6, weight=weight)
    assert_accurate(got, x, 1e-6, weight)
    if fmt != "f32" and width > 2000:
        assert share_correctly_rounded(got, expected(x, eps=1e-6, weight=weight)) >= 0.999


@pytest.mark.parametrize("width", [1000, 8192])
def test_rows_that_a_serial_sum_gets_wrong(rng, width):
    x = np.ones((8, width), np.float32) * rng.uniform(1, 2, (8, 1)).astype(np.float32)
    x[4:, 0] = 3000
    assert_accurate(normed(x), x, 0)


@pytest.mark.parametrize("fmt", ["f16", "bf16"])
def test_rounding_before_the_weight(rng, fmt):
    x, weight = normal(rng, (4, 3000), fmt), normal(rng, 3000, fmt)
    got = normed(x, weight=weight, rounding=BEFORE_WEIGHT)
    assert share_correctly_rounded(got, expected(x, weight=weight, rounding=BEFORE_WEIGHT)) >= 0.999
    assert share_correctly_rounded(got, expected(x, weight=weight)) < 0.9


@pytest.mark.parametrize("fmt", ["f32", "bf16"])
@pytest.mark.parametrize("eps", [0, 1e-45, 1e-30, 1e-18, 1e-5, 0.7, 1])
def test_every_finite_magnitude(rng, fmt, eps):
    """N5, with a weight that would magnify a subnormal step's error."""
    exponents = np.arange(-148 if fmt == "f32" else -132, 128, 3)[:, None]
    values = rng.choice([-1, 1], (len(exponents), 40)) * rng.uniform(1, 1.99, (len(exponents), 40))
    x = np.ldexp(values, exponents + 127 - exponents.max()).astype(FLOATS[fmt])
    weight = rng.uniform(500, 1000, 40).astype(np.float32)
    assert_accurate(normed(x, eps=eps, weight=weight), x, eps, weight)


@pytest.mark.parametrize("exponent", [-149, -42, -40, 52, 54, 127])
def test_the_widest_row_at_the_edges_of_each_scaling(exponent):
    x = np.full((1, 8192), 2.0**exponent * (1.99 if exponent > -149 else 1), np.float32)
    assert_accurate(normed(x), x, 0)


@pytest.mark.parametrize("fmt", FLOATS)
@pytest.mark.parametrize("eps", [0, 1e-6])
def test_degenerate_rows_are_the_references_and_touch_no_other(rng, fmt, eps):
    """N10."""
    x = normal(rng, (7, 2100), fmt)
    ordinary = normed(x, 1, eps=eps)
    x[1], x[3, 2099], x[5, 17] = 0, np.nan, -np.inf
    got = normed(x, 1, eps=eps)
    np.testing.assert_array_equal(got[1::2].astype(np.float32), expected(x, eps=eps)[1::2])
    assert_same_bits(got[::2], ordinary[::2])


@pytest.mark.parametrize("seed", range(36))
def test_any_add_and_norm_gives_the_bits_of_the_separate_calls(rng, seed):
    """N2, N6 and N8. Either output may replace either input."""
    fmt, width = list(FLOATS)[seed % 3], int(rng.integers(1, rng.choice([40, 2500])))
    shape = (*rng.integers(1, 4, rng.integers(4)), width)
    values, addends = normal(rng, shape, fmt), normal(rng, shape, fmt)
    options = {"eps": 1e-5, "weight_offset": seed % 2}
    if rng.random() < 0.8:
        options["weight"] = scattered(rng, normal(rng, width, rng.choice(list(FLOATS))))
    total = np.zeros_like(values)
    reference("norm", x=values, residual=addends, residual_out=total, out=np.zeros_like(values))

    places = [scattered(rng, each) for each in (values, addends, 0 * values, 0 * values)]
    out, residual_out = (places[index] for index in rng.permutation(4)[:2])
    operands = {"x": places[0], "residual": places[1], "out": out, "residual_out": residual_out}
    run("norm", int(rng.choice([1, 2, 7])), **operands, **options)
    assert_same_bits(residual_out, total)
    assert_accurate(out, total, **options)
    last = (-1,) * (len(shape) - 1)
    assert_same_bits(out[last], normed(total[last], 1, **options))
    assert_nothing_around(out)
    assert_nothing_around(residual_out)

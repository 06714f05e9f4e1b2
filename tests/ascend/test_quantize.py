"""int8 with a scale for each row. Codes and scales are the reference's, bit for bit."""

import numpy as np
import pytest
from ascend import run
from c_abi import DTYPES, FLOATS, Quant, reference
from operands import assert_nothing_around, assert_same_bits, normal, scattered


def assert_as_the_reference(rng, x, cores=3):
    results = []
    for side in (reference, lambda *name, **arguments: run(*name, cores, **arguments)):
        values = scattered(rng, np.ones(x.shape, np.int8))
        scale = scattered(rng, np.ones((*x.shape[:-1], 1), np.float32))
        side("quantize", x=x, quant=Quant(dtype=DTYPES.index(np.int8), values=values, scale=scale))
        results.append((values, scale))
    (want_values, want_scale), (values, scale) = results
    assert_same_bits(values, want_values)
    np.testing.assert_array_equal(scale, want_scale)
    assert_nothing_around(values)
    assert_nothing_around(scale)


@pytest.mark.parametrize("fmt", FLOATS)
@pytest.mark.parametrize("width", [1, 7, 33, 896, 2048, 4100, "widest"])
def test_each_width(rng, fmt, width):
    width = 65536 // np.dtype(FLOATS[fmt]).itemsize if width == "widest" else width
    assert_as_the_reference(rng, normal(rng, (3, width), fmt), cores=1)


@pytest.mark.parametrize("seed", range(18))
def test_any_shape_and_strides(rng, seed):
    shape = (*rng.integers(1, 4, rng.integers(4)), rng.integers(1, rng.choice([40, 2500])))
    x = scattered(rng, normal(rng, shape, list(FLOATS)[seed % 3]))
    assert_as_the_reference(rng, x, int(rng.choice([1, 2, 7])))


def test_ties_and_their_neighbours(rng):
    """Rounding by way of f16 would take the neighbours for ties."""
    ties = np.arange(-126.5, 127, dtype=np.float32)
    rows = np.stack([ties, np.nextafter(ties, 200), np.nextafter(ties, -200)])
    assert_as_the_reference(rng, np.pad(rows, ((0, 0), (0, 1)), constant_values=127))


def test_every_finite_magnitude(rng):
    """N5 and N10."""
    x = np.ldexp(rng.uniform(-1.99, 1.99, (71, 24)), np.arange(-153, 128, 4)[:, None])
    assert not x.astype(np.float32)[0].any()
    assert_as_the_reference(rng, x.astype(np.float32))


@pytest.mark.parametrize("fmt", FLOATS)
@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf, -np.inf])
def test_a_nan_or_an_infinity_in_any_column(rng, fmt, value):
    """N10."""
    x = normal(rng, (8, 2100), fmt)
    x[[0, 2, 4, 6], [0, 5, 2047, 2099]] = value
    assert_as_the_reference(rng, x)

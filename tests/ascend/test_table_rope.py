"""RoPE from tables."""

import numpy as np
import pytest
from ascend import run
from c_abi import FLOATS, PAIRINGS, reference
from operands import (
    assert_n2,
    assert_nothing_around,
    assert_same_bits,
    largest,
    normal,
    scattered,
    share_correctly_rounded,
)

EACH_MODE = pytest.mark.parametrize("pairing", range(4), ids=PAIRINGS)


def checked(x, cos, sin, pairing, out, cores=3):
    """N2. Returns the reference's result."""
    arguments = {"cos": cos, "sin": sin, "pairing": pairing, "rotary_dim": cos.shape[-1]}
    want, size = np.empty(x.shape, np.float32), largest(x) * np.maximum(largest(cos), largest(sin))
    reference("apply_rope", x=x, out=want, **arguments)
    run("apply_rope", cores, x=x, out=out, **arguments)
    assert_n2(out, want, size)
    return want


@EACH_MODE
@pytest.mark.parametrize("fmt", FLOATS)
@pytest.mark.parametrize(
    ("shape", "table"),
    [((2, 3, 20, 128), (3, 1, 128)), ((2, 2, 40, 64), (40, 64))],
    ids=["bshd", "bhsd"],
)
def test_the_usual_layouts(rng, pairing, fmt, shape, table):
    x = normal(rng, shape, fmt)
    got = np.zeros_like(x)
    want = checked(x, normal(rng, table, fmt), normal(rng, table, fmt), pairing, got)
    assert fmt == "f32" or share_correctly_rounded(got, want) >= 0.999


@EACH_MODE
@pytest.mark.parametrize("seed", range(15))
def test_any_call_is_accurate_and_its_bits_depend_on_its_values_alone(rng, pairing, seed):
    """Each table has its own dtype, strides and broadcast axes."""
    width, step = int(rng.choice([4, 12, 66, 128, 200, 512])), 4 if pairing == 2 else 2
    rotated = step * int(rng.choice([width // step, rng.integers(1, width // step + 1)]))
    leading = [2, 1, 2, int(rng.choice([1, 7, 18]))][seed % 5 :]
    values = normal(rng, (*leading, width), rng.choice(list(FLOATS)))

    def table():
        shape = [size if rng.random() < 0.6 else 1 for size in leading[rng.integers(2) :]]
        return scattered(rng, normal(rng, (*shape, rotated), rng.choice(list(FLOATS))))

    x, cos, sin = scattered(rng, values), table(), table()
    got = x if rng.random() < 0.5 else scattered(rng, np.zeros_like(values))
    checked(x, cos, sin, pairing, got, int(rng.choice([1, 2, 7])))
    assert_same_bits(got[..., rotated:], values[..., rotated:])

    alone, its_cos, its_sin = (each[(-1,) * (each.ndim - 1)].copy() for each in (values, cos, sin))
    checked(alone, its_cos, its_sin, pairing, alone, 1)
    assert_same_bits(got[(-1,) * len(leading)], alone)
    assert_nothing_around(got)


@EACH_MODE
def test_tiny_and_huge_heads(rng, pairing):
    """N5."""
    x = (rng.uniform(-1, 1, (3, 16)) * [[1e-42], [1e-30], [2e38]]).astype(np.float32)
    angles = rng.uniform(0, 7, 16).astype(np.float32)
    checked(x, np.cos(angles), np.sin(angles), pairing, np.zeros_like(x))


@EACH_MODE
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_nan_or_an_infinity_stays_in_its_pair(rng, pairing, value):
    """N10."""
    x, cos, sin = (normal(rng, (3, 64), "f32") for _ in range(3))
    x[1, 63] = value
    want, got = np.zeros_like(x), np.zeros_like(x)
    reference("apply_rope", x=x, cos=cos, sin=sin, pairing=pairing, out=want)
    run("apply_rope", x=x, cos=cos, sin=sin, pairing=pairing, out=got)
    assert np.sum(~np.isfinite(got)) == 2
    np.testing.assert_allclose(got, want, atol=1e-5)


def test_rows_too_far_apart_for_one_transfer():
    """The checker knows the instruction's limit. Pages that nothing touches take no memory."""
    x = np.zeros((2, 2**30 + 64), np.float32)[:, :4]
    x[:] = [1, 2, 3, 4]
    run("apply_rope", 1, x=x, cos=np.zeros(4, np.float32), sin=np.ones(4, np.float32), out=x)
    assert x.tolist() == [[-3, -4, 1, 2]] * 2

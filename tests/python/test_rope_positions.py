import copy
import pickle

import mpmath
import numpy as np
import pytest

import mortar
import oracle
from measures import FORMATS, PAIRINGS, assert_rotated, assert_same_bits, normal

pytestmark = pytest.mark.usefixtures("back_end")


def expected(x, rope, positions):
    """For x in BSHD, and positions that the batch shares."""
    cos, sin = oracle.cos_sin(oracle.Spectrum(rope.frequencies, rope.axes, rope.gain), positions)
    return oracle.rope_pairs(x, cos[:, None], sin[:, None], PAIRINGS[rope.pairing])


@pytest.mark.parametrize("pairing", PAIRINGS)
@pytest.mark.parametrize("fmt", FORMATS)
def test_pairings(rng, pairing, fmt):
    rope = mortar.Rope(80, base=5e5, pairing=pairing, rotary_dim=72)
    np.testing.assert_allclose(rope.frequencies, 5e5 ** (-np.arange(36) / 36), rtol=1e-14)
    x, positions = normal(rng, (2, 9, 3, 80), fmt), rng.integers(-(10**6), 10**6, 9)
    assert_rotated(rope(x, positions), expected(x, rope, positions))


@pytest.mark.parametrize("num_axes", [1, 3])
def test_layouts_and_batched_positions(rng, num_axes):
    axes = np.arange(16) % num_axes
    rope = mortar.Rope.from_frequencies(32, rng.uniform(0, 1, 16), axes=axes, gain=1.3)
    x, positions = normal(rng, (3, 21, 4, 32)), rng.integers(0, 5000, (3, 3, 21), np.int32)
    positions = positions[0] if num_axes == 1 else positions
    want = rope(x, positions)
    for b in range(3):
        own = positions[..., b, :]
        assert_rotated(want[b], expected(x[b], rope, own))
        assert_same_bits(rope(x[b], own, layout="thd"), want[b])
        assert_same_bits(rope(x, own)[b], want[b])
        assert_same_bits(rope(x, own[..., None, :])[b], want[b])
    for layout, order in (("bhsd", (0, 2, 1, 3)), ("sbhd", (1, 0, 2, 3))):
        for moved in (x.transpose(order), x.transpose(order).copy()):
            assert_same_bits(rope(moved, positions, layout=layout), want.transpose(order))


@pytest.mark.parametrize("position", [10**6, 10**7 + 1, 2**31 - 1, -(2**31)])
def test_exact_angles_against_fifty_digits(position):
    with mpmath.workdps(50):
        angles = [position * mpmath.power(500000, mpmath.mpf(-k) / 48) for k in range(48)]
        want = np.array([complex(mpmath.expj(angle)) for angle in angles])
    x = np.repeat(np.float32([1, 0]), 48).reshape(1, 1, 96)
    for dtype in (np.int32, np.int64):
        y = mortar.Rope(96, base=5e5)(x, np.array([position], dtype), layout="thd").ravel()
        assert np.abs(y[:48] + 1j * y[48:] - want).max() <= 1e-6


def test_f32_angles_are_rounded_as_a_host_rounds_them(rng):
    rope = mortar.Rope(128, angles="f32")
    positions = np.concatenate([rng.integers(0, 10**6, 50), rng.integers(-(2**31), 2**31, 50)])
    rounded = positions.astype(np.float32)[:, None] * rope.frequencies.astype(np.float32)
    angle = rounded.astype(float)
    cos, sin = rope.tables(positions, table="pair")
    assert np.abs(cos - np.cos(angle)).max() <= 3e-7
    assert np.abs(sin - np.sin(angle)).max() <= 3e-7
    assert np.abs(cos - mortar.Rope(128).tables(positions, table="pair")[0])[:50].max() > 1e-2


@pytest.mark.parametrize("pairing", PAIRINGS)
def test_shift_applies_no_second_gain(rng, pairing):
    rope = mortar.Rope.from_frequencies(40, rng.uniform(0, 1, 16), gain=1.4, pairing=pairing)
    x, positions = normal(rng, (2, 6, 3, 40)), rng.integers(0, 10**5, 6)
    for delta in (rng.integers(-500, 500, 6), -77):
        cached = rope(x, positions)
        assert rope.shift(cached, delta, out=cached) is cached
        assert_rotated(cached, expected(x, rope, positions + delta))


@pytest.mark.parametrize("pairing", PAIRINGS)
@pytest.mark.parametrize("table", ["column", "pair"])
def test_tables_hold_the_gain_and_suit_apply_rope(rng, pairing, table):
    rope = mortar.Rope.from_frequencies(70, rng.uniform(0, 1, 32), gain=1.4, pairing=pairing)
    x, positions = normal(rng, (2, 6, 3, 70)), rng.integers(0, 10**5, 6)
    cos, sin = rope.tables(positions[:, None], table=table)
    assert cos.shape == sin.shape == (6, 1, 64 if table == "column" else 32)
    got = mortar.apply_rope(x, cos, sin, pairing=pairing, table=table, rotary_dim=64)
    assert_rotated(got, expected(x, rope, positions))
    assert_rotated(rope.tables(positions[:, None], table=table, dtype="bf16")[0], cos.astype(float))


def test_changed_positions_are_seen_at_once(rng):
    rope, x, positions = mortar.Rope(16), normal(rng, (1, 4, 2, 16)), np.arange(4)
    rope(x, positions)
    positions += 100
    rope.frequencies[:] = 0
    assert_rotated(rope(x, positions), expected(x, mortar.Rope(16), np.arange(100, 104)))


def test_a_rope_can_be_copied_and_pickled(rng):
    rope = mortar.Rope.from_ggml(64, n_dims=32, mode=8, sections=(4, 6, 6, 0), attn_factor=1.1)
    x, positions = normal(rng, (1, 5, 2, 64)), rng.integers(0, 99, (4, 5))
    for twin in (copy.deepcopy(rope), pickle.loads(pickle.dumps(rope))):
        assert repr(twin) == repr(rope)
        assert_same_bits(twin(x, positions), rope(x, positions))

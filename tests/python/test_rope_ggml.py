"""llama.cpp's own RoPE cases, and what they leave untested."""

import dataclasses

import numpy as np
import pytest
from ggml_cases import CASES

import mortar
import oracle
from measures import DTYPES, FORMATS, assert_rotated, normal
from oracle import GgmlMode, GgmlRope

pytestmark = pytest.mark.usefixtures("back_end")


def rope_of(width, settings, factors=None):
    return mortar.Rope.from_ggml(width, **dataclasses.asdict(settings), freq_factors=factors)


def draw_positions(rng, mode, tokens, low, high):
    return rng.integers(low, high, (4, tokens) if mode & 8 else tokens, np.int32)


def case_error(rng, case):
    """With the settings that llama.cpp's test keeps the same in all cases."""
    n, mode, shape = case.n_dims, GgmlMode(case.mode), (1, case.tokens, case.heads, case.width)
    vision = mode is GgmlMode.VISION
    sections = (n // 4, n // 4, 0, 0) if vision else (n // 3, n // 3, n // 3, 0)
    scaling = np.float32([case.freq_scale, case.ext_factor, case.attn_factor]).tolist()
    settings = GgmlRope(n // 2 if vision else n, mode, sections, 0, 10000.0, *scaling, 1.0, 1.0)
    parent = np.multiply(shape, (1, 3, 4, 2) if case.is_view else 1)
    x = rng.uniform(-1, 1, parent).astype(DTYPES[case.type])[tuple(map(slice, shape))]
    positions = draw_positions(rng, mode, case.tokens, 0, 512)
    factors = rng.uniform(0.9, 1.1, n // 2).astype(np.float32) if case.has_factors else None
    want = oracle.rope_ggml(x, positions, settings, factors)
    got = rope_of(case.width, settings, factors)(x, positions, out=x if case.in_place else None)
    return np.sum((got - want) ** 2) / np.sum(want**2)


def test_the_236_cases_of_llama_cpp(rng):
    assert len(set(CASES)) == 236
    assert [case for case in CASES if not case_error(rng, case) <= 1e-7] == []


def draw_settings(rng, mode):
    """A real YaRN ramp, and sections that reach every position axis."""
    sections = tuple(rng.integers(1, 4, 4).tolist())
    n_dims = 64 if mode is GgmlMode.VISION else int(rng.choice([24, 64, 128]))
    choices = ([1e4, 1e6], [0.25, 1 / 32], [0, 0.5, 1], [1, 1.25], [32, 8], [1, 2])
    reals = [float(rng.choice(choice)) for choice in choices]
    return GgmlRope(n_dims, mode, sections, int(rng.choice([512, 4096, 32768])), *reals)


@pytest.mark.parametrize("mode", GgmlMode, ids=lambda mode: mode.name)
@pytest.mark.parametrize("fmt", FORMATS)
def test_ramps_axes_batches_and_far_positions_in_place_on_views(rng, mode, fmt):
    for _ in range(12):
        settings = draw_settings(rng, mode)
        factors = rng.uniform(1, 4, settings.pairs) if rng.random() < 0.5 else None
        rope, spectrum = rope_of(128, settings, factors), oracle.ggml_spectrum(settings, factors)
        np.testing.assert_allclose(rope.frequencies, spectrum.freq, rtol=1e-14)
        np.testing.assert_array_equal(rope.axes, spectrum.axis)
        assert rope.gain == pytest.approx(spectrum.gain, rel=1e-15)
        assert set(rope.axes) == ({0, 1, 2, 3} if mode & 8 else {0})

        parent = normal(rng, (3, 10, 6, 200), fmt)
        before, view = parent.copy(), np.s_[:, 1::2, :3, 40:168]
        positions = draw_positions(rng, mode, 5, -(10**7), 10**7)
        rope(parent[view], positions, out=parent[view])
        assert_rotated(parent[view], oracle.rope_ggml(before[view], positions, settings, factors))
        parent[view] = before[view]
        np.testing.assert_array_equal(parent, before)


@pytest.mark.parametrize("mode", GgmlMode, ids=lambda mode: mode.name)
def test_negated_positions_give_the_backward_pass(rng, mode):
    settings, dy = draw_settings(rng, mode), normal(rng, (2, 5, 3, 128))
    positions = draw_positions(rng, mode, 5, 0, 10**5)
    want = oracle.rope_ggml(dy, positions, settings, backward=True)
    assert_rotated(rope_of(128, settings)(dy, -positions), want)

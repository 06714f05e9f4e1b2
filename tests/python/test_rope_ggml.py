"""llama.cpp's own RoPE cases, and what they leave untested."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest

import mortar
import oracle
from measures import DTYPES, FORMATS, assert_turned, normal
from oracle import GgmlMode, GgmlRope

pytestmark = pytest.mark.usefixtures("back_end")
LOGGED_CASES = Path(__file__).parents[3] / "shared" / "spec" / "ggml_rope_cases.json"


def rope_of(width, settings, factors=None):
    return mortar.Rope.from_ggml(width, **dataclasses.asdict(settings), freq_factors=factors)


def draw_positions(rng, mode, tokens, low, high):
    return rng.integers(low, high, (4, tokens) if mode & 8 else tokens, np.int32)


def logged_case_error(rng, header, case):
    n, mode, shape = case["n_dims"], GgmlMode(case["mode"]), case["ne_a"][::-1]
    vision = mode is GgmlMode.VISION
    settings = GgmlRope(
        n // 2 if vision else n,
        mode,
        (n // 4, n // 4, 0, 0) if vision else (n // 3, n // 3, n // 3, 0),
        header["n_ctx_orig"],
        header["freq_base"],
        *(float(np.float32(case[key])) for key in ("fs", "ef", "af")),
        header["beta_fast"],
        header["beta_slow"],
    )
    parent = np.multiply(shape, header["view"]["parent_multiplier"][::-1] if case["v"] else 1)
    x = rng.uniform(-1, 1, parent).astype(DTYPES[case["type"]])[tuple(map(slice, shape))]
    positions = draw_positions(rng, mode, shape[1], 0, case["n_ctx"])
    factors = rng.uniform(0.9, 1.1, n // 2).astype(np.float32) if case["ff"] else None
    want = oracle.rope_ggml(x, positions, settings, factors)
    got = rope_of(shape[-1], settings, factors)(x, positions, out=x if case["inplace"] else None)
    return np.sum((got - want) ** 2) / np.sum(want**2)


@pytest.mark.skipif(not LOGGED_CASES.exists(), reason="llama.cpp's logged cases are not at hand")
def test_the_236_logged_cases(rng):
    data = json.loads(LOGGED_CASES.read_text())
    errors = [logged_case_error(rng, data["header"], case) for case in data["cases"]]
    assert len(errors) == 236
    limit = data["header"]["pass"]["max_nmse"]
    assert [
        case for case, error in zip(data["cases"], errors, strict=True) if not error <= limit
    ] == []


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
        assert_turned(parent[view], oracle.rope_ggml(before[view], positions, settings, factors))
        parent[view] = before[view]
        np.testing.assert_array_equal(parent, before)


@pytest.mark.parametrize("mode", GgmlMode, ids=lambda mode: mode.name)
def test_negated_positions_give_the_backward_pass(rng, mode):
    settings, dy = draw_settings(rng, mode), normal(rng, (2, 5, 3, 128))
    positions = draw_positions(rng, mode, 5, 0, 10**5)
    want = oracle.rope_ggml(dy, positions, settings, backward=True)
    assert_turned(rope_of(128, settings)(dy, -positions), want)

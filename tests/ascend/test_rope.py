"""RoPE from positions."""

import numpy as np
import pytest
from ascend import lower, run, simulate
from c_abi import FLOATS, LAYOUTS, PAIRINGS, make_ggml_rope, make_rope, reference
from ggml_cases import CASES, IMROPE, MROPE, NEOX, NORMAL, VISION
from operands import assert_nothing_around, assert_same_bits, assert_within, normal, scattered

import oracle

FAR = 2**31
EDGES = [0, 1, -1, 1023, 1024, -1024, -1025, 2**21 - 1, 2**21, 2**24 + 1, FAR - 1, -FAR]


def expected(x, **arguments):
    want = np.empty(x.shape, np.float32)
    reference("rope_rotate", x=x, out=want, **arguments)
    return want


def assert_n3(got, want, pairing, rotated):
    a, b = oracle.pairing(oracle.TableMode(pairing), rotated)[-2:]
    length = np.empty(want[..., :rotated].shape)
    length[..., a] = length[..., b] = np.hypot(want[..., a], want[..., b], dtype=np.float64)
    assert_within(got[..., :rotated], want[..., :rotated], 1e-6 * length)
    assert_same_bits(got[..., rotated:], want[..., rotated:].astype(got.dtype))


def ggml_rope_of(rng, case):
    """With the settings that llama.cpp's test keeps the same in all cases."""
    n, vision = case.n_dims, case.mode == VISION
    factors = rng.uniform(0.9, 1.1, n // 2).astype(np.float32).astype(np.float64)
    scaling = ("freq_scale", "ext_factor", "attn_factor")
    return make_ggml_rope(
        head_dim=case.width,
        n_dims=n // 2 if vision else n,
        mode=case.mode,
        sections=(n // 4, n // 4, 0, 0) if vision else (n // 3, n // 3, n // 3, 0),
        freq_base=10000,
        beta_fast=1,
        beta_slow=1,
        **{name: np.float32(getattr(case, name)) for name in scaling},
        **({"freq_factors": factors, "num_freq_factors": n // 2} if case.has_factors else {}),
    )


def test_llama_cpp_has_236_cases():
    assert len(set(CASES)) == 236


@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(map(str, case)))
def test_a_case_of_llama_cpp(rng, case):
    spread = (3, 4, 2) if case.is_view else (1, 1, 1)
    parent = rng.uniform(-1, 1, (1, *np.multiply((case.tokens, case.heads, case.width), spread)))
    x = parent.astype(FLOATS[case.type])[:, : case.tokens, : case.heads, : case.width]
    positions = rng.integers(0, 512, (4, case.tokens) if case.mode & 8 else case.tokens, np.int32)
    arguments = {"rope": ggml_rope_of(rng, case), "x": x, "positions": positions}
    want = expected(**arguments).astype(np.float64)
    got = x if case.in_place else np.zeros(x.shape, x.dtype)
    run("rope_rotate", out=got, **arguments)
    assert np.sum((got - want) ** 2) / np.sum(want**2) <= 1e-7


@pytest.mark.parametrize("mode", [NORMAL, NEOX, MROPE, VISION, IMROPE])
@pytest.mark.parametrize("fmt", FLOATS)
def test_what_those_leave_out(rng, mode, fmt):
    """A real YaRN ramp, all four axes, batches, far positions, bf16, and in place on a view."""
    n_dims = 40 if mode == VISION else 44
    yarn = {"n_ctx_orig": 4096, "freq_scale": 0.25, "ext_factor": 1, "attn_factor": 1.25}
    settings = {"freq_base": 1e4, "beta_fast": 32, "beta_slow": 1, "sections": (3, 2, 2, 1)}
    rope = make_ggml_rope(head_dim=80, n_dims=n_dims, mode=mode, **settings, **yarn)
    x = scattered(rng, normal(rng, (2, 3, 5, 80), fmt))
    positions = rng.integers(-FAR, FAR, (4, 3) if mode & 8 else 3, np.int32)
    want = expected(x, rope=rope, positions=positions)
    run("rope_rotate", rope=rope, x=x, positions=positions, out=x)
    assert_n3(x, want, int(mode == NORMAL), 80 if mode == VISION else n_dims)
    assert_nothing_around(x)


def test_n3_holds_over_all_of_int32(rng):
    frequencies = np.append(rng.uniform(0, 1, 127) * 10 ** -rng.uniform(0, 2, 127), 1)
    rope = make_rope(head_dim=256, frequencies=frequencies)
    drawn = rng.integers(-FAR, FAR, 600) >> rng.choice([0, 0, 0, 8, 16, 24], 600)
    positions = np.int32([*EDGES, *drawn])
    x = normal(rng, (1, len(positions), 1, 256), "f32")
    got = np.zeros_like(x)
    run("rope_rotate", rope=rope, x=x, positions=positions, out=got)
    assert_n3(got, expected(x, rope=rope, positions=positions), 0, 256)


@pytest.mark.parametrize("seed", range(60))
def test_any_call_is_accurate_and_its_bits_depend_on_its_values_alone(rng, seed):
    """N3, and N6: a head alone gets the bits that it gets anywhere in a batch."""
    width, pairing = int(rng.choice([4, 20, 64, 72, 130, 256, 512])), seed % len(PAIRINGS)
    step = 4 if PAIRINGS[pairing] == "quarter" else 2
    rotated = step * int(rng.choice([width // step, rng.integers(1, width // step + 1)]))
    axes, layout = int(rng.choice([1, 1, 3, 8])), str(rng.choice(LAYOUTS))
    rope = make_rope(
        head_dim=width,
        rotary_dim=rotated,
        frequencies=rng.uniform(0, 1, rotated // 2),
        axes=rng.integers(0, axes, rotated // 2, np.int32),
        num_axes=axes,
        gain=rng.uniform(0.5, 2, 1),
        pairing=pairing,
    )
    sizes = {"b": 2, "s": 3, "t": 3, "h": int(rng.choice([1, 5, 19])), "d": width}
    values = normal(rng, [sizes[axis] for axis in layout], rng.choice(list(FLOATS)))
    tokens = (2, 3) if "b" in layout and rng.random() < 0.5 else (3,)
    positions = rng.integers(-FAR, FAR, (*tokens, axes), np.int32)
    positions = np.moveaxis(positions, -1, 0) if axes > 1 else positions[..., 0]
    arguments = {"rope": rope, "positions": positions, "layout": LAYOUTS.index(layout)}

    x = scattered(rng, values)
    got = x if rng.random() < 0.5 else scattered(rng, np.zeros_like(values))
    run("rope_rotate", int(rng.choice([1, 2, 7])), x=x, out=got, **arguments)
    assert_n3(got, expected(values, **arguments), pairing, rotated)

    last = (slice(-1, None),) * (values.ndim - 1)
    alone, its_positions = values[last].copy(), positions[(..., *last[: len(tokens)])]
    run("rope_rotate", 1, x=alone, out=alone, **arguments | {"positions": its_positions})
    assert_same_bits(got[last], alone)
    assert_nothing_around(got)


def test_one_task_serves_new_positions(rng):
    """As a captured graph needs: the host does nothing between the calls."""
    rope, positions = make_rope(head_dim=64, base=1e4), np.int32([0, 0])
    x = normal(rng, (1, 2, 3, 64), "f32")
    got = np.zeros_like(x)
    task = lower("rope_rotate", rope=rope, x=x, positions=positions, out=got)
    for start in (5, 10**6):
        positions[:] = start, start + 1
        assert simulate(task).fault == b""
        assert_n3(got, expected(x, rope=rope, positions=positions), 0, 64)


def test_position_0_changes_nothing(rng):
    x = normal(rng, (1, 1, 2, 64), "f32")
    got = np.zeros_like(x)
    run("rope_rotate", rope=make_rope(head_dim=64, base=1e4), x=x, positions=np.int32([0]), out=got)
    assert_same_bits(got, x)

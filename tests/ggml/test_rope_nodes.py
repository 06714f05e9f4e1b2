"""RoPE against float64, far beyond the positions that ggml's own test reaches."""

import dataclasses

import numpy as np
import pytest
from host import Graph, call

import oracle
from measures import FORMATS, assert_rotated, assert_same_bits, normal
from oracle import GgmlMode, GgmlRope

PLAIN = GgmlRope(128, GgmlMode.NEOX, freq_base=500000)


def turn(x, positions, settings, factors=None, **options):
    graph = Graph(**options)
    return graph.run(graph.rope(graph.input(x), positions, settings, factors))[0], graph


@pytest.mark.parametrize("position", [4096, 2**17, 2**20, 2**24])
def test_far_angles_are_exact_where_ggml_s_own_drift(rng, position):
    x, positions = normal(rng, (1, 64, 4, 128)), np.arange(position - 64, position, dtype=np.int32)
    want = oracle.rope_ggml(x, positions, PLAIN)
    errors = {}
    for devices in ("CPU",), ("Mortar", "CPU"):
        difference = turn(x, positions, PLAIN, devices=devices)[0] - want
        lengths = np.hypot(*np.split(difference, 2, -1)) / np.hypot(*np.split(want, 2, -1))
        errors[devices[0]] = lengths.max()
    print(f"position {position}: ggml errs by {errors['CPU']:.1e}, Mortar {errors['Mortar']:.1e}")
    assert errors["Mortar"] <= 1e-6  # N3
    assert errors["CPU"] > 100 * errors["Mortar"]


@pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
@pytest.mark.parametrize("mode", GgmlMode, ids=lambda mode: mode.name)
@pytest.mark.parametrize("fmt", FORMATS)
def test_yarn_axes_and_factors_in_the_scheduler_s_places(rng, mode, fmt, backward):
    settings = GgmlRope(64, mode, (3, 2, 2, 1), 4096, 1e6, 1 / 32, 0.5, 1.25)
    x, factors = normal(rng, (2, 5, 3, 128), fmt), rng.uniform(1, 4, 64).astype(np.float32)
    positions = rng.integers(-(10**7), 10**7, (4, 5) if mode & 8 else 5, np.int32)
    graph = Graph()
    name = "rope_multi_back" if backward else "rope_multi"
    reusable = graph.node("dup", graph.input(x))  # so the allocator runs the node in place
    (got,) = graph.run(graph.rope(reusable, positions, settings, factors, name))
    assert graph.tally == {"ROPE_BACK" if backward else "ROPE": 1}
    assert_rotated(got, oracle.rope_ggml(x, positions, settings, factors, backward=backward))


def test_an_offset_leaves_the_columns_on_both_sides(rng):
    settings = dataclasses.replace(PLAIN, n_dims=32)
    x, positions = normal(rng, (2, 5, 3, 128)), rng.integers(0, 10**7, 5, np.int32)
    graph = Graph()
    source = graph.input(x)
    node = call("rope_set_offset", graph.rope(source, positions, settings), 48)
    got, _ = graph.run(node, source)
    assert graph.tally == {"ROPE": 1}
    assert_rotated(got[..., 48:], oracle.rope_ggml(x[..., 48:], positions, settings))
    assert_same_bits(got[..., :48], x[..., :48])


def test_an_unrounded_ramp_is_that_of_transformers(rng):
    settings = GgmlRope(64, GgmlMode.NEOX, (0, 0, 0, 0), 4096, 150000, 1 / 32, 1)
    yarn = {"rope_type": "yarn", "rope_theta": 150000, "factor": 32, "truncate": False}
    yarn["original_max_position_embeddings"] = 4096
    config = {"head_dim": 64, "max_position_embeddings": 2**17, "rope_parameters": yarn}
    x, positions = normal(rng, (1, 5, 3, 64)), rng.integers(0, 10**7, 5, np.int32)
    graph = Graph()
    node = call("rope_set_truncate", graph.rope(graph.input(x), positions, settings), False)
    cos, sin = oracle.cos_sin(oracle.hf_spectrum(config), positions)
    want = oracle.rope_pairs(x, cos[:, None], sin[:, None], oracle.TableMode.HALF)
    assert_rotated(graph.run(node)[0], want)


def test_a_rope_is_made_again_only_when_its_factors_change(rng):
    x, positions = normal(rng, (1, 5, 3, 128)), rng.integers(0, 10**6, 5, np.int32)
    factors = rng.uniform(1, 4, 64).astype(np.float32)
    turn(x, positions, PLAIN, factors)
    for last, made in (factors[-1], 0), (0.125, 1), (0.125, 0):
        factors[-1] = last
        got, graph = turn(x, positions, PLAIN, factors)
        assert graph.log.count("made a rope") == made
        assert_rotated(got, oracle.rope_ggml(x, positions, PLAIN, factors))


def test_more_settings_than_are_kept(rng):
    x, positions = normal(rng, (1, 1, 1, 128)), np.array([10**6], np.int32)
    for base in [*range(1000, 1300), 1000]:
        settings = dataclasses.replace(PLAIN, freq_base=base)
        got, graph = turn(x, positions, settings)
        assert graph.log.count("made a rope") == 1
        assert_rotated(got, oracle.rope_ggml(x, positions, settings))


def test_a_factor_of_zero_fails_the_graph_with_a_message(rng):
    positions, factors = np.arange(5, dtype=np.int32), np.zeros(64, np.float32)
    _, graph = turn(normal(rng, (1, 5, 3, 128)), positions, PLAIN, factors)
    assert graph.status == -1  # GGML_STATUS_FAILED
    assert "failed" in graph.log
    assert "freq_factors" in graph.log

"""What the plug-in does not know, it leaves to ggml's CPU back end."""

import numpy as np
import pytest
from host import LOG, Graph, fields, is_taken

import oracle
from measures import assert_accurate, normal, ones
from oracle import GgmlMode, GgmlRope

MINUS_ONE = int(np.float32(-1).view(np.int32))
UNKNOWN = "a parameter that the plug-in does not know"


def make_node(op):
    graph = Graph()
    x = graph.input(ones(1, 2, 3, 64))
    if op.startswith("rope"):
        return graph.rope(x, ones(2, dtype=np.int32), GgmlRope(32), name=op)
    if op == "mul":
        return graph.node(op, graph.node("rms_norm", x, 1e-5), graph.input(ones(64)))
    return graph.node(op, x, 1e-5)


def assert_declined(node, reason):
    LOG.clear()
    assert not is_taken(node)
    assert reason in "".join(LOG)


@pytest.mark.parametrize(
    ("op", "index", "value", "reason"),
    [
        *((op, index, 1, UNKNOWN) for op in ("norm", "rms_norm", "l2_norm") for index in (1, 15)),
        ("rms_norm", 0, MINUS_ONE, "eps"),
        ("mul", 0, 1, UNKNOWN),
        ("rope_multi", 0, 1, UNKNOWN),
        ("rope_multi", 3, 2, UNKNOWN),
        ("rope_multi", 2, 4, "mode"),
        ("rope_multi", 2, 2 | 64, "mode"),
        ("rope_multi_back", 2, 128, "mode"),
        ("rope_multi", 1, 31, "n_dims"),
        ("rope_multi", 5, MINUS_ONE, "freq_base"),
        ("rope_multi", 15, -2, "offset"),
        ("rope_multi", 15, 48, "n_dims"),
    ],
)
def test_a_parameter(op, index, value, reason):
    node = make_node(op)
    assert is_taken(node)
    fields(node).op_params[index] = value
    assert_declined(node, reason)


@pytest.mark.parametrize(("op", "index"), [("rms_norm", 1), ("mul", 2), ("rope_multi", 3)])
def test_a_further_source(op, index):
    node = make_node(op)
    fields(node).src[index] = fields(node).src[0]
    assert_declined(node, "a source that the plug-in does not know")


def test_integers():
    graph = Graph()
    assert_declined(graph.node("norm", graph.input(ones(8, dtype=np.int32)), 1e-5), "not f32")


def test_too_few_factors_for_vision_mode():
    graph, settings = Graph(), GgmlRope(32, GgmlMode.VISION, (16, 16, 0, 0))
    node = graph.rope(graph.input(ones(2, 3, 64)), ones(8, dtype=np.int32), settings, ones(16))
    assert_declined(node, "freq_factors")


def test_the_cpu_runs_a_declined_node(rng):
    x, graph = normal(rng, (1, 2, 3, 64)), Graph()
    node = graph.node("rms_norm", graph.input(x), 1e-5)
    fields(node).op_params[1] = 1
    assert_accurate(graph.run(node)[0], oracle.rms_norm(x, eps=1e-5).y)
    assert graph.tally == {}

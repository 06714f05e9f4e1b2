"""The MUL after an RMS_NORM, fused and not, against float64."""

import numpy as np
import pytest
from host import Graph

import oracle
from measures import assert_accurate, assert_same_bits, normal

SHAPE, EPS = (2, 6, 4, 80), 1e-5
WEIGHTS = [(80,), (4, 80), (3, 1, 80), (2, 3, 2, 80), SHAPE]


def weighted(rows, weight):
    repeats = np.floor_divide(rows.shape, np.array(weight, ndmin=4).shape)
    return rows.astype(np.float64) * np.tile(weight.astype(np.float64), repeats)


@pytest.mark.parametrize("weight_shape", WEIGHTS, ids=str)
@pytest.mark.parametrize(
    ("fmt", "weight_fmt"), [("f32", "f32"), ("f16", "f16"), ("bf16", "bf16"), ("bf16", "f32")]
)
def test_fused_and_separate_give_the_same_bits(rng, weight_shape, fmt, weight_fmt):
    x, weight = normal(rng, SHAPE, fmt), normal(rng, weight_shape, weight_fmt)
    products = []
    for keeps_norm, tally in (False, {"RMS_NORM+MUL": 1}), (True, {"RMS_NORM": 1, "MUL": 1}):
        graph = Graph()
        norm = graph.node("rms_norm", graph.input(x), EPS)
        product = graph.node("mul", norm, graph.input(weight))
        got, *kept = graph.run(product, *[norm] * keeps_norm)
        assert graph.tally == tally
        products.append(got)
    assert_accurate(kept[0], oracle.rms_norm(x, eps=EPS).y)
    assert_accurate(products[0], weighted(kept[0], weight))
    assert_same_bits(*products)


@pytest.mark.parametrize(
    ("name", "keeps_weight", "tally"),
    [("mul", True, {"RMS_NORM+MUL": 1}), ("mul_inplace", False, {"RMS_NORM": 1, "MUL": 1})],
)
def test_the_norm_as_the_second_factor(rng, name, keeps_weight, tally):
    x, weight = normal(rng, SHAPE), normal(rng, SHAPE)
    graph = Graph()
    first = graph.input(weight)
    product = graph.node(name, first, graph.node("rms_norm", graph.input(x), EPS))
    got = graph.run(product, *[first] * keeps_weight)[0]
    assert graph.tally == tally
    assert_accurate(got, weighted(oracle.rms_norm(x, eps=EPS).y, weight))


def test_other_products_stay_on_the_cpu(rng):
    x, scale = normal(rng, SHAPE), normal(rng, (4, 1))
    graph = Graph()
    scaled = graph.node("mul", graph.node("rms_norm", graph.input(x), EPS), graph.input(scale))
    (got,) = graph.run(graph.node("mul", scaled, graph.input(x)))
    assert graph.tally == {"RMS_NORM": 1}
    assert_accurate(got, oracle.rms_norm(x, eps=EPS).y * scale * x)


def test_a_node_without_rows_is_passed_over(rng):
    graph = Graph()
    inputs = [graph.input(normal(rng, (rows, 80))) for rows in (0, 1)]
    graph.run(*(graph.node("rms_norm", x, EPS) for x in inputs))
    assert (graph.status, graph.tally) == (0, {"RMS_NORM": 1})

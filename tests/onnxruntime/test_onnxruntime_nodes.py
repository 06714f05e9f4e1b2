"""Single nodes on Mortar's provider, against ONNX's own tests and the runtime's own kernels."""

import importlib
import warnings

import numpy as np
import pytest
from onnx_models import (
    DEVICES,
    TYPES,
    assert_close,
    model,
    on_mortar_alone,
    run,
    stock,
    taken,
    with_mortar,
)

from project import ROOT

pytestmark = pytest.mark.slow
on_each_device = pytest.mark.parametrize("device", DEVICES)
in_each_type = pytest.mark.parametrize("kind", TYPES)

OPERATORS = {
    "RMSNormalization": "rmsnormalization",
    "LayerNormalization": "layernormalization",
    "RotaryEmbedding": "rotaryembedding",
    "LpNormalization": "lpnormalization",
    "DynamicQuantizeLinear": "dynamicquantizelinear",
}


def node_tests():
    """Importing an operator's module makes its cases. Collecting all of them takes 15 s."""
    with warnings.catch_warnings(action="ignore"):
        for module in OPERATORS.values():
            importlib.import_module(f"onnx.backend.test.case.node.{module}")
    made = importlib.import_module("onnx.backend.test.case.node")._NodeTestCases
    alone = (case for case in made if len(case.model.graph.node) == 1)
    return {case.name: case for case in alone if case.model.graph.node[0].op_type in OPERATORS}


NODE_TESTS = node_tests()
L1_TESTS = [name for name in NODE_TESTS if name.startswith("test_l1normalization")]


def assert_passes(case, session):
    for inputs, outputs in case.data_sets:
        for got, want in zip(run(session, *inputs), outputs, strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            np.testing.assert_allclose(got, want, rtol=case.rtol, atol=case.atol)


def test_onnx_has_its_node_tests():
    assert len(NODE_TESTS) >= 55
    assert {case.model.graph.node[0].op_type for case in NODE_TESTS.values()} == set(OPERATORS)


@on_each_device
@pytest.mark.parametrize("name", [name for name in NODE_TESTS if name not in L1_TESTS])
def test_a_node_test_passes_without_fallback(name, device):
    case = NODE_TESTS[name]
    session = on_mortar_alone(case.model, device)
    assert taken(session) == [[case.model.graph.node[0].op_type]]
    assert_passes(case, session)


@pytest.mark.parametrize("name", L1_TESTS)
def test_an_l1_node_test_is_declined_as_the_docs_say(name):
    session = with_mortar(NODE_TESTS[name].model)
    assert taken(session) == []
    assert_passes(NODE_TESTS[name], session)
    assert "`p=1`" in (ROOT / "docs" / "onnxruntime.md").read_text()


def assert_matches_the_runtime(signature, body, arrays, kind, device, opset=23):
    """T stands for the type. The runtime's f32 kernel stands in where it has none for that."""
    arrays = [a.astype(TYPES[kind]) if a.dtype.kind == "f" else a for a in arrays]
    typed = model(signature.replace("T[", f"{kind}["), body, opset)
    got = run(on_mortar_alone(typed, device), *arrays)
    wide = [a if a.dtype == np.int64 else np.float32(a) for a in arrays]
    want = run(stock(model(signature.replace("T[", "float["), body, opset)), *wide)
    assert_close(got, want, ulps=8 if kind == "float" else 1.5)
    if kind == "float16":
        assert_close(got, run(stock(typed), *arrays), ulps=2)


ROWS, STATISTIC = "T[b,s,w]", "float[b,s,1]"
SKIP = "com.microsoft.SkipLayerNormalization <epsilon=1e-3>"
SKIP_RMS = "com.microsoft.SkipSimplifiedLayerNormalization <epsilon=1e-3>"
NORMS = {
    "rms": ("x w", "y", "y = RMSNormalization <epsilon=1e-3> (x, w)"),
    "layer": ("x w c", "y", "y = LayerNormalization <epsilon=1e-3> (x, w, c)"),
    "layer without bias": ("x w", "y", "y = LayerNormalization (x, w)"),
    "layer with a scale per row": ("x r", "y", "y = LayerNormalization (x, r)"),
    "simplified": ("x w", "y", "y = SimplifiedLayerNormalization <epsilon=1e-3> (x, w)"),
    "l2": ("x", "y", "y = LpNormalization (x)"),
    "l2 across rows": ("x", "y", "y = LpNormalization <axis=1> (x)"),
    "skip": ("x r w", "y", f"y = {SKIP} (x, r, w)"),
    "skip with biases": ("x r w c d", "y", f"y = {SKIP} (x, r, w, c, d)"),
    "skip with sum": ("x r w c", "y z", f"y, skipped, skipped, z = {SKIP} (x, r, w, c)"),
    "skip with all": ("x r w c d", "y z", f"y, m, i, z = {SKIP} (x, r, w, c, d)"),
    "skip broadcast": ("x p w c", "y", f"y = {SKIP} (x, p, w, c)"),
    "skip rms": ("x r w", "y", f"y = {SKIP_RMS} (x, r, w)"),
    "skip rms with all": ("x r w d", "y z", f"y, m, i, z = {SKIP_RMS} (x, r, w, d)"),
}


@on_each_device
@in_each_type
@pytest.mark.parametrize("name", NORMS)
def test_a_norm_matches_the_runtime(name, kind, device, rng):
    inputs, outputs, body = NORMS[name]
    sizes = {"b": 2, "s": 70 if device == "cpu" else 3, "w": 520}
    axes = {"x": "bsw", "r": "bsw", "p": "sw", "w": "w", "c": "w", "d": "w"}
    declared = ", ".join(f"T[{','.join(axes[i])}] {i}" for i in inputs.split())
    signature = f"({declared}) => ({', '.join(f'{ROWS} {o}' for o in outputs.split())})"
    arrays = [rng.normal(size=[sizes[a] for a in axes[i]]) for i in inputs.split()]
    assert_matches_the_runtime(signature, body, arrays, kind, device)


@on_each_device
@pytest.mark.parametrize(
    "body",
    [
        "y, m, i = LayerNormalization <epsilon=0.5> (x, w)",
        "y, m, i = com.microsoft.SkipLayerNormalization <epsilon=0.5> (x, zeros, w)",
        "y, i = SimplifiedLayerNormalization <epsilon=0.5> (x, w)",
        "y, m, i = com.microsoft.SkipSimplifiedLayerNormalization <epsilon=0.5> (x, zeros, w)",
    ],
)
def test_statistics_are_those_of_float64(body, device, rng):
    x, centres = np.float16(rng.normal(1, 2, (2, 3, 40))), "Simplified" not in body
    outputs = f"float16[2,3,40] y, {STATISTIC} i" + f", {STATISTIC} m" * centres
    stored = {"w": np.ones(40, np.float16), "zeros": np.zeros_like(x)}
    made = model(f"(float16[2,3,40] x) => ({outputs})", body, **stored)
    mean = np.float64(x).mean(-1, keepdims=True) * centres
    inverse = (((x - mean) ** 2).mean(-1, keepdims=True) + 0.5) ** -0.5
    assert_close(run(on_mortar_alone(made, device), x)[1:], [inverse, mean][: 1 + centres])


@on_each_device
@pytest.mark.parametrize(("kind", "weight"), [("float16", "float"), ("float", "bfloat16")])
def test_an_rms_norm_gives_its_weights_type(kind, weight, device, rng):
    x, w = rng.normal(size=(3, 64)).astype(TYPES[kind]), rng.normal(size=64).astype(TYPES[weight])
    body = "y = RMSNormalization <epsilon=0.0> (x, w)"
    made = model(f"({kind}[3,64] x, {weight}[64] w) => ({weight}[3,64] y)", body)
    x64 = np.float64(x)
    want = x64 / np.sqrt((x64**2).mean(-1, keepdims=True)) * np.float64(w)
    assert_close(run(on_mortar_alone(made, device), x, w), [want])


@on_each_device
@in_each_type
@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("rotary_dim", [0, 16])
@pytest.mark.parametrize("shape", [(2, 3, 5, 32), (2, 5, 96)], ids=["bhsd", "bsw"])
@pytest.mark.parametrize("form", ["standard", "no ids", "contrib", "offset"])
def test_rope_matches_the_runtime(form, shape, rotary_dim, interleaved, kind, device, rng):
    table = (*((2, 5) if form == "no ids" else (20,)), (rotary_dim or 32) // 2)
    angles = rng.uniform(0, 7, table)
    arrays = {"x": rng.normal(size=shape), "cos": np.cos(angles), "sin": np.sin(angles)}
    if form != "no ids":
        arrays["ids"] = np.int64([15]) if form == "offset" else rng.integers(20, size=(2, 5))
    is_contrib = form in ("contrib", "offset")
    heads = 0 if is_contrib and rotary_dim == 0 else 3
    settings = f"interleaved={interleaved}, rotary_embedding_dim={rotary_dim}, num_heads={heads}"
    operands = "x, ids, cos, sin" if is_contrib else ", ".join(arrays)
    body = f"y = {'com.microsoft.' * is_contrib}RotaryEmbedding <{settings}> ({operands})"
    inputs = (f"{'int64' if n == 'ids' else 'T'}{list(a.shape)} {n}" for n, a in arrays.items())
    signature = f"({', '.join(inputs)}) => (T{list(shape)} y)"
    if form == "offset" and device == "cuda":
        assert taken(with_mortar(model(signature.replace("T[", "float["), body), device)) == []
    else:
        assert_matches_the_runtime(signature, body, arrays.values(), kind, device)


@on_each_device
@pytest.mark.parametrize("count", [0, 1, 100, 8192, 8193, 3 * 8192, 70_001])
@pytest.mark.parametrize("values", ["mixed", "positive", "zeros"])
def test_dynamic_quantisation_gives_the_runtimes_bytes(values, count, device, rng):
    body = "y, scale, zero = DynamicQuantizeLinear (x)"
    made = model("(float[n] x) => (uint8[n] y, float scale, uint8 zero)", body)
    x = np.float32(rng.normal(size=count))
    x = {"mixed": x, "positive": abs(x), "zeros": np.zeros_like(x)}[values]
    session = on_mortar_alone(made, device, threads=2)
    for got, want in zip(run(session, x), run(stock(made), x), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("shards", [16, 17, 47, 259])
def test_dynamic_quantisation_finds_its_range_in_any_shard(shards):
    body = "y, scale, zero = DynamicQuantizeLinear (x)"
    session = on_mortar_alone(model("(float[n] x) => (uint8[n] y, float scale, uint8 zero)", body))
    x = np.zeros((shards, 8192), np.float32)
    for shard in range(shards):
        x[shard, 5] = 255 * (shard + 1)  # the greatest so far
        assert run(session, x.ravel())[1] == shard + 1

"""Published models give the stock results, and keep the runtime's own fusions."""

from collections import Counter

import numpy as np
import pytest
from onnx_models import onnx, options, ort, provider, ran, taken

pytestmark = pytest.mark.slow
exports = pytest.importorskip("onnx_runtime.exports")


def downloaded(fetch):
    try:
        return fetch()
    except OSError as error:
        pytest.skip(f"the model can't be downloaded: {type(error).__name__}")


def outputs(model, batch, tokens):
    ours, stock = provider.session(model, options(2)), ort.InferenceSession(model, options(2))
    feeds = exports.feeds([given.name for given in stock.get_inputs()], batch, tokens)
    return ours, ours.run(None, feeds)[0], stock.run(None, feeds)[0]


def test_minilm():
    session, got, want = outputs(downloaded(exports.minilm), 3, 70)
    np.testing.assert_allclose(got, want, atol=2e-5)
    # Each has its bias and its residual, and the Adds of eps and beta.
    assert [group.count("Add") for group in taken(session)] == [4] * 12


def test_quantised_minilm_keeps_its_fused_products(tmp_path):
    path = downloaded(lambda: exports.minilm("model_quantized"))
    session, got, want = outputs(path, 1, 20)
    # A last bit can move a code, which the later layers amplify.
    assert np.min((got * want).sum(-1) / np.linalg.norm([got, want], axis=-1).prod(0)) > 0.98
    assert taken(session).count(["DynamicQuantizeLinear"]) == 6  # those that q, k and v share
    feeds = exports.feeds([given.name for given in session.get_inputs()], 1, 4)
    ours, stock = (ran(path, feeds, tmp_path, with_mortar) for with_mortar in (True, False))
    for product in ("DynamicQuantizeMatMul", "MatMulIntegerToFloat"):
        assert ours[product] == stock[product] > 0
    assert ours["Add"] <= stock["Add"] - 12


def test_an_older_export_keeps_its_attention_fusion(tmp_path):
    model = onnx.load(downloaded(exports.minilm))
    stored = {tensor.name for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "Add" and node.input[0] in stored:
            node.input.reverse()
    feeds = exports.feeds([given.name for given in model.graph.input], 1, 4)
    data = model.SerializeToString()
    ours, stock = (ran(data, feeds, tmp_path, with_mortar) for with_mortar in (True, False))
    assert ours["Attention"] == stock["Attention"] == 6


@pytest.mark.parametrize("opset", [18, 23])
def test_the_first_layers_of_a_llama(opset, tmp_path):
    pytest.importorskip("onnxscript")
    session, got, want = outputs(downloaded(lambda: exports.llama(tmp_path, opset, 2)), 1, 70)
    np.testing.assert_allclose(got, want, atol=1e-5 * np.abs(want).max())
    norm = ["Add", "Mul", "Mul", "Pow", "Reciprocal", "ReduceMean", "Sqrt"]
    norm = ["RMSNormalization"] if opset == 23 else norm
    assert Counter(map(tuple, taken(session))) == Counter(
        {tuple(norm): 1, ("Add", *norm): 4, ("RotaryEmbedding",): 4 * (opset == 23)}
    )

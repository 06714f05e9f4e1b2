"""Mortar beside the libraries whose conventions it follows."""

import numpy as np
import pytest

import mortar
from measures import assert_same_bits, normal, quantisation_rows
from mortar import Quant

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("back_end")]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def assert_same_quantisation(got, codes, scale, zero_point):
    np.testing.assert_array_equal(got.scale.ravel(), np.ravel(scale))
    np.testing.assert_array_equal(got.zero_point.ravel(), np.ravel(zero_point))
    np.testing.assert_array_equal(got.values, codes)


@pytest.mark.parametrize(
    ("scheme", "mapping"),
    [
        ("asymmetric", "ASYMMETRIC"),
        ("torchao_symmetric", "SYMMETRIC"),
        ("torchao_no_clipping", "SYMMETRIC_NO_CLIPPING_ERR"),
    ],
)
def test_torchao(torch, rng, scheme, mapping):
    ao = pytest.importorskip("torchao.quantization.quant_primitives")
    rows = quantisation_rows(rng)
    x = torch.from_numpy(rows)
    for size, low, high in ((64, -128, 127), (64, -127, 127), (16, -8, 7)):
        params = ao.choose_qparams_affine(
            x, ao.MappingType[mapping], (1, size), torch.int8, low, high
        )
        codes = ao.quantize_affine(x, (1, size), *params, torch.int8, low, high)
        got = mortar.quantize(
            rows, Quant(scheme=scheme, quant_min=low, quant_max=high, group_size=size)
        )
        assert_same_quantisation(got, codes.numpy(), *(each.numpy() for each in params))


@pytest.mark.parametrize(
    ("scheme", "chooser"),
    [
        ("decomposed_symmetric", "choose_qparams_per_token"),
        ("decomposed_asymmetric", "choose_qparams_per_token_asymmetric"),
    ],
)
def test_quantized_decomposed(torch, rng, scheme, chooser):
    pytest.importorskip("torch.ao.quantization.fx._decomposed")
    rows, ops = quantisation_rows(rng), torch.ops.quantized_decomposed
    params = getattr(ops, chooser)(torch.from_numpy(rows), torch.int8)
    codes = ops.quantize_per_token(torch.from_numpy(rows), *params, -128, 127, torch.int8)
    got = mortar.quantize(rows, Quant(scheme=scheme))
    assert_same_quantisation(got, codes.numpy(), *(each.numpy() for each in params))


def onnx_node(op, examples, outputs=1, **attributes):
    helper, runtime = pytest.importorskip("onnx.helper"), pytest.importorskip("onnxruntime")
    inputs = {f"in{i}": example for i, example in enumerate(examples)}
    names = [f"out{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, list(inputs), names, **attributes)],
        op,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for name, a in inputs.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in names],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=10)
    session = runtime.InferenceSession(
        model.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    return lambda *arrays: session.run(None, dict(zip(inputs, arrays, strict=True)))


def test_onnx_runtime_dynamic_quantize_linear(rng):
    rows = quantisation_rows(rng)
    node = onnx_node("DynamicQuantizeLinear", [rows[0]], 3)
    want = map(np.array, zip(*map(node, rows), strict=True))
    assert_same_quantisation(mortar.quantize(rows, Quant("uint8", scheme="onnx")), *want)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_onnx_runtime_layer_normalization(rng, axis):
    x = normal(rng, (4, 3, 50), mean=1)
    operands = (x, normal(rng, x.shape[axis:]), normal(rng, x.shape[axis:]))
    want = onnx_node("LayerNormalization", operands, 3, axis=axis)(*operands)
    for got, expected in zip(
        mortar.layer_norm(*operands, axis=axis, return_stats=True), want, strict=True
    ):
        np.testing.assert_allclose(got, expected, atol=1e-5, strict=True)


@pytest.mark.parametrize("interleaved", [0, 1])
def test_onnx_runtime_rotary_embedding(rng, interleaved):
    operands = (normal(rng, (2, 3, 5, 16)), *normal(rng, (2, 11, 4)), rng.integers(0, 11, (2, 5)))
    node = onnx_node("RotaryEmbedding", operands, interleaved=interleaved, rotary_embedding_dim=8)
    x, cos, sin, ids = operands
    pairing = "interleave" if interleaved else "half"
    got = mortar.apply_rope(
        x, cos, sin, pairing=pairing, table="pair", rotary_dim=8, position_ids=ids[:, None]
    )
    np.testing.assert_allclose(got, node(*operands)[0], atol=1e-6)


def modeling(family):
    return pytest.importorskip(f"transformers.models.{family}.modeling_{family}")


@pytest.mark.parametrize(
    ("family", "options"),
    [("Llama", {"rounding": "before_weight"}), ("Gemma", {"weight_offset": 1}), ("Olmo2", {})],
)
def test_transformers_rms_norm_in_bf16(torch, rng, family, options):
    norm = getattr(modeling(family.lower()), f"{family}RMSNorm")(1024, 1e-6)
    norm.weight.data = torch.from_numpy(normal(rng, 1024)).bfloat16()
    x = torch.from_numpy(normal(rng, (64, 1024))).bfloat16()
    with torch.no_grad():
        assert (mortar.rms_norm(x, norm.weight, **options) == norm(x)).float().mean() >= 0.999


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_transformers_rope_has_the_bits_of_each_step(torch, rng, dtype):
    x, cos, sin = (
        torch.from_numpy(normal(rng, shape)).to(getattr(torch, dtype))
        for shape in ((1, 4, 9, 64), (1, 9, 64), (1, 9, 64))
    )
    want = modeling("llama").apply_rotary_pos_emb(x, x, cos, sin)[0]
    got = mortar.apply_rope(x, cos, sin, rounding="each_step")
    assert_same_bits(got.float().numpy(), want.float().numpy())


def test_the_attention_inputs_of_qwen3_in_bf16(torch, rng):
    qwen3 = modeling("qwen3")
    rotary = qwen3.Qwen3RotaryEmbedding(qwen3.Qwen3Config(head_dim=128))
    norm = qwen3.Qwen3RMSNorm(128)
    norm.weight.data = torch.from_numpy(normal(rng, 128)).bfloat16()
    q, k = (torch.from_numpy(normal(rng, (2, heads, 50, 128))).bfloat16() for heads in (8, 2))
    positions = torch.from_numpy(rng.integers(0, 4000, (2, 50)))
    rope = mortar.Rope.from_frequencies(128, rotary.inv_freq, angles="f32")
    with torch.no_grad():
        want = qwen3.apply_rotary_pos_emb(norm(q), norm(k), *rotary(q, positions))
        got = mortar.qk_norm_rope(
            q,
            k,
            rope,
            positions,
            q_weight=norm.weight,
            k_weight=norm.weight,
            layout="bhsd",
            norm_rounding="before_weight",
            rope_rounding="each_step",
        )
    assert (torch.cat(got, 1) == torch.cat(want, 1)).float().mean() >= 0.999


def test_results_are_tensors_where_the_inputs_are(torch):
    x = torch.ones(2, 8)
    quantized, total = mortar.add_rms_norm(x, x, quant=Quant(code_sums=True))
    stats = mortar.combine_stats([mortar.partial_stats(x, "rms")] * 2)
    assert {type(each) for each in (quantized.code_sums, total, stats)} == {torch.Tensor}

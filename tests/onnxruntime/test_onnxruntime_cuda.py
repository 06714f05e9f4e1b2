"""The provider's CUDA device beside the CPU's nodes, and on a stream that nothing waits for."""

import numpy as np
import pytest
from onnx_models import assert_close, model, options, ort, provider, run, stock, taken, with_mortar

import cuda_driver
import device_arrays
import oracle
from gpus import needs_cuda
from measures import assert_accurate, normal

pytestmark = [pytest.mark.slow, needs_cuda]

NORM = model(
    "(float[?,?] x, float[?] w) => (float[?,?] y)", "y = RMSNormalization <epsilon=0.0> (x, w)"
)
QUANTIZE = model(
    "(float[?] x) => (uint8[?] y, float scale, uint8 zero)",
    "y, scale, zero = DynamicQuantizeLinear (x)",
)
LAYER = """
    embedded = Gather (words, ids)
    first = RMSNormalization (embedded, w)
    projected = MatMul (first, projection)
    unit = LpNormalization (projected)
    positions = Abs (ids)
    turned = RotaryEmbedding <num_heads=2> (unit, cos, sin, positions)
    again = RotaryEmbedding <num_heads=2> (turned, cos, sin, ids)
    sum = Add (again, embedded)
    hidden, mean = LayerNormalization (sum, w, bias)
    bent = Tanh (hidden)
    weighted = Mul (bent, w)
    centred = Sub (weighted, mean)
    size = Shape (turned)
    shaped = Reshape <allowzero=1> (centred, size)
    y = Max (shaped, sum)
"""


def test_a_whole_model_gives_the_stock_results(rng):
    """Both sides share inputs, initialisers and values, and some of those are outputs too."""
    angles = rng.uniform(0, 7, (20, 16))
    stored = {"words": (20, 64), "w": 64, "bias": 64, "projection": (64, 64)}
    stored = {name: normal(rng, shape) for name, shape in stored.items()}
    stored |= {"cos": np.float32(np.cos(angles)), "sin": np.float32(np.sin(angles))}
    outputs = ", ".join(f"float[b,s,64] {name}" for name in ("y", "hidden", "projected", "again"))
    made = model(f"(int64[b,s] ids) => ({outputs})", LAYER, **stored)
    session, on_cpu = with_mortar(made, "cuda"), stock(made)
    assert taken(session) == [
        ["Add", "LayerNormalization"],
        ["LpNormalization"],
        ["RMSNormalization"],
        *[["RotaryEmbedding"]] * 2,
    ]
    for shape in ((2, 5), (2, 5), (2, 5), (1, 1), (3, 9)):  # the runtime plans for a repeated shape
        ids = rng.integers(20, size=shape)
        assert_close(run(session, ids), run(on_cpu, ids), ulps=32)


def test_codes_and_their_scale_reach_the_cpus_nodes(rng):
    body = "t = Neg (x) q, s, z = DynamicQuantizeLinear (t) y = DequantizeLinear (q, s, z)"
    made, x = model("(float[?] x) => (float[?] y)", body), normal(rng, 9000)
    session = with_mortar(made, "cuda")
    assert taken(session) == [["DynamicQuantizeLinear"]]
    assert_close(run(session, x), run(stock(made), x), ulps=0)


@pytest.mark.parametrize(
    "body",
    [
        """y = If (yes) <
            then_branch = a () => (float[3,64] r) { r = RMSNormalization (t, w) },
            else_branch = b () => (float[3,64] r) { r = Cos (t) }>""",
        """y = Loop (thrice, yes, t) <
            body = a (int64 i, bool go, float[3,64] v) => (bool on, float[3,64] r) {
                on = Identity (go) s = Add (v, t) c = Sin (s) r = RMSNormalization (c, w) }>""",
    ],
    ids=["If", "Loop"],
)
def test_values_cross_into_a_subgraph_and_out(body, rng):
    signature = "(float[3,64] x, bool[] yes) => (float[3,64] z)"
    body = f"t = LpNormalization (x) {body} z = LpNormalization (y)"
    made = model(signature, body, w=normal(rng, 64), thrice=np.int64(3))
    session, x = with_mortar(made, "cuda"), normal(rng, (3, 64))
    assert ["RMSNormalization"] in taken(session)
    for yes in map(np.array, (True, False)):
        assert_close(run(session, x, yes), run(stock(made), x, yes), ulps=32)


class Unwaited:
    """A session on a non-blocking stream, with its tensors on the GPU, whose runs do not wait."""

    def __init__(self, made, inputs, outputs):
        self.stream = cuda_driver.new_stream()
        data = made.SerializeToString()
        self.session = provider.session(data, options(), device="cuda", stream=self.stream)
        self.binding, self.settings = self.session.io_binding(), ort.RunOptions()
        self.settings.add_run_config_entry("disable_synchronize_execution_providers", "1")
        self.arrays = {}
        for bind, named in ((self.binding.bind_input, inputs), (self.binding.bind_output, outputs)):
            for name, host in named.items():
                array = self.arrays[name] = device_arrays.asarray(host)
                bind(name, "cuda", 0, array.dtype, array.shape, array.address)
        cuda_driver.call("cuStreamSynchronize", 0)

    def run(self):
        self.session.run_with_iobinding(self.binding, self.settings)


def test_outputs_are_copied_after_a_run_that_did_not_wait(rng):
    x, w = normal(rng, (3, 64)), normal(rng, 64)
    unwaited = Unwaited(NORM, {"x": x, "w": w}, {"y": np.zeros_like(x)})
    unwaited.run()
    assert_accurate(unwaited.binding.copy_outputs_to_cpu()[0], oracle.rms_norm(x, w, eps=0).y)


def test_a_copy_outside_the_session_comes_after_such_a_run_too(rng):
    x, later = normal(rng, (3, 64)), normal(rng, (3, 64))
    unwaited = Unwaited(NORM, {"x": x, "w": x[0]}, {"y": np.zeros_like(x)})
    unwaited.run()
    ort.copy_tensors([ort.OrtValue.ortvalue_from_numpy(later)], unwaited.binding.get_outputs())
    cuda_driver.call("cuStreamSynchronize", unwaited.stream)
    np.testing.assert_array_equal(unwaited.arrays["y"].get(), later)


def test_many_shards_are_combined_in_levels_that_a_graph_can_hold(rng):
    def captured(shards):
        x = normal(rng, shards * 8192)
        want = dict(zip(("y", "scale", "zero"), run(stock(QUANTIZE), x), strict=True))
        unwaited = Unwaited(QUANTIZE, {"x": x}, {k: np.zeros_like(v) for k, v in want.items()})
        unwaited.run()
        graph = cuda_driver.Graph(unwaited.stream, unwaited.run)
        cuda_driver.upload(np.zeros_like(want["y"]), unwaited.arrays["y"].address, unwaited.stream)
        graph.launch()
        cuda_driver.call("cuStreamSynchronize", unwaited.stream)
        np.testing.assert_equal(unwaited.binding.copy_outputs_to_cpu(), list(want.values()))
        return graph

    assert len(captured(17)) == len(captured(16)) + 1

"""The provider as its users meet it: options, refusals, threads, and programs in C++."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from onnx_models import (
    DEVICES,
    assert_close,
    model,
    on_mortar_alone,
    options,
    ort,
    provider,
    run,
    stock,
    taken,
    with_mortar,
)

import mortar
import project
from gpus import DRIVER

pytestmark = pytest.mark.slow

OLDEST = project.ONNXRUNTIME / "lib"
NORM = model("(float[n,4] x) => (float[n,4] y)", "y = LpNormalization (x)").SerializeToString()
ROPE = model(
    "(float[1,1,?,?] x, float[?,?] cos, float[?,?] sin, int64[1,?] ids) => (float[1,1,?,?] y)",
    "y = RotaryEmbedding (x, cos, sin, ids)",
)


def ones(*shape):
    return np.ones(shape, np.float32)


def test_options_can_serve_again_and_mortar_comes_first():
    settings = options()
    for _ in range(2):
        session = provider.session(NORM, settings)
        assert session.get_providers() == [provider.PROVIDER, "CPUExecutionProvider"]
        assert [node.op_type for (node,) in provider.taken(session)] == ["LpNormalization"]


def test_leaving_nodes_to_the_runtime_is_not_warned_of(capfd):
    made = model("(float[4] x) => (float[4] y)", "t = Sin (x) y = LpNormalization (t)")
    assert taken(provider.session(made.SerializeToString())) == [["LpNormalization"]]
    assert capfd.readouterr().err == ""


def test_bad_arguments_are_named():
    settings = options()
    settings.add_provider("CPUExecutionProvider", {})
    with pytest.raises(mortar.InvalidArgument, match="must have no provider yet"):
        provider.session(NORM, settings)
    with pytest.raises(mortar.InvalidArgument, match=r"device must be .* got 'vulkan'"):
        provider.session(NORM, device="vulkan")
    with pytest.raises(mortar.InvalidArgument, match="stream must go with a CUDA device"):
        provider.session(NORM, stream=1)
    with pytest.raises(Exception, match=r"cuda:99|no CUDA device"):
        provider.session(NORM, device="cuda:99")


@pytest.mark.parametrize(
    ("kind", "body", "reason"),
    [
        ("double", "y = LayerNormalization (x, w)", "its type is not f32, f16 or bf16"),
        ("float", "y = LpNormalization <p=1> (x)", "Mortar has no L1 norm"),
        ("float", "y = RMSNormalization <epsilon=-0.1> (x, w)", "its epsilon is negative"),
        ("float", "n, y = LayerNormalization (x, w)", "its first output is not used"),
    ],
)
def test_the_runtime_runs_what_is_declined_and_the_log_says_why(kind, body, reason, capfd):
    made = model(f"({kind}[1,4] x, {kind}[4] w) => ({kind}[1,?] y)", body)
    settings = options()
    settings.log_severity_level = 1
    session = provider.session(made.SerializeToString(), settings)
    assert reason in capfd.readouterr().err
    assert taken(session) == []
    x = np.array([[1, 2, 3, 5]], np.float64 if kind == "double" else np.float32)
    assert_close(run(session, x, x[0]), run(stock(made), x, x[0]), ulps=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("pairs", "position", "message"), [(4, 5, "position_ids must index"), (3, 0, "cos must be 4")]
)
def test_bad_input_fails_one_run(pairs, position, message, device):
    session = on_mortar_alone(ROPE, device)
    with pytest.raises(Exception, match=message):
        run(session, ones(1, 1, 1, 8), ones(5, pairs), ones(5, pairs), np.int64([[position]]))
    (y,) = run(session, ones(1, 1, 1, 8), ones(5, 4), ones(5, 4), np.int64([[4]]))
    assert y.ravel().tolist() == [0] * 4 + [2] * 4


@pytest.mark.parametrize("device", DEVICES)
def test_a_bad_position_fails_the_run_though_the_cpu_goes_on(device):
    signature = "(float[1,1,1,8] x, float[5,4] t, int64[1,1] ids) => (float[1,1,1,8] y)"
    made = model(signature, "r = RotaryEmbedding (x, t, t, ids) y = Sin (r)")
    with pytest.raises(Exception, match="position_ids must index"):
        run(with_mortar(made, device), ones(1, 1, 1, 8), ones(5, 4), np.int64([[-1]]))


@pytest.mark.parametrize("offset", [-1, 4, 2**62])
def test_an_offset_past_the_tables_is_refused(offset):
    signature = "(float[1,2,8] x, int64[1] at, float[5,4] t) => (float[1,2,8] y)"
    session = on_mortar_alone(model(signature, "y = com.microsoft.RotaryEmbedding (x, at, t, t)"))
    with pytest.raises(Exception, match=f"2 rows from position {offset}, got 5"):
        run(session, ones(1, 2, 8), np.int64([offset]), ones(5, 4))


def test_an_error_on_a_worker_reaches_the_caller():
    signature = "(float[?,?] x, float[?,?] z, float[?] w) => (float[?,?] y)"
    made = model(signature, "d = Add (x, z) y = RMSNormalization (d, w)")
    with pytest.raises(Exception, match="weight must"):
        run(on_mortar_alone(made, threads=2), ones(900, 512), ones(900, 512), ones(7))


def test_it_runs_on_the_sessions_threads_with_the_same_bits(rng):
    signature = "(float[?,512] x, float[512] w) => (float[?,512] y)"
    made = model(signature, "t = Add (x, w) d = Add (t, x) y = RMSNormalization (d, w)")
    x, w = np.float32(rng.normal(size=(999, 512))), np.float32(rng.normal(size=512))
    want = mortar.rms_norm(x + w + x, w, eps=1e-5)
    on_mortar_alone(made)  # which registers the library
    for threads in (1, 3):
        before = set(os.listdir("/proc/self/task"))
        session = on_mortar_alone(made, threads=threads)
        np.testing.assert_array_equal(run(session, x, w)[0], want)
        assert len(set(os.listdir("/proc/self/task")) - before) == threads - 1
    with ThreadPoolExecutor(4) as pool:
        for rows, (y,) in enumerate(pool.map(lambda n: run(session, x[:n], w), range(200))):
            np.testing.assert_array_equal(y, want[:rows])


@pytest.mark.parametrize("device", DEVICES[1:])
def test_tensors_travel_between_the_cpus_nodes_and_the_gpus(device, rng):
    body = "a = Sin (x) b = LpNormalization (a) c = Cos (b) y = RMSNormalization (c, w)"
    made = model("(float[?,64] x) => (float[?,64] y, float[?,64] b)", body, w=ones(64))
    session = with_mortar(made, device)
    assert taken(session) == [["LpNormalization"], ["RMSNormalization"]]
    for rows in (3, 0, 9):
        x = np.float32(rng.normal(size=(rows, 64)))
        assert_close(run(session, x), run(stock(made), x))


@pytest.mark.skipif(DRIVER is None, reason="there is no CUDA device, real or emulated")
@pytest.mark.parametrize("release", ["oldest", "newest"])
def test_the_cuda_device_from_cpp(release):
    """The cases of tests/onnxruntime."""
    folder = OLDEST if release == "oldest" else Path(ort.__file__).parent / "capi"
    output = project.run(
        project.program("build/dev/tests/onnxruntime/mortar_onnxruntime_tests"),
        min(folder.glob("libonnxruntime.so*")),
        provider.library_path(),
        MORTAR_CUDA_DRIVER=DRIVER,
        LD_LIBRARY_PATH=str(folder),  # for the C++ library that it was built with
    )
    assert re.search(r"PASSED +\] \d\d+ tests", output)
    assert "SKIPPED" not in output


def test_the_cpp_example(tmp_path):
    (tmp_path / "model.onnx").write_bytes(NORM)
    example = project.program("build/dev/examples/onnxruntime_example")
    printed = project.run(example, provider.library_path(), tmp_path / "model.onnx")
    assert printed == "Mortar runs LpNormalization\ny starts with 0.5\n"

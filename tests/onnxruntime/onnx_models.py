"""Small ONNX models from their text form, and sessions on them."""

import ctypes
import json
from collections import Counter
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from gpus import needs_emulator, needs_gpu

onnx = pytest.importorskip("onnx")
ort = pytest.importorskip("onnxruntime")
provider = pytest.importorskip("mortar.onnxruntime")

TYPES = {"float": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=needs_gpu),
    pytest.param("cuda", id="emulated", marks=needs_emulator),
]


def model(signature, body, opset=23, **stored):
    """Outputs named `skipped` are left out, which the text form can't say."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]>'
    made = onnx.parser.parse_model(f"{header} graph {signature} {{ {body} }}")
    for node in made.graph.node:
        node.output[:] = ["" if name == "skipped" else name for name in node.output]
    made.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(array), name) for name, array in stored.items()
    )
    return made


def options(threads=1, **entries):
    made = ort.SessionOptions()
    made.intra_op_num_threads = threads
    made.log_severity_level = 3
    for key, value in entries.items():
        made.add_session_config_entry(f"session.{key}", value)
    return made


def stock(made):
    return ort.InferenceSession(made.SerializeToString(), options())


def with_mortar(made, device="cpu"):
    return provider.session(made.SerializeToString(), options(), device=device)


def on_mortar_alone(made, device="cpu", threads=1):
    strict = options(threads, disable_cpu_ep_fallback="1")
    return provider.session(made.SerializeToString(), strict, device=device)


def taken(session):
    return sorted(sorted(node.op_type for node in group) for group in provider.taken(session))


def ran(path_or_bytes, feeds, folder, with_mortar):
    """How many nodes of each operator ran, by the runtime's profile."""
    settings = options()
    settings.enable_profiling, settings.profile_file_prefix = True, str(folder / "profile")
    session = (provider.session if with_mortar else ort.InferenceSession)(path_or_bytes, settings)
    session.run(None, feeds)
    events = json.loads(Path(session.end_profiling()).read_text())
    return Counter(event["args"]["op_name"] for event in events if event["cat"] == "Node")


def run(session, *arrays):
    """`session.run`, which lacks bf16."""
    feeds = {
        given.name: ort.OrtValue.ortvalue_from_numpy_with_onnx_type(
            np.ascontiguousarray(array), onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        )
        for given, array in zip(session.get_inputs(), arrays, strict=True)
    }
    return [_to_numpy(value) for value in session.run_with_ort_values(None, feeds)]


def _to_numpy(value):
    if value.element_type() != onnx.TensorProto.BFLOAT16:
        return value.numpy().copy()
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return np.frombuffer(data, ml_dtypes.bfloat16).reshape(value.shape())


def assert_close(got, want, ulps=4):
    """Within some ulp of the largest value, in the dtype that came out."""
    for one, other in zip(got, want, strict=True):
        assert one.shape == other.shape
        step = float(ml_dtypes.finfo(one.dtype).eps) * np.abs(np.float64(other)).max(initial=0)
        np.testing.assert_allclose(np.float64(one), np.float64(other), rtol=0, atol=ulps * step)

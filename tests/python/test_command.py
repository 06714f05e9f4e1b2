import json
import os
import subprocess
import sys

import pytest

import mortar
from project import WITH_MORTAR


def run(*words, **environment):
    command = [sys.executable, "-m", "mortar", *words]
    return subprocess.run(
        command, env=os.environ | WITH_MORTAR | environment, capture_output=True, text=True
    )


def test_info():
    lines = run("info", MORTAR_NUM_THREADS="3", MORTAR_ISA="portable").stdout.splitlines()
    assert [" ".join(line.split()) for line in lines] == [
        f"version {mortar.__version__}",
        "devices cpu, reference",
        f"instruction set portable (this CPU runs {', '.join(mortar.isas())})",
        "threads 3",
    ]


def test_check_ends_with_its_counts():
    result = run("check", "--only=coarse angles")
    assert result.returncode == 0
    assert result.stdout.splitlines()[-1] == f"{len(mortar.isas()) + 1} passed, 0 failed, 0 skipped"


def test_bench_json_covers_each_operation_and_dtype():
    cells = json.loads(
        run("bench", "--json", "--tokens", "2", "--width", "128", "--threads", "1").stdout
    )
    operations = {
        "rms_norm",
        "layer_norm",
        "l2_norm",
        "apply_rope",
        "rope",
        "quantize",
        "dequantize",
    }
    wanted = {(op, dtype) for op in operations for dtype in ("f32", "f16", "bf16")}
    assert wanted <= {(cell["op"], cell["dtype"]) for cell in cells}
    assert (cells[0]["op"], cells[0]["bytes"]) == ("rms_norm", (2 + 1 + 2) * 128 * 4)
    assert all(cell["copy_ratio"] > 0 for cell in cells)


def test_the_layer_runs_on_every_device():
    result = run("bench", "--layer", "--tokens", "2", "--op", "rope")
    assert result.returncode == 0
    assert all(f"{device}/" in result.stdout for device in mortar.devices())


@pytest.mark.parametrize(
    ("words", "environment", "cause"),
    [
        (["frobnicate"], {}, "no command frobnicate"),
        (["info", "--json"], {}, "does not take --json"),
        (["check", "--device"], {}, "needs a value"),
        (["check", "--device", "tpu"], {}, "(cpu, reference)"),
        (["check", "--only", "N99"], {}, "N99"),
        (["bench", "--op", "softmax"], {}, "rms_norm"),
        (["bench", "--tokens", "1e3"], {}, "--tokens must"),
        (["bench", "--dtype", "f64"], {}, "--dtype must"),
        (["info"], {"MORTAR_ISA": "mmx"}, "MORTAR_ISA must"),
        (["info"], {"MORTAR_NUM_THREADS": "two"}, "MORTAR_NUM_THREADS must"),
    ],
)
def test_a_mistake_is_named(words, environment, cause):
    result = run(*words, **environment)
    assert (result.returncode != 0, result.stdout) == (True, "")
    assert cause in result.stderr

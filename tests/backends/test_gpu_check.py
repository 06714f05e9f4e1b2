"""scripts/gpu-check, as far as it goes without a GPU."""

import os
import re
import runpy
import subprocess
import sys

import pytest

from gpus import EMULATOR, needs_vulkan
from project import ROOT, run

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not EMULATOR.exists(), reason="the CUDA emulator is not built"),
]

SCRIPT = (sys.executable, ROOT / "scripts" / "gpu-check")
DEV = ROOT / "build" / "dev"
VULKAN_STEPS = ("vulkan", "embedding", "vulkan_bench")


def statuses(output):
    return dict(re.findall(r"^(\w+) +(passed|failed|skipped) +\d+ s ", output, re.MULTILINE))


@pytest.mark.release
def test_a_pack_runs_emulated(tmp_path):
    run(*SCRIPT, DEV, "--pack", "--out", tmp_path)
    output = run(*SCRIPT, tmp_path / "gpu-pack.tar.gz", "--emulated", "--out", tmp_path)
    checks = ["conformance", "capture", "onnxruntime", "package", "python"]
    passed = [*checks, "bench", "compile", "peers"]
    skipped = ["memcheck", "racecheck", "synccheck", "torch", *VULKAN_STEPS]
    assert statuses(output) == dict.fromkeys(passed, "passed") | dict.fromkeys(skipped, "skipped")
    assert "cuda/emulated" in (tmp_path / "gpu-check" / "conformance.log").read_text()
    *_, summary, heading, table = output.split("\n\n")
    assert summary.endswith("8 passed, 0 failed, 7 skipped")
    assert "no figure counts" in heading
    assert re.fullmatch(
        r"\| bf16 \| 3 x 512 \|\n\| --- \| --- \|\n(\| `.* µs, \d+%, .*x \|\n){24}", table
    )
    assert output.index("| `rms_norm` |") < output.index("capture ")


@pytest.mark.parametrize(
    ("variable", "status"), [("MORTAR_CUDA_DRIVER", "skipped"), ("PYTEST_PLUGINS", "failed")]
)
def test_a_run_without_a_device_or_with_a_broken_step_is_no_success(tmp_path, variable, status):
    command = [*SCRIPT, DEV, "--emulated", "--only=python", "--only=bench", "--out", tmp_path]
    broken = os.environ | {variable: "absent"}
    result = subprocess.run(command, env=broken, capture_output=True, text=True)
    assert (result.returncode, statuses(result.stdout)["python"]) == (1, status)
    assert statuses(result.stdout)["bench"] == ("passed" if status == "failed" else "skipped")


def test_the_test_files_that_only_a_real_card_runs_exist():
    script = SCRIPT[1]
    files = re.findall(r'"(\w+/test_\w+\.py)"', script.read_text())
    assert files
    files += [f"python/test_{name}.py" for name in runpy.run_path(script)["PYTHON_TESTS"]]
    assert [file for file in files if not (ROOT / "tests" / file).exists()] == []


@needs_vulkan
def test_vulkan_is_covered_where_there_is_a_driver(tmp_path):
    steps = [f"--only={step}" for step in VULKAN_STEPS]
    result = subprocess.run(
        [*SCRIPT, DEV, *steps, "--out", tmp_path], capture_output=True, text=True
    )
    assert statuses(result.stdout) == dict.fromkeys(VULKAN_STEPS, "passed"), result.stdout


def test_the_package_builds_where_the_script_looks_for_it(tmp_path):
    """A machine with another Python builds it alone."""
    options = (f"-DPython_EXECUTABLE={sys.executable}", f"-DMORTAR_LIBRARY={DEV}/lib/libmortar.so")
    run("cmake", f"-S{ROOT}/python", f"-B{tmp_path}", "-GNinja", *options)
    assert "\nmortar/_core." in run("ninja", "-C", tmp_path, "-t", "targets", "all")

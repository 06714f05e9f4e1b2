import json
import os
import subprocess
import sys

import numpy as np
import pytest

import gpus
import mortar
import oracle
from configs import PUBLISHED
from project import NO_VULKAN, WITH_MORTAR


def run(*words, stdout=subprocess.PIPE, **environment):
    """A variable of None is unset."""
    command = [sys.executable, "-m", "mortar", *words]
    merged = os.environ | WITH_MORTAR | NO_VULKAN | environment
    environment = {name: value for name, value in merged.items() if value is not None}
    return subprocess.run(
        command, env=environment, stdout=stdout, stderr=subprocess.PIPE, text=True
    )


def test_info():
    settings = {"MORTAR_NUM_THREADS": "3", "MORTAR_ISA": "portable", "MORTAR_CUDA_DRIVER": "absent"}
    *lines, cuda, vulkan = run("info", **settings).stdout.splitlines()
    assert cuda.startswith("cuda             no CUDA device: ")
    assert vulkan.startswith("vulkan           no Vulkan device: ")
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
    words = ("bench", "--layer", "--tokens", "2", "--op", "rope")
    drivers = {"MORTAR_CUDA_DRIVER": gpus.DRIVER or "", "VK_ICD_FILENAMES": gpus.VULKAN_DRIVERS}
    result = run(*words, "--json", **drivers)
    assert {cell["device"] for cell in json.loads(result.stdout)} == set(mortar.devices()) - {
        "reference"
    }


@gpus.needs_vulkan
def test_a_gradient_is_timed_beside_a_device_that_has_none():
    words = ("bench", "--op=rms_norm:backward", "--tokens=2", "--width=128", "--dtype=f32")
    cells = json.loads(run(*words, "--json", VK_ICD_FILENAMES=gpus.VULKAN_DRIVERS).stdout)
    assert {cell["device"] for cell in cells} - {"cuda"} == {"cpu"}
    refused = run(*words, "--device=vulkan", VK_ICD_FILENAMES=gpus.VULKAN_DRIVERS)
    assert "has no gradients" in refused.stderr


def test_rope_prints_how_a_config_was_read(tmp_path):
    config = PUBLISHED["phi-3-su"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    result = run("rope", "--seq-len", "5000", str(tmp_path), "--pairing=interleave")
    reading, summary, table = (
        [" ".join(line.split()) for line in part.splitlines()]
        for part in result.stdout.split("\n\n")
    )
    want = oracle.hf_spectrum(config, 5000)
    assert {"pairing interleave given", 'rope_type longrope rope_scaling.type is "su"'} < {*reading}
    assert summary == ["rotated columns 96 of 96", "position axes 1", f"gain {want.gain:.10g}"]
    np.testing.assert_allclose(np.loadtxt(table[1:])[:, 2], want.freq, rtol=1e-10)


def test_rope_needs_a_layer_type_where_layers_differ(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(PUBLISHED["gemma-3-1b"]))
    assert "layer_type must be one of" in run("rope", str(tmp_path)).stderr
    chosen = run("rope", str(tmp_path), "--layer-type", "sliding_attention").stdout
    assert "base 20000 rope_local_base_freq" in " ".join(chosen.split())


def test_flags_are_read_as_release_1_0_read_them():
    words = ("bench", "--json", "--op", "rope", "--op=add", "--isa=", "--device", "cpu", "--json")
    cells = json.loads(run(*words, "--tokens=010", "--width", "8", "--dtype", "").stdout)
    assert {(cell["op"], cell["tokens"]) for cell in cells} == {("add", 10)}
    assert run("--version").stdout == f"mortar {mortar.__version__}\n"
    assert all(flag in run("-h").stdout for flag in ("--seed", "--tokens", "--seq-len"))
    assert '"check": No such file' in run("rope", "check").stderr


@pytest.mark.parametrize(
    ("words", "environment", "cause"),
    [
        (["frobnicate"], {}, "no command frobnicate"),
        (["info", "--json"], {}, "does not take --json"),
        (["check", "--device"], {}, "needs a value"),
        (["check", "--device", "tpu"], {}, "(cpu, reference)"),
        (["check", "--only", "N99"], {}, "N99"),
        (["bench", "--op", "attention"], {}, "rms_norm"),
        (["bench", "--tokens", "1e3"], {}, "--tokens must"),
        (["bench", "--dtype", "f64"], {}, "--dtype must"),
        (["rope"], {}, "needs a config.json"),
        (["rope", "a.json", "b.json"], {}, "does not take b.json"),
        (["rope", "absent.json"], {}, '"absent.json": No such file'),
        (["rope", "a.json", "--pairing", "neox"], {}, "--pairing must"),
        (["info"], {"MORTAR_ISA": "mmx"}, "MORTAR_ISA must"),
        (["info"], {"MORTAR_NUM_THREADS": "two"}, "MORTAR_NUM_THREADS must"),
    ],
)
def test_a_mistake_is_named(words, environment, cause):
    result = run(*words, **environment)
    assert (result.returncode != 0, result.stdout) == (True, "")
    assert cause in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("width", ["1", "3", "17"])
def test_bench_times_narrow_rows(width):
    cells = json.loads(
        run("bench", "--json", "--tokens=40", f"--width={width}", "--threads=1").stdout
    )
    assert {cell["op"] for cell in cells} >= {"layer_norm", "layer_norm:backward"}


@pytest.mark.parametrize("words", [["info"], ["--version"], ["check", "--only=coarse angles"]])
def test_output_that_cannot_be_written_is_a_failure(words):
    with open("/dev/full", "w") as full:
        result = run(*words, stdout=full)
    assert (result.returncode, "could not be written" in result.stderr) == (1, True)

"""The checkout and its builds, for tests that run programs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
WITH_MORTAR = {"PYTHONPATH": str(ROOT / "build" / "dev" / "python")}
LIBRARIES = ROOT / "build" / "dev" / "lib"
WITH_LIBRARY = [f"-I{ROOT / 'include'}", f"-L{LIBRARIES}", f"-Wl,-rpath,{LIBRARIES}", "-lmortar"]
ONNXRUNTIME = ROOT / "build" / "onnxruntime"
NO_VULKAN = {"VK_ICD_FILENAMES": "none"}  # its software drivers are slow


def run(*command, cwd=None, **environment):
    """The output of a command that must succeed. A variable of None is unset."""
    merged = {**os.environ, "PYTHONPATH": None} | NO_VULKAN | environment
    result = subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env={name: str(value) for name, value in merged.items() if value is not None},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-4000:]
    return result.stdout


def program(name):
    """A program on the PATH or under the checkout, without which the test is skipped."""
    return shutil.which(name) or shutil.which(ROOT / name) or pytest.skip(f"{name} is not there")


def torchrun(processes, *words):
    launcher = sys.executable, "-m", "torch.distributed.run", "--standalone"
    options = "--local-addr=127.0.0.1", f"--nproc-per-node={processes}"
    return run(*launcher, *options, *words, GLOO_SOCKET_IFNAME="lo", **WITH_MORTAR)

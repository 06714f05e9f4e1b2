"""The checkout and its builds, for tests that run programs."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
WITH_MORTAR = {"PYTHONPATH": str(ROOT / "build" / "dev" / "python")}
NO_VULKAN = {"VK_ICD_FILENAMES": "none"}  # its software drivers are slow


def run(*command, cwd=None, **environment):
    """The output of a command that must succeed."""
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env=inherited | NO_VULKAN | environment,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-4000:]
    return result.stdout


def program(name):
    """A program on the PATH or under the checkout, without which the test is skipped."""
    return shutil.which(name) or shutil.which(ROOT / name) or pytest.skip(f"{name} is not there")

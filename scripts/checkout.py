"""What the scripts share: the places in the checkout, and a quiet way to run a build's commands."""

import platform
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DEV = ROOT / "build" / "dev"
EMULATOR_IN_A_BUILD = Path("tests", "cuda", "emulator", "libcuda.so.1")
LAVAPIPE = f"/usr/share/vulkan/icd.d/lvp_icd.{platform.machine()}.json"


def run(*command: str | Path) -> None:
    """Shows the output only of a command that fails."""
    try:
        subprocess.check_output(command, cwd=ROOT, stderr=subprocess.STDOUT, text=True)
    except subprocess.CalledProcessError as failure:
        sys.exit(f"{failure.output}\nFailed: {shlex.join(map(str, command))}")


def is_fetched(pins: Path, folder: Path) -> bool:
    """A folder gets a copy of the pins that it was fetched by, once it is whole."""
    copy = folder / pins.name
    return copy.exists() and copy.read_text() == pins.read_text()

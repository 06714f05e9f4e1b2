"""The manual's samples, and the library's other builds."""

import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from runtime import WHEEL

import mortar
from project import LIBRARIES, ROOT, program, run
from samples import first_on_path, said_by, samples, shell

(SAMPLE,) = samples("executorch.md", "python")


def sample_prints(packages):
    return run(sys.executable, "-c", SAMPLE, PYTHONPATH=f"{packages}:{WHEEL.parent}").splitlines()


def test_the_manuals_sample():
    assert sample_prints(Path(mortar.__file__).parents[1]) == said_by(SAMPLE)


@pytest.mark.release
def test_the_manuals_command_installs_it_beside_the_base_package(tmp_path):
    settings = {"PIP_TARGET": tmp_path, "PIP_NO_DEPS": 1, "PYTHONPATH": WHEEL.parent}
    run(
        *shell("executorch.md"),
        cwd=ROOT,
        PATH=first_on_path(Path(sys.executable).parent),
        **settings,
    )
    base, package = Path(mortar.__file__).parent, tmp_path / "mortar"
    shutil.copytree(
        base, package, ignore=shutil.ignore_patterns("executorch", "mortar"), dirs_exist_ok=True
    )
    (package / "libmortar.so").symlink_to(LIBRARIES / "libmortar.so")  # as in the base wheel
    assert sample_prints(tmp_path) == said_by(SAMPLE)


def test_it_cross_compiles_for_arm(tmp_path):
    """On ExecuTorch's own libraries for Arm. Mortar's takes minutes, and is left unresolved."""
    pins = (Path(__file__).parent / "requirements.txt").read_text().split()
    (pin,) = (word for word in pins if word.startswith("executorch=="))
    target = "--only-binary=:all:", "--platform=manylinux_2_28_aarch64", "--python-version=3.11"
    run(sys.executable, "-m", "pip", "download", "--no-deps", *target, pin, "-d", tmp_path)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wanted = "executorch/include/", "executorch/lib/"
        wheel.extractall(tmp_path, [name for name in wheel.namelist() if name.startswith(wanted)])
    empty, build = tmp_path / "libmortar.so", tmp_path / "build"
    run(program("aarch64-linux-gnu-g++"), "-shared", "-xc++", "/dev/null", "-o", empty)

    settings = {
        "CMAKE_TOOLCHAIN_FILE": ROOT / "cmake" / "aarch64.cmake",
        "CMAKE_UNITY_BUILD": "ON",  # which reads ExecuTorch's headers once
        "MORTAR_EXECUTORCH_DIR": tmp_path / "executorch",
        "MORTAR_LIBRARY": empty,
    }
    run(
        "cmake",
        "-S",
        Path(__file__).parent,
        "-B",
        build,
        *(f"-D{k}={v}" for k, v in settings.items()),
    )
    run("cmake", "--build", build, "--target", "mortar_executorch")
    library = build / "library" / "libmortar_executorch.so"
    assert "AArch64" in run("readelf", "--file-header", library)

    def symbols(which, *files):
        return set(run("aarch64-linux-gnu-nm", "-Dj", f"--{which}-only", *files).split())

    needed = {name for name in symbols("undefined", library) if "executorch" in name}
    assert needed
    assert needed <= symbols("defined", *tmp_path.glob("executorch/lib/*.so"))

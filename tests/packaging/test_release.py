"""What takes too long for every change. `make check-release` runs these."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from gpus import KIND
from project import ROOT, program, run
from samples import first_on_path, shell

pytestmark = [pytest.mark.slow, pytest.mark.release]


@pytest.fixture(scope="module")
def newest_highway():
    prefix = ROOT / "build" / "highway-1.4"
    if not prefix.exists():
        run(program("micromamba"), "create", "-y", "-p", prefix, "-c", "conda-forge", "libhwy=1.4")
    return prefix / "include"


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_another_toolchain_conforms_and_gives_the_same_bits(compiler, newest_highway):
    build = ROOT / "build" / f"highway-1.4-{compiler}"
    options = [f"-DMORTAR_HIGHWAY_DIR={newest_highway}", "-DMORTAR_CUDA_ARCHITECTURES="]
    run("cmake", "-GNinja", "-S", ROOT, "-B", build, "-DMORTAR_TESTS=ON", *options, CXX=compiler)
    log = run("cmake", "--build", build, "--target", "mortar_command", "mortar_digest")
    assert "warning:" not in log
    assert run(build / "bin" / "mortar", "check").endswith(" passed, 0 failed, 0 skipped\n")
    assert run(build / "tests" / "mortar_digest") == run(program("build/dev/tests/mortar_digest"))


def test_the_benchmarks_sample():
    cells = re.findall(r"^rope +bf16 +1 ", run(*shell("performance.md"), cwd=ROOT), re.MULTILINE)
    assert cells


@pytest.mark.skipif(KIND == "real", reason="with a GPU, run the script itself")
def test_the_gpu_checks_sample_packs_and_claims_no_success_without_a_gpu():
    bash, _, commands = shell("cuda.md")
    path = first_on_path(Path(sys.executable).parent)
    each = [line for line in commands.splitlines() if line]
    environment = ["env", f"PATH={path}", "VK_ICD_FILENAMES=none"]
    here, pack, there = (
        subprocess.run([*environment, bash, "-c", line], cwd=ROOT, capture_output=True, text=True)
        for line in each
    )
    assert pack.returncode == 0, pack.stdout + pack.stderr
    for result in (here, there):
        assert result.returncode == 1
        assert re.search(r"^conformance +skipped", result.stdout, re.MULTILINE), result.stderr

"""The commands of docs/llama-cpp.md, in a home folder with Mortar and llama.cpp."""

import subprocess

from host import PROGRAMS, ROOT, WORK

from samples import first_on_path, shell


def test_its_commands_build_the_plug_in_and_use_it(tmp_path):
    (tmp_path / "integrations").symlink_to(ROOT / "integrations")
    (tmp_path / "llama.cpp").symlink_to(WORK / "source")
    install = ["cmake", "--install", ROOT / "build" / "dev", "--prefix", tmp_path / ".local"]
    subprocess.check_output(install)
    environment = {"HOME": str(tmp_path), "PATH": first_on_path(PROGRAMS)}
    result = subprocess.run(
        shell("llama-cpp.md"), cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-4000:]
    assert "Mortar: ran 31 L2_NORM" in result.stderr

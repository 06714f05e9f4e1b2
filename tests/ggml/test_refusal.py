"""The plug-in is built alone against an altered ggml, and then loaded into the real one."""

import re
import shutil

import pytest
from host import ROOT, WORK, run_program

from project import run

ONE_CASE = ["support", "-b", "Mortar", "-o", "L2_NORM"]
IMPL = "src/ggml-backend-impl.h"


class Tree:
    """The few files of llama.cpp that the plug-in's build reads."""

    def __init__(self, folder):
        self.folder, self.ggml = folder, folder / "ggml"
        real = WORK / "source" / "ggml"
        shutil.copytree(real / "include", self.ggml / "include")
        (self.ggml / "src").mkdir()
        for name in "CMakeLists.txt", IMPL, "src/ggml-impl.h":
            shutil.copy(real / name, self.ggml / name)

    def alter(self, name, pattern, replacement):
        text, count = re.subn(pattern, replacement, (self.ggml / name).read_text(), count=1)
        assert count == 1
        (self.ggml / name).write_text(text)

    def load_plugin(self):
        build, library = self.folder / "build", ROOT / "build" / "dev" / "lib" / "libmortar.so"
        paths = [f"-DLLAMA_CPP_DIR={self.folder}", f"-DMORTAR_LIBRARY={library}"]
        quick = ["-DCMAKE_BUILD_TYPE=None", "-DCMAKE_UNITY_BUILD=ON"]
        run("cmake", "-GNinja", "-S", ROOT / "integrations" / "ggml", "-B", build, *paths, *quick)
        run("cmake", "--build", build)
        return run_program("test-backend-ops", *ONE_CASE, plugin=build / "libggml-mortar.so")

    def assert_refused(self, cause):
        result = self.load_plugin()
        assert re.search(f"built for another ggml: {cause}.* Rebuild it", result.stderr)
        assert "no device named 'Mortar'" in result.stderr


def test_the_same_ggml_is_accepted(tmp_path):
    assert Tree(tmp_path).load_plugin().returncode == 0


@pytest.mark.parametrize(
    ("name", "pattern", "replacement", "cause"),
    [
        ("CMakeLists.txt", r"(GGML_VERSION_PATCH) \d+", r"\1 99", "the version"),
        (IMPL, r"struct ggml_backend_i \{", r"\g<0> void* added;", "the offset of ggml_backend::"),
        ("include/ggml.h", r"GGML_OP_ROPE,", r"GGML_OP_ADDED, \g<0>", r"operator \d+"),
    ],
    ids=["version", "table", "operators"],
)
def test_an_altered_ggml(tmp_path, name, pattern, replacement, cause):
    tree = Tree(tmp_path)
    tree.alter(name, pattern, replacement)
    tree.assert_refused(cause)


def test_another_commit(tmp_path):
    tree, author = Tree(tmp_path), ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    run("git", "init", cwd=tmp_path)
    run("git", *author, "commit", "--allow-empty", "-m", "Start", cwd=tmp_path)
    tree.assert_refused("the commit")


def test_an_instruction_set_that_does_not_exist():
    result = run_program("test-backend-ops", *ONE_CASE, MORTAR_ISA="abacus")
    assert re.search("Mortar is not loaded: .*abacus", result.stderr)
    assert "no device named 'Mortar'" in result.stderr

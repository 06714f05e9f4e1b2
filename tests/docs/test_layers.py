"""Dependencies point downward only, as docs/architecture.md lists them."""

import ast
import re

import pytest

from project import ROOT

BACK_ENDS = [f"src/backends/{folder.name}" for folder in (ROOT / "src" / "backends").iterdir()]
HOSTS = [f"integrations/{folder.name}" for folder in (ROOT / "integrations").iterdir()]

# What each may include besides itself and the public headers.
BELOW = {
    "include": [],
    "src/core": [],
    **{back_end: ["src/core"] for back_end in BACK_ENDS},
    "src/ops": ["src/core"],
    "src/config": ["src/core", "src/ops"],
    "src/api": ["src/core", "src/ops", "src/config", *BACK_ENDS],
    "conformance": ["src/core"],  # for the scalar formats and the floating-point state
    "cli": ["src/core", "conformance"],  # and for the pool
    "src/bindings": ["src/core"],
    **{user: ["src/bindings"] for user in ["python", *HOSTS]},
    "examples": [],
}
SEARCHED = ["include", "src", "conformance", "cli", "."]
SUFFIXES = {".h", ".hpp", ".c", ".cc", ".cu", ".cuh", ".glsl", ".comp", ".in"}


def included_by(file):
    """The project's own files, wherever a build could find them."""
    for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', file.read_text(), re.MULTILINE):
        places = (
            file.parent,
            *(ROOT / folder for folder in SEARCHED),
        )
        found = [place / name for place in places if (place / name).is_file()]
        yield from (path.resolve().relative_to(ROOT.resolve()) for path in found[:1])


@pytest.mark.parametrize("layer", BELOW)
def test_a_layer_includes_only_those_below_it(layer):
    allowed = [layer, "include", *BELOW[layer]]
    files = [file for file in (ROOT / layer).rglob("*") if file.suffix in SUFFIXES]
    pairs = [(file.name, header) for file in files for header in included_by(file)]
    assert pairs
    assert [pair for pair in pairs if not any(map(pair[1].is_relative_to, allowed))] == []


def test_every_folder_of_src_is_a_layer():
    folders = {f"src/{path.name}" for path in (ROOT / "src").iterdir() if path.is_dir()}
    assert folders - {"src/backends"} <= BELOW.keys()


def test_the_python_package_imports_no_host_and_no_plug_in():
    imported = set()
    for file in (ROOT / "python" / "mortar").glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                imported |= set(re.findall(r"\w+", ast.unparse(node).split(" as ")[0]))
    assert "numpy" in imported
    assert imported.isdisjoint({"torch", "onnxruntime", "transformers"})

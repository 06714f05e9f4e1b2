"""What each release promised: its ABI, and programs that were written against it."""

import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest

import mortar
from project import ROOT, WITH_LIBRARY, WITH_MORTAR, program, run

RELEASES = sorted((ROOT / "tests" / "frozen").iterdir())
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def test_this_version_is_frozen():
    assert mortar.__version__ in [release.name for release in RELEASES]


def test_the_plug_ins_are_of_this_version():
    for file in ROOT.glob("integrations/*/pyproject.toml"):
        versions = re.findall(r'(?:^version = "|mortar-kernels==)([\d.]+)', file.read_text(), re.M)
        assert versions == [mortar.__version__] * 2, file


@each_release
def test_its_python_program_runs(release):
    assert run(sys.executable, release / "program.py", **WITH_MORTAR) == "0 failures\n"


@each_release
@pytest.mark.parametrize(
    ("name", "compiler"), [("program.c", ["cc", "-std=c99"]), ("program.cc", ["c++", "-std=c++20"])]
)
def test_its_program_builds_and_runs(release, name, compiler, tmp_path):
    run(*compiler, release / name, *WITH_LIBRARY, "-lm", "-o", tmp_path / "program")
    assert run(tmp_path / "program") == "0 failures\n"


def read_abi():
    program("abidw")
    return ElementTree.fromstring(run(ROOT / "scripts" / "describe-abi"))


def structs(abi):
    return [struct for struct in abi.iter("class-decl") if "size-in-bits" in struct.attrib]


def differences(then, now, folder):
    """All but new functions, and new fields that start past the end of a struct with a `size`."""
    sizes = {struct.get("name"): struct.get("size-in-bits") for struct in structs(then)}
    for struct in structs(now):
        size = sizes.get(struct.get("name"))
        if size is None or struct.find("data-member/var-decl").get("name") != "size":
            continue
        for field in struct.findall("data-member"):
            if int(field.get("layout-offset-in-bits")) >= int(size):
                struct.remove(field)
                struct.set("size-in-bits", size)
    for name, abi in (("then", then), ("now", now)):
        # libabigail knows its files by the quotes that it writes.
        (folder / name).write_text(ElementTree.tostring(abi, "unicode").replace('"', "'"))
    command = ["abidiff", "--no-added-syms", "--harmless", folder / "then", folder / "now"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode in (0, 4, 12), result.stderr
    return result.stdout if result.returncode else ""


@each_release
def test_its_abi_is_kept(release, tmp_path):
    then = ElementTree.parse(release / "libmortar.abi").getroot()
    assert len(structs(then)) > 25
    assert differences(then, read_abi(), tmp_path) == ""


@pytest.mark.parametrize(
    ("name", "field", "size", "allowed"),
    [
        ("mortar_add_args", "x_scale", 256, True),
        ("mortar_add_args", "x", 320, False),
        ("mortar_launch", "prepare", 640, False),  # as if it had taken the padding
        ("mortar_tensor", "strides", 640, False),  # it has no `size`
    ],
)
def test_a_field_may_be_added_only_past_the_end(name, field, size, allowed, tmp_path):
    then = read_abi()
    for struct in (struct for struct in structs(then) if struct.get("name") == name):
        struct.remove(struct.find(f"data-member/var-decl[@name='{field}']/.."))
        struct.set("size-in-bits", str(size))
    report = differences(then, read_abi(), tmp_path)
    assert report == "" if allowed else field in report

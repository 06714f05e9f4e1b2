"""What nvcc made of the kernels, what a launch can reach, and which cards the build accepts."""

import re
import sysconfig
from functools import cache
from pathlib import Path

import pytest

from project import ROOT, run

BUILD = ROOT / "build" / "dev"
OBJECTS = BUILD / "src" / "backends" / "cuda"
SOURCE = ROOT / "src" / "backends" / "cuda"
IMAGES = sorted(OBJECTS.glob("*.fatbin"))
KERNELS = set(re.findall(r'"(\w+_\w+)"', (SOURCE / "launcher.h").read_text()))

pytestmark = pytest.mark.skipif(not IMAGES, reason="the build has no CUDA kernels")


def dump(option):
    (tool,) = Path(sysconfig.get_path("platlib")).glob("nvidia/*/bin/cuobjdump")
    return "".join(run(tool, option, image, NVDISASM_PATH=str(tool.parent)) for image in IMAGES)


@cache
def machine_code():
    """By architecture and by kernel."""
    code = {}
    for section in dump("--dump-sass").split("\n\tcode for ")[1:]:
        architecture, *functions = section.split("Function : ")
        kernels = dict(function.split("\n", 1) for function in functions)
        code.setdefault(architecture.split()[0], {}).update(kernels)
    return code


@pytest.mark.slow
def test_the_machine_code():
    assert set(machine_code()) == {"sm_80", "sm_90"}
    for kernels in machine_code().values():
        assert set(kernels) == KERNELS
        # nvcc has refused spills already. This also finds an array that is not in registers.
        assert [name for name, code in kernels.items() if re.search(r"\b(LDL|STL)\b", code)] == []
        aligned = {name for name in kernels if not name.endswith("_strided")}
        assert {name for name in aligned if "LDG.E.128" not in kernels[name]} == set()
        assert {name for name in aligned if "STG.E.128" not in kernels[name]} == set()
        assert not any(re.search(r"\b(ATOM[GS]?|REDG?)\.", code) for code in kernels.values())  # N9


def test_newer_cards_have_ptx():
    assert dump("--list-ptx").count("sm_90.ptx") == len(IMAGES)


def test_a_launch_reaches_no_call_that_allocates_or_waits():
    """The launch code needs no outside symbol, so it has only the pointers that it is handed."""
    objects = list(OBJECTS.glob("CMakeFiles/mortar_cuda_launches.dir/*.o"))
    needed = set(run("nm", "-j", "--undefined-only", *objects).split())
    defined = set(run("nm", "-j", "--defined-only", *objects).split())
    assert len(objects) == 4
    assert needed - defined <= {"memcpy", "memset", "memmove", "__stack_chk_fail"}

    handed = re.search(r"struct LaunchCalls \{.*?\n\};", (SOURCE / "driver.h").read_text(), re.S)[0]
    assert re.findall(r"decltype\(&(\w+)\)", handed) == [
        "cuCtxPushCurrent",
        "cuCtxPopCurrent",
        "cuLaunchKernel",
        "cuGetErrorString",
    ]


def test_the_library_links_nothing_of_cuda():
    assert "cuda" not in run("objdump", "--private-headers", BUILD / "lib" / "libmortar.so")


@pytest.mark.parametrize(
    ("settings", "answer"),
    [
        ({"MORTAR_EMULATOR_CARD": "80"}, "emulated"),
        ({"MORTAR_EMULATOR_CARD": "89"}, "emulated"),
        ({"MORTAR_EMULATOR_CARD": "120"}, "emulated"),
        ({"MORTAR_EMULATOR_CARD": "75"}, "no CUDA device: this card is not among the build's"),
        ({"MORTAR_EMULATOR_VERSION": "11080"}, "no CUDA device: the driver is for CUDA 11, and"),
        ({"MORTAR_CUDA_DRIVER": "absent.so"}, "no CUDA device: the driver did not load (absent.so"),
        ({"MORTAR_CUDA_DRIVER": "libm.so.6"}, "no CUDA device: the driver did not load ("),
    ],
)
def test_info_names_the_card_or_says_why_there_is_none(settings, answer):
    emulator = {"MORTAR_CUDA_DRIVER": str(BUILD / "tests" / "cuda" / "emulator" / "libcuda.so.1")}
    printed = run(BUILD / "bin" / "mortar", "info", **emulator | settings)
    lines = {line[:17].strip(): line[17:] for line in printed.splitlines()}
    assert lines["cuda"].startswith(answer)
    assert ("cuda" in lines["devices"]) == (answer == "emulated")

"""What nvcc made of the kernels, and what a launch can reach."""

import re

import pytest
from cuda_build import BUILD, IMAGES, OBJECTS, architectures, machine_code, needs_kernels, sm_90
from machine_code import before_the_wait, disassemble, dump

from gpus import EMULATOR
from project import ROOT, run

SOURCE = ROOT / "src" / "backends" / "cuda"

pytestmark = needs_kernels


def has(kernel, opcodes):
    return any(re.match(opcodes, instruction.opcode) for instruction in kernel)


def assert_sound(code):
    for kernels in code.values():
        # nvcc has refused spills already. This also finds an array that is not in registers.
        assert [name for name, kernel in kernels.items() if has(kernel, "LDL|STL")] == []
        assert not any(has(kernel, r"(ATOM[GS]?|REDG?)\.") for kernel in kernels.values())  # N9
        for name, kernel in kernels.items():
            if not name.endswith("_strided"):  # a chunk is 8 bytes of codes, or 16 of floats
                loads = "LDG.E.64" if name.startswith("dequantize") else "LDG.E.128"
                assert has(kernel, loads), name
                stores = "STG.E.64" if re.search("(?<!de)quantize", name) else "STG.E.128"
                in_words = re.fullmatch("(cross_entropy|.*nvfp4)_b?f16", name)
                assert has(kernel, "STG.E" if in_words else stores), name


@pytest.mark.slow
def test_the_machine_code():
    assert set(machine_code()) == {f"sm_{number}" for number in architectures()}
    # The emulated driver finds every kernel of the table among these.
    emulated = run("nm", "-jD", "--defined-only", *EMULATOR.parent.glob("*.so")).split()
    names = {symbol for symbol in emulated if not symbol.startswith("_")}
    assert [set(kernels) for kernels in machine_code().values()] == [names] * len(architectures())
    assert_sound(machine_code())


@pytest.mark.slow
@pytest.mark.release
def test_no_kernel_spills_on_any_card():
    cards, build = (80, 89, 90, 100, 120), ROOT / "build" / "cards"
    options = ["-DMORTAR_TESTS=ON", "-DMORTAR_CUDA_ARCHITECTURES=" + ";".join(map(str, cards))]
    run("cmake", "-GNinja", "-S", ROOT, "-B", build, "-DMORTAR_CUDA_QUERY=OFF", *options)
    run("cmake", "--build", build, "--target", "mortar_cuda_images")
    code = disassemble(*(build / OBJECTS.relative_to(BUILD)).glob("*.fatbin"))
    assert set(code) == {f"sm_{card}" for card in cards}
    assert_sound(code)


@pytest.mark.slow
def test_no_kernel_touches_an_operand_before_it_has_waited_for_earlier_ones():
    for name, kernel in sm_90().items():
        assert not has(before_the_wait(kernel), r"(LDG|STG|ST)\b"), name
        assert has(kernel, "ACQBULK"), name


def test_newer_cards_have_ptx():
    assert dump("--list-ptx", *IMAGES).count(f"sm_{architectures()[-1]}.ptx") == len(IMAGES)


def test_a_launch_reaches_no_call_that_allocates_or_waits():
    """The launch code needs no outside symbol, so it has only the pointers that it is handed."""
    objects = list(OBJECTS.glob("CMakeFiles/mortar_cuda_launches.dir/*.o"))
    needed = set(run("nm", "-j", "--undefined-only", *objects).split())
    defined = set(run("nm", "-j", "--defined-only", *objects).split())
    assert len(objects) == 5
    assert needed - defined <= {"memcpy", "memset", "memmove", "__stack_chk_fail"}

    handed = re.search(r"struct LaunchCalls \{.*?\n\};", (SOURCE / "driver.h").read_text(), re.S)[0]
    assert re.findall(r"decltype\(&(\w+)\)", handed) == [
        "cuCtxPushCurrent",
        "cuCtxPopCurrent",
        "cuLaunchKernelEx",
        "cuGetErrorString",
    ]


def test_the_library_links_nothing_of_cuda():
    assert "cuda" not in run("objdump", "--private-headers", BUILD / "lib" / "libmortar.so")

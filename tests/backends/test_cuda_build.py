"""What nvcc made of the kernels, and what a launch can reach."""

import re
from collections import Counter
from functools import cache

import pytest
from cuda_build import BUILD, IMAGES, OBJECTS, architectures, needs_kernels
from machine_code import before_the_wait, disassemble, dump, usual_path

from gpus import EMULATOR
from project import ROOT, run

SOURCE = ROOT / "src" / "backends" / "cuda"

pytestmark = needs_kernels


@cache
def machine_code():
    return disassemble(*IMAGES)


def sm_90():
    return machine_code().get("sm_90") or pytest.skip("the build has no code for sm_90")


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


# The least that a thread does for a row of 4096, by the start of the opcodes.
SUM = Counter({"SHFL": 7, "BAR": 2})
ROW = Counter({"LDG.E.128": 4})
STORE = Counter({"STG.E.128": 4})
NORM = ROW + SUM + Counter({"MUFU.RSQ": 1})  # these loads are the weight's
FP8 = Counter({"HMNMX2": 16, "MUFU.RCP": 2, "F2FP.SATFINITE.E4M3": 16, "STG.E.64": 4, "STG.E ": 1})
PER_ROW, IN_GROUPS = FP8 + SUM, FP8 + Counter({"SHFL": 9})
BLOCKS = Counter({"HMNMX2": 16, "STG.E.U8": 1, "SHFL": 7})
MXFP8 = BLOCKS + Counter({"F2FP.SATFINITE.E4M3": 16, "STG.E.64": 4})
FP4 = Counter({"FFMA": 64, "STG.E ": 4})
MXFP4 = BLOCKS + FP4
NVFP4 = FP4 + Counter({"HMNMX2": 16, "STG.E.U8": 2, "SHFL": 6, "FCHK": 7})
ROPE = Counter({"I2F": 1, "STS": 4, "BAR": 1, "LDS.128": 16, "SHFL": 2, "MUFU.RSQ": 1})
BACKWARD = Counter({"LDG.E.128": 6, "STG.E.128": 4, "SHFL": 16, "BAR": 4, "MUFU.RSQ": 1, "CCTL": 4})
SILU = Counter({"MUFU.RCP": 32})
SILU_OF_A_CHUNK = Counter({"MUFU.RCP": 8, "LDG.E.128": 2, "STG.E.128": 1})
EACH_STEP = Counter({"F2FP.BF16": 20})
SILU_BACKWARD = SILU_OF_A_CHUNK + Counter({"LDG.E.128": 1, "STG.E.128": 1})
ADD = ROW + ROW + STORE
SCALED_ADD = ADD + ROW
# An exponential takes one FMNMX for its range, and its row's peak another. Sums end in f64.
SOFTMAX = STORE + Counter({"FMNMX": 64 + 7, "SHFL": 4 * 7, "DADD": 1})
VOCABULARY = 131072 // 512  # a thread's columns
LOSS = Counter({"FSETP.NEU": VOCABULARY, "STG.E ": 1, "DADD": 1})
LOSS_BACKWARD = Counter({"F2FP.BF16": VOCABULARY // 2, "DADD": 1})

# A call's kernel, its work, a thread's elements, and the bytes that it moves for each.
CALLS = {
    "RMSNorm": ("rms_norm", ROW + NORM + STORE, 32, 4),
    "RMSNorm of zeros": ("rms_norm", ROW + ROW + SUM + SUM + STORE, 32, 4),
    "fp8 in groups of 128": ("quantize_groups", ROW + IN_GROUPS, 32, 3),
    "RMSNorm + fp8 per row": ("rms_quantize_rows", ROW + NORM + PER_ROW, 32, 3),
    "RMSNorm + fp8 in groups": ("rms_quantize_groups", ROW + NORM + IN_GROUPS, 32, 3),
    "Add + RMSNorm + fp8 per row": ("rms_quantize_rows", ADD + NORM + PER_ROW, 32, 7),
    "Add + RMSNorm + fp8 in groups": ("rms_quantize_groups", ADD + NORM + IN_GROUPS, 32, 7),
    **{
        f"{call}{name}": (f"{kernel}quantize_{family}", work + ending, 32, size + code)
        for call, kernel, work, size in (
            ("", "", ROW, 2),
            ("RMSNorm + ", "rms_", ROW + NORM, 2),
            ("Add + RMSNorm + ", "rms_", ADD + NORM, 6),
            ("Gated silu + ", "swiglu_", ROW + ROW + SILU, 4),
        )
        for name, family, ending, code in (
            ("MXFP8", "mx", MXFP8, 1),
            ("MXFP4", "mx", MXFP4, 0.5),
            ("NVFP4", "nvfp4", NVFP4, 0.5),
        )
    },
    "`qk_norm_rope`": ("norm_rope", ROW + ROW + ROPE + STORE, 32, 4),
    "RMSNorm backward": ("rms_gradient", BACKWARD, 16, 6),
    "Gated silu": ("swiglu", SILU_OF_A_CHUNK, 8, 6),
    "gpt-oss's gated silu": ("clamped_swiglu", SILU_OF_A_CHUNK + EACH_STEP, 8, 6),
    "Gated silu + fp8 per row": ("swiglu_quantize_rows", ROW + ROW + SILU + PER_ROW, 32, 5),
    "Gated silu + fp8 in groups": ("swiglu_quantize_groups", ROW + ROW + SILU + IN_GROUPS, 32, 5),
    "Gated silu backward": ("swiglu_gradient", SILU_BACKWARD, 8, 10),
    "Gate, then RMSNorm": ("gate_then_norm", ROW + ROW + SILU + NORM + STORE, 32, 6),
    "RMSNorm, then gate": ("norm_then_gate", ROW + ROW + SILU + NORM + STORE, 32, 6),
    "Scaled add + LayerNorm": ("scaled_layer_norm", SCALED_ADD + ROW + NORM + STORE, 32, 8),
    "Softmax": ("softmax", SOFTMAX, 32, 4),
    "Cross-entropy": ("cross_entropy", LOSS, VOCABULARY, 2),
    "Cross-entropy backward": ("cross_entropy_gradient", LOSS_BACKWARD, VOCABULARY, 4),
}
INSTRUCTIONS_PER_BYTE = 9.9  # that an H100 has time for at 3.0 TB/s
# As the manual says.
OVER_BUDGET = {"Cross-entropy", "RMSNorm + MXFP4", "RMSNorm + NVFP4"}
WITHOUT_MARGIN = {"Gated silu + MXFP4", "Gated silu + NVFP4"}


@pytest.mark.slow
@pytest.mark.parametrize("call", CALLS)
def test_the_usual_path_leaves_a_fifth_of_its_budget(call):
    kernel, work, elements, bytes_each = CALLS[call]
    count = len(usual_path(sm_90()[f"{kernel}_bf16"], work)) / elements
    budget = INSTRUCTIONS_PER_BYTE * bytes_each
    print(f"{call}: {count:.1f} of {budget:.0f}")
    assert call in OVER_BUDGET or count <= (1 if call in WITHOUT_MARGIN else 0.8) * budget
    # Another nvcc counts a little differently.
    page = (ROOT / "docs" / "cuda.md").read_text()
    row = re.search(rf"^\| {re.escape(call)} \| (\d+) \| (\d+) \|", page, re.M)
    assert int(row[1]) == pytest.approx(count, rel=0.1)
    assert int(row[2]) == pytest.approx(budget, abs=0.7)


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

"""The instructions that a call takes for each element, against what a card has time for."""

import re
from collections import Counter

import pytest
from cuda_build import needs_kernels, sm_90
from machine_code import usual_path

from project import ROOT

pytestmark = needs_kernels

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

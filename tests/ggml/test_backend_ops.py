"""ggml's own test-backend-ops. It succeeds when it skips a case, so the cases are counted."""

import csv
from collections import Counter

import pytest
from host import run_program, tally_in

# Every case that the pinned llama.cpp has.
CASES = {"ROPE": 534, "ROPE_BACK": 442, "RMS_NORM": 121, "NORM": 61, "L2_NORM": 31}

# It would map hundreds of megabytes afresh for each large case.
KEEP_HEAP = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**32)}


def run_cases(op):
    """Its cases, by whether they passed, and the nodes that Mortar ran for them."""
    result = run_program(
        "test-backend-ops", "-b", "Mortar", "-o", op, "--output", "csv", **KEEP_HEAP
    )
    cases = list(csv.DictReader(result.stdout.splitlines()))
    failed = [case for case in cases if case["supported"] == "1" and case["error_message"]]
    assert (result.returncode, failed) == (0, [])
    passed = [case for case in cases if case["supported"] == "1"]
    skipped = [case for case in cases if case["supported"] != "1"]
    print(f"{op}: {len(passed)} of {len(cases)} cases ran on Mortar")
    return passed, skipped, tally_in(result.stderr)


@pytest.mark.parametrize("op", CASES)
def test_every_case_passes_on_mortar(op):
    passed, skipped, tally = run_cases(op)
    assert skipped == []
    assert Counter(case["backend_name"] for case in passed) == {"Mortar": CASES[op]}
    assert tally == {op: CASES[op]}


def test_the_chains_of_norm_mul_and_rope():
    passed, skipped, tally = run_cases("RMS_NORM_MUL_ROPE")
    assert len(passed) == 81
    assert tally["RMS_NORM+MUL"] == sum(",mul=1" in case["op_params"] for case in passed)
    for case in skipped:  # each has an operator that is not Mortar's
        assert "multi_add=1" in case["op_params"] or "set_rows=1" in case["op_params"]

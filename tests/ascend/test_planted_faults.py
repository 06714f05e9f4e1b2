"""Each check catches the faults that it is there for. native/planted.h has the faulty kernel."""

import ctypes as c
import json
import multiprocessing
import signal
import subprocess

import numpy as np
import pytest
from ascend import SIMULATOR, TEMPLATES, WORK, Report, faults_in, lower, simulate
from c_abi import reference
from calls import KERNELS, call_of
from operands import assert_n2, largest

FAULTS = [
    "none",
    "read_past_the_row",
    "tile_past_the_buffer",
    "int8_in_one_step",
    "estimated_root",
    "no_synchronisation",
    "scratch_on_live_data",
    "unaligned_tile",
]


def simulated(fault):
    """Whether the numbers are right, and the checker's objection."""
    x = np.random.default_rng(0).normal(size=(2, 64)).astype(np.float32)[0]
    y, want, codes, report = np.zeros_like(x), np.zeros_like(x), np.zeros(64, np.int8), Report()
    addresses = (c.c_uint64(array.ctypes.data) for array in (x, y, codes))
    SIMULATOR.simulate_planted(FAULTS.index(fault), *addresses, c.byref(report))
    reference("norm", x=x, out=want)
    try:
        assert_n2(y, want, largest(want))
    except AssertionError:
        return False, report.fault.decode()
    return np.array_equal(codes, np.rint(want)), report.fault.decode()


def traced(fault):
    return faults_in(TEMPLATES.trace_planted(FAULTS.index(fault)).decode())


def test_without_a_fault_every_check_passes():
    assert (simulated("none"), traced("none")) == ((True, ""), set())


def test_the_simulator_catches_a_read_past_the_row():
    assert simulated("read_past_the_row") == (False, "")


def test_the_simulator_catches_a_tile_past_the_buffer(capfd):
    def crash():
        signal.signal(signal.SIGABRT, signal.SIG_DFL)  # in place of pytest's traceback
        simulated("tile_past_the_buffer")

    child = multiprocessing.get_context("fork").Process(target=crash)
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGABRT
    assert "<= sizes_[region]" in capfd.readouterr().err


def test_the_templates_catch_a_bf16_multiply():
    source = """
        #include "backed_isa.h"
        #include "ascend/device/buffer.h"
        void square(mortar::ascend::Vector<bfloat16_t> x) {
          auto tile = x.tile();
          pto::TMUL(tile, tile, tile);
        }"""
    commands = json.loads((WORK / "compile_commands.json").read_text())
    (build,) = (command for command in commands if command["file"] == "templates.cc")
    command = [
        (WORK / "g++-14").resolve(),
        *build["arguments"][1:-1],
        "-fsyntax-only",
        "-xc++",
        "-",
    ]
    done = subprocess.run(
        command, cwd=build["directory"], input=source, capture_output=True, text=True
    )
    assert "static assertion failed: Fix: TMUL has invalid data type" in done.stderr


@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        ("int8_in_one_step", "a conversion emits nothing"),
        ("estimated_root", "a result is only an estimate"),
    ],
)
def test_only_the_trace_catches(fault, finding):
    assert (simulated(fault), traced(fault)) == ((True, ""), {finding})


@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        ("no_synchronisation", "TMUL: a hazard: an earlier write may not be done"),
        ("scratch_on_live_data", "TSTORE: it stores scratch, or what was never written"),
        ("unaligned_tile", "TGATHER: a tile is not aligned to 32 bytes"),
    ],
)
def test_only_the_checker_catches(fault, finding):
    assert (simulated(fault), traced(fault)) == ((True, finding), set())


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(
    "link", ["load-vector", "vector-store", "store-load", "scalar-vector", "vector-vector"]
)
def test_the_checker_misses_no_kind_of_wait_in_a_real_kernel(kernel, link):
    report = simulate(lower(kernel, **call_of(kernel)), broken=link.split("-"))
    assert b"a hazard" in report.fault


@pytest.mark.parametrize("kernel", ["norm", "quantize"])
def test_nor_the_wait_before_scalar_code_reads_a_result(kernel):
    report = simulate(lower(kernel, **call_of(kernel)), broken=("vector", "scalar"))
    assert report.fault.startswith(b"GetValue: a hazard")

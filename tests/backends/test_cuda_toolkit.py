"""What cmake/cuda.cmake makes of a toolkit, and of the cards in the building machine."""

import re
import subprocess

import pytest

from project import ROOT, program

PROJECT = f"""
cmake_minimum_required(VERSION 3.22)
project(trial LANGUAGES NONE)
set(CMAKE_MODULE_PATH ${{PROJECT_SOURCE_DIR}})
include({ROOT}/cmake/cuda.cmake)
message(STATUS "Cards: [${{MORTAR_CUDA_ARCHITECTURES}}]")
"""
FINDER = """
set(CUDAToolkit_FOUND ON)
set(CUDAToolkit_BIN_DIR ${PROJECT_SOURCE_DIR})
find_program(CUDAToolkit_NVCC_EXECUTABLE nvcc PATHS ${PROJECT_SOURCE_DIR} NO_DEFAULT_PATH)
"""
UP_TO_90 = 'case "$*" in *sm_1[0-9][0-9]*) echo "Unsupported gpu architecture" >&2; exit 1; esac'
BROKEN = "echo unsupported GNU version >&2; exit 1"
ON, OFF = "CUDA back end: ON", "CUDA back end: OFF"


@pytest.fixture
def configure(tmp_path):
    """With shell commands as the toolkit's programs. Gives CMake's status, and its words."""
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    (tmp_path / "FindCUDAToolkit.cmake").write_text(FINDER)

    def run(*options, nvcc=UP_TO_90, query="exit 1", cards="80;90", compiler="c++"):
        for name, body in (("nvcc", nvcc), ("__nvcc_device_query", query)):
            if body is not None:
                (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
                (tmp_path / name).chmod(0o755)
        settings = f"-DMORTAR_CUDA_ARCHITECTURES={cards}", f"-DCMAKE_CXX_COMPILER={compiler}"
        command = [program("cmake"), "-GNinja", "-S.", "-Bbuild", *settings, *options]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return result.returncode, " ".join((result.stdout + result.stderr).split())

    return run


@pytest.mark.parametrize(
    ("toolkit", "reason"),
    [
        ({"nvcc": BROKEN}, "unsupported GNU version"),
        ({"nvcc": None}, "has no nvcc"),
        ({"cards": "90;120"}, "Unsupported gpu architecture"),
    ],
)
def test_a_toolkit_that_cannot_compile_stops_only_a_build_that_insists(configure, toolkit, reason):
    status, said = configure(**toolkit)
    assert (status, OFF in said) == (0, True)
    assert re.search(f"leaves its CUDA back end out, since .*{reason}", said)
    status, said = configure("-DMORTAR_CUDA=ON", **toolkit)
    assert status != 0
    assert re.search(f"MORTAR_CUDA is ON, but .*{reason}", said)


def test_only_a_trial_that_passed_is_remembered(configure):
    assert OFF in configure(nvcc=BROKEN)[1]
    assert ON in configure()[1]
    assert ON in configure(nvcc=BROKEN)[1]
    assert OFF in configure(nvcc=BROKEN, compiler="another")[1]


@pytest.mark.parametrize(
    ("query", "cards"),
    [
        ("printf 89", "80;90;89"),
        ("printf 90", "80;90"),
        ("printf 86,89,86", "80;90;86;89"),
        ("printf 120,89", "80;90;89"),
        ("echo error 35; exit 1", "80;90"),
    ],
)
def test_a_card_in_the_machine_gets_code_if_the_toolkit_knows_it(configure, query, cards):
    _, said = configure(query=query)
    assert ON in said
    assert f"Cards: [{cards}]" in said
    assert ("sm_120 card gets no machine code" in said) == ("120" in query)


def test_a_build_for_the_emulator_alone_needs_no_compiler_and_gains_no_card(configure):
    _, said = configure(cards="", nvcc=BROKEN)
    assert ON in said
    assert "Cards: []" in configure(cards="", query="printf 89")[1]


@pytest.mark.slow
def test_the_real_compiler_passes_the_trial_unless_it_rejects_the_hosts(configure):
    nvcc = f'exec {program("nvcc")} "$@"'
    assert OFF in configure(nvcc=nvcc, cards="90", compiler=program("false"))[1]
    assert ON in configure(nvcc=nvcc, cards="90", compiler=program("c++"))[1]

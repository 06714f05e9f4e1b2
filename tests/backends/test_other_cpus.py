"""Arm, and older x86 CPUs, emulated by qemu."""

import platform

import pytest

from project import program, run

pytestmark = pytest.mark.slow

ARM = {
    "neon": ("neon", "cortex-a72"),
    **{
        f"sve{8 * size}": ("sve", f"max,sve-default-vector-length={size}")
        for size in (16, 32, 64, 256)
    },
}


def on_arm(cpu, path, *words, **environment):
    return run(
        program("qemu-aarch64"), "-cpu", cpu, program(f"build/arm/{path}"), *words, **environment
    )


@pytest.fixture(scope="module")
def native_digest():
    return run(program("build/dev/tests/mortar_digest"))


@pytest.mark.release
@pytest.mark.parametrize("name", ARM)
def test_arm_picks_its_kernels_and_gives_the_bits_of_this_cpu(name, native_digest):
    isa, cpu = ARM[name]
    assert f"instruction set  {isa} " in on_arm(cpu, "bin/mortar", "info")
    assert on_arm(cpu, "tests/mortar_digest") == native_digest


# The suite takes minutes under qemu, so the other vector lengths have the comparison above alone.
@pytest.mark.release
@pytest.mark.parametrize("name", ["neon", "sve256"])
def test_arm_conforms(name):
    isa, cpu = ARM[name]
    assert on_arm(cpu, "bin/mortar", "check", "--isa", isa).endswith(
        " passed, 0 failed, 0 skipped\n"
    )


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the native build is not for x86")
@pytest.mark.parametrize(("cpu", "isa"), [("qemu64", "portable"), ("Haswell", "avx2")])
def test_an_older_x86_runs_the_same_build_and_gives_the_same_bits(cpu, isa, native_digest):
    qemu = (program("qemu-x86_64"), "-cpu", cpu)
    assert f"instruction set  {isa} " in run(*qemu, program("build/dev/bin/mortar"), "info")
    assert run(*qemu, program("build/dev/tests/mortar_digest")) == native_digest

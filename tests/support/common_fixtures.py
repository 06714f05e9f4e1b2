"""A pytest plug-in. As a conftest.py it would put tests/, with its torch/, on the import path."""

import zlib

import numpy as np
import pytest

import mortar
from gpus import needs_emulator, needs_gpu, needs_vulkan

BACK_ENDS = [
    *(pytest.param(("cpu", isa), id=isa) for isa in mortar.isas()),
    pytest.param(("reference", None), id="reference"),
    pytest.param(("cuda", None), id="cuda", marks=needs_gpu),
    pytest.param(("cuda", None), id="emulated", marks=needs_emulator),
    pytest.param(("vulkan", None), id="vulkan", marks=[needs_vulkan, pytest.mark.slow]),
]


def pytest_addoption(parser):
    parser.addoption("--release", action="store_true", help="run the tests marked release too")


def pytest_runtest_setup(item):
    if item.get_closest_marker("release") and not item.config.getoption("--release"):
        pytest.skip("`make check-release` runs it")


@pytest.fixture(params=BACK_ENDS)
def back_end(request):
    """Runs a test on each instruction set, on the reference, and on the GPU back ends."""
    name, isa = request.param
    with mortar.device(name, isa=isa):
        yield name


@pytest.fixture
def rng(request):
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture
def torch_seed(rng):
    pytest.importorskip("torch").manual_seed(rng.integers(2**31))

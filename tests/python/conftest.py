import zlib

import numpy as np
import pytest

import mortar

BACK_ENDS = [("cpu", isa) for isa in mortar.isas()] + [("reference", None)]


@pytest.fixture(params=BACK_ENDS, ids=lambda choice: choice[1] or choice[0])
def back_end(request):
    """Runs a test on each instruction set, and on the reference."""
    name, isa = request.param
    with mortar.device(name, isa=isa):
        yield name


@pytest.fixture
def rng(request):
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture
def torch_seed(rng):
    pytest.importorskip("torch").manual_seed(rng.integers(2**31))

import zlib

import numpy as np
import pytest

pytest.register_assert_rewrite("ascend", "operands")


@pytest.fixture
def rng(request):
    return np.random.default_rng(zlib.crc32(request.node.nodeid.encode()))

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

pytest.register_assert_rewrite("host")

import mortar.executorch  # noqa: E402
import runtime  # noqa: E402

mortar.executorch.load()


@pytest.fixture(scope="session")
def stock():
    """As `runtime.execute`, in a process without Mortar."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        yield lambda program, calls: process.submit(runtime.execute, program, calls).result()

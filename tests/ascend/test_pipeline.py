"""How the work is spread over the cores, and over one core's pipes."""

import numpy as np
import pytest
from ascend import lower, simulate
from calls import KERNELS, call_of, output_of

pytestmark = pytest.mark.parametrize("kernel", KERNELS)


@pytest.mark.parametrize("cores", [1, 4, 48])
def test_each_row_has_one_core_and_the_shares_are_even(kernel, cores):
    call = call_of(kernel)
    task, out, written = lower(kernel, **call), output_of(call), []
    for core in range(cores):
        out[...] = 0
        assert simulate(task, cores, only=core).fault == b""
        written.append(out.any(-1))
    assert (np.sum(written, 0) == 1).all()
    assert np.ptp(np.sum(written, (1, 2, 3))) <= 3  # a band


def test_every_load_after_the_first_item_overlaps_arithmetic(kernel):
    short, long = (simulate(lower(kernel, **call_of(kernel, tokens=n))) for n in (2, 9))
    assert long.loads > short.loads
    assert long.loads - long.overlapped_loads == short.loads - short.overlapped_loads


def test_no_rows(kernel):
    report = simulate(lower(kernel, **call_of(kernel, tokens=0)), cores=2)
    assert (report.fault, report.loads) == (b"", 0)

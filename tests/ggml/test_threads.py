"""The plug-in works on ggml's threads, and on as many as it is told."""

import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
from host import Graph

import oracle
from measures import assert_accurate, normal


def threads_started(count):
    """Those that a large norm starts on Mortar, and those that the CPU back end then adds."""
    x = normal(np.random.default_rng(0), (1, 1, 512, 1024))
    want = oracle.rms_norm(x, eps=1e-5).y
    started = []
    for devices in ("Mortar", "CPU"), ("CPU",):
        alive = set(os.listdir("/proc/self/task"))
        graph = Graph(devices, count)
        (got,) = graph.run(graph.node("rms_norm", graph.input(x), 1e-5))
        started.append(len(set(os.listdir("/proc/self/task")) - alive))
        assert_accurate(got, want)
    return started


@pytest.mark.parametrize("count", [1, 3])
def test_one_team_serves_both_back_ends(count):
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        assert fresh.submit(threads_started, count).result() == [count - 1, 0]

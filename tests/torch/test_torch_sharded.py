"""DTensors on real processes, over gloo."""

import json
import math

import pytest
import sharded_cases

from project import ROOT, torchrun

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("mesh", [(2,), (4,), (2, 2)], ids=str)
def test_every_case_on_every_rank(mesh, tmp_path):
    torchrun(math.prod(mesh), sharded_cases.__file__, tmp_path, *mesh)
    for rank in range(math.prod(mesh)):
        results = json.loads((tmp_path / f"{rank}.json").read_text())
        assert list(results) == list(sharded_cases.CASES)
        failures = [result for result in results.values() if result != "passed"]
        assert not failures, "\n".join(failures)


def test_the_example():
    assert torchrun(2, ROOT / "examples" / "sharded.py").endswith(
        "Every result agrees with one process.\n"
    )

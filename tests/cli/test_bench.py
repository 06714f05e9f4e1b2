"""The CPU benchmark, as far as its times don't matter."""

import pytest

pytestmark = pytest.mark.slow
torch = pytest.importorskip("torch")
work = pytest.importorskip("cpu.work")
on_mortar = pytest.importorskip("cpu.on_mortar")
on_onnxruntime = pytest.importorskip("cpu.on_onnxruntime")
report = pytest.importorskip("cpu.report")


@pytest.mark.parametrize("width", [256, work.ODD_WIDTH])
@pytest.mark.parametrize("dtype", work.DTYPES)
@pytest.mark.parametrize("operation", work.FORMULAS)
def test_only_a_right_result_is_timed(operation, dtype, width, torch_seed):
    cell = work.Work(operation, dtype, 11, width)
    cell.check("Mortar", on_mortar.contestant(cell))
    cell.check("ONNX Runtime", on_onnxruntime.contestant(cell, 1))
    with pytest.raises(AssertionError, match="idle is off by 1 "):
        cell.check("idle", cell.writer(lambda: None))


def test_publishing_rewrites_the_tables_alone(tmp_path):
    from harness.timing import Ratio

    def cell(tokens, gain):
        ratio = Ratio(gain * 0.9, gain, gain * 1.1)
        return report.Cell("rope", "f32", tokens, 4096, 1, {"mortar": 2.0}, "ggml", ratio, ratio)

    page = tmp_path / "docs" / "performance.md"
    page.parent.mkdir()
    names = ("summary", "cells", "copy", "token")
    page.write_text("".join(f"kept\n<!-- {name} -->\nstale\n<!-- end -->\n" for name in names))
    report.Output(tmp_path, publish=True).grid([cell(1, 8), cell(8192, 0.5)], "1.0", avx2=False)
    text = page.read_text()
    assert (text.count("kept"), text.count("stale")) == (4, 0)
    assert "**2.00**. 1 are under 1, 1 of them" in text
    assert "| `rope` f32 | 8.0g | **0.5g** |" in text
    assert "| `rope` | 2.0 (16.0) |" in text
    assert "<svg" in (page.parent / "speed.svg").read_text()

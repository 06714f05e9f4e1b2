"""The CPU benchmark, as far as its times don't matter."""

import json

import pytest

from harness.timing import Ratio

pytestmark = pytest.mark.slow
torch = pytest.importorskip("torch")
work = pytest.importorskip("cpu.work")
on_mortar = pytest.importorskip("cpu.on_mortar")
on_onnxruntime = pytest.importorskip("cpu.on_onnxruntime")
awkward = pytest.importorskip("cpu.awkward")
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


def test_only_a_right_result_is_timed_on_an_awkward_layout(torch_seed, monkeypatch):
    cases = dict(awkward.layouts("layer_norm", "bf16"))
    assert not cases["transposed out"].outputs[0].is_contiguous()
    awkward.checked_calls(cases["weight per channel"])
    monkeypatch.setattr(on_mortar, "contestant", lambda cell: cell.writer(lambda: None))
    with pytest.raises(AssertionError, match="not close"):
        awkward.checked_calls(cases["transposed out"])


def test_one_round_gives_a_ratio():
    assert Ratio.of([3.0], [2.0]) == (1.5, 1.5, 1.5)


def test_publishing_rewrites_the_tables_alone(tmp_path):
    def cell(tokens, gain):
        ratio = Ratio(gain * 0.9, gain, gain * 1.1)
        return report.Cell("rope", "f32", tokens, 4096, 1, {"mortar": 2.0}, "ggml", ratio, ratio)

    page = tmp_path / "docs" / "performance.md"
    page.parent.mkdir()
    names = ("summary", "operations", "losers", "formats-summary")
    page.write_text("".join(f"kept\n<!-- {name} -->\nstale\n<!-- end -->\n" for name in names))
    report.Output(tmp_path, publish=True, avx2=False).grid(
        "grid", [cell(1, 8), cell(8192, 0.5)], "1.0"
    )
    text = page.read_text()
    assert (text.count("kept"), text.count("stale")) == (4, 1)
    assert "**2.00**, and 0.50 without" in text
    assert "| `rope` | 2.00 | 0.50 | 2.0 µs |" in text
    assert "| `rope`, f32, 8192 \N{MULTIPLICATION SIGN} 4096 | 1 | ggml | 0.50 |" in text
    assert len(json.loads((tmp_path / "build" / "bench" / "grid.json").read_text())) == 2
    assert "<svg" in (page.parent / "speed.svg").read_text()

"""A real model in llama.cpp, with and without the plug-in."""

import pytest
from host import PLUGIN, ROOT, WORK, run_program, tally_in

BATCH, STEPS, THREADS = 240, 16, 2
LAYERS = 30


def perplexity(plugin):
    text = " ".join((ROOT / "LICENSE").read_text().split())
    arguments = [WORK / "model-f16.gguf", text, BATCH, STEPS, THREADS]
    result = run_program("perplexity", *arguments, plugin=plugin)
    assert result.returncode == 0, result.stderr[-4000:]
    return float(result.stdout), result.stderr


def test_it_is_the_stock_one_with_every_norm_and_rope_on_mortar():
    (stock, stock_log), (got, log) = perplexity(None), perplexity(PLUGIN)
    print(f"perplexity: {stock:.6f} stock, {got:.6f} with Mortar")
    assert 1 < stock < 20  # the model reads English
    assert got == pytest.approx(stock, rel=0.005)

    runs = 1 + STEPS
    assert tally_in(log) == {"RMS_NORM+MUL": runs * (2 * LAYERS + 1), "ROPE": runs * 2 * LAYERS}
    assert tally_in(stock_log) == {}
    assert log.count("made a rope") == 1

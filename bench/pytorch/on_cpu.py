"""Times mortar.torch beside PyTorch's own ways to do the same work.

Contestants take turns, so that noise falls on all. A figure is the median over the rounds of the
peer's time over Mortar's, with the quartiles in brackets.
"""

import argparse
import copy
import os
import statistics
from functools import partial

# Inductor's own probe for vector instructions can fail, and leave it with scalar code.
os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "1")

import mortar.torch as mt
import torch
from torch import Tensor
from torch.nn import functional

from harness.timing import Call, Ratio, keep_freed_memory, race
from mortar import Quant
from pytorch.operations import assert_agree, differentiable, step

WIDTH, TOKENS = 4096, 4096


def compare(name: str, own: Call, peer: Call, rounds: int) -> None:
    times = race({"own": own, "peer": peer}, rounds)
    ours, theirs = (statistics.median(each) * 1e6 for each in times.values())
    speed_up = Ratio.of(times["peer"], times["own"])
    print(f"{name:28} {ours:11.1f} {theirs:11.1f} {speed_up}", flush=True)


def one_row() -> None:
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        x, weight = torch.randn(1, WIDTH).to(dtype), torch.randn(WIDTH).to(dtype)
        own = partial(mt.rms_norm, x, weight, 1e-6)
        peer = partial(functional.rms_norm, x, (WIDTH,), weight, 1e-6)
        torch.testing.assert_close(own(), peer())
        compare(f"one row, {dtype}", own, peer, 41)


def options() -> None:
    """The peer is Mortar's own plain call."""
    x, residual = torch.randn(1, WIDTH).bfloat16(), torch.randn(1, WIDTH).bfloat16()
    weight = torch.randn(WIDTH).bfloat16()
    int8, out = Quant("int8"), torch.empty_like(x)
    calls = {
        "out": partial(mt.rms_norm, x, weight, out=out),
        "quant": partial(mt.rms_norm, x, weight, quant=int8),
        "quant, out": partial(mt.rms_norm, x, weight, quant=int8, out=mt.quantize(x, int8)),
        "add, quant": partial(mt.add_rms_norm, x, residual, weight, quant=int8),
        "quantize": partial(mt.quantize, x, int8),
    }
    for name, call in calls.items():
        compare(f"one row, {name}", call, partial(mt.rms_norm, x, weight), 41)


def small_steps() -> None:
    for tokens in (1, 128):
        for name, call, formula, tensors in differentiable(tokens, 768, "cpu"):
            if name == "rms_norm":
                formula = lambda x, w: functional.rms_norm(x, w.shape, w, 1e-6)  # noqa: E731
            dys: list[Tensor] = []
            own, peer = (partial(step, each, tensors, dys) for each in (call, formula))
            assert_agree(own(), peer())
            compare(f"{name}, {tokens} x 768", own, peer, 21)


def training() -> None:
    for name, call, formula, tensors in differentiable(TOKENS, WIDTH, "cpu"):
        dys: list[Tensor] = []
        own = partial(step, call, tensors, dys)
        peer = partial(step, torch.compile(formula, dynamic=False, fullgraph=True), tensors, dys)
        assert_agree(own(), peer())
        compare(f"{name}, and backward", own, peer, 21)


def decoding() -> None:
    import transformers

    stock = transformers.AutoModelForCausalLM.from_pretrained(
        "HuggingFaceTB/SmolLM2-135M", dtype=torch.float32
    )
    # They share their weights, so that neither gains by where those lie in memory.
    patched = copy.deepcopy(stock, {id(each): each for each in stock.parameters()})
    mt.patch(patched)
    options = {"min_new_tokens": 8, "max_new_tokens": 8, "do_sample": False, "pad_token_id": 0}
    own, peer = (
        partial(model.generate, torch.tensor([[100]]), **options) for model in (patched, stock)
    )
    for dtype in (torch.float32, torch.bfloat16):
        for model in (stock, patched):
            model.to(dtype)
        assert dtype != torch.float32 or torch.equal(own(), peer())
        compare(f"SmolLM2-135M, {dtype}", own, peer, 61)


def main() -> None:
    parts = {
        "row": one_row,
        "options": options,
        "eager": small_steps,
        "training": training,
        "decoding": decoding,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    keep_freed_memory()
    torch.manual_seed(0)
    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads")
    print(f"{'':28} {'Mortar (us)':>11} {'peer (us)':>11} speed-up")
    for name, part in parts.items():
        if only in (None, name):
            part()


if __name__ == "__main__":
    main()

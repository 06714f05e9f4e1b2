"""Times mortar.torch beside PyTorch's own ways to do the same work.

Contestants take turns, so that noise falls on all. A figure is the median over the rounds of the
peer's time over Mortar's, with the quartiles in brackets.
"""

import argparse
import copy
import ctypes
import os
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

# Inductor's own probe for vector instructions can fail, and leave it with scalar code.
os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "1")

import mortar.torch as mt
import torch
from torch import Tensor
from torch.nn import functional

WIDTH, TOKENS, HEAD = 4096, 4096, 128


def keep_freed_memory() -> None:
    """Otherwise both sides would mostly be timing the page faults of their new outputs."""
    trim_threshold, mmap_max = -1, -4
    libc = ctypes.CDLL(None)
    libc.mallopt(mmap_max, 0)
    libc.mallopt(trim_threshold, 2**31 - 1)


def race(
    name: str, own: Callable[[], Any], peer: Callable[[], Any], calls: int, rounds: int
) -> None:
    def seconds(contestant: Callable[[], Any]) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            contestant()
        return (time.perf_counter() - start) / calls

    times = [(seconds(own), seconds(peer)) for _ in range(rounds + 1)][1:]
    low, middle, high = statistics.quantiles([theirs / ours for ours, theirs in times], n=4)
    ours, theirs = (statistics.median(each) * 1e6 for each in zip(*times, strict=True))
    print(
        f"{name:28} {ours:11.1f} {theirs:11.1f} {middle:7.2f}x ({low:.2f} to {high:.2f})",
        flush=True,
    )


def one_row() -> None:
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        x, weight = torch.randn(1, WIDTH).to(dtype), torch.randn(WIDTH).to(dtype)
        own = partial(mt.rms_norm, x, weight, 1e-6)
        peer = partial(functional.rms_norm, x, (WIDTH,), weight, 1e-6)
        torch.testing.assert_close(own(), peer())
        race(f"one row, {dtype}", own, peer, 2000, 41)


def rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat((-second, first), -1) * sin


def normed(x: Tensor, weight: Tensor) -> Tensor:
    return functional.rms_norm(x, x.shape[-1:], weight, 1e-6)


def operations() -> Iterator[tuple[str, Any, Any, tuple[Tensor, ...]]]:
    """A name, Mortar's call, the formula, and the tensors that get gradients."""

    def leaf(*shape: int) -> Tensor:
        return torch.randn(shape).bfloat16().requires_grad_()

    x, residual, weight, bias = leaf(TOKENS, WIDTH), leaf(TOKENS, WIDTH), leaf(WIDTH), leaf(WIDTH)
    yield "rms_norm", mt.rms_norm, normed, (x, weight)
    yield (
        "layer_norm",
        mt.layer_norm,
        lambda x, w, b: functional.layer_norm(x, (WIDTH,), w, b),
        (x, weight, bias),
    )
    yield (
        "l2_norm",
        partial(mt.l2_norm, eps=1e-12, eps_mode="floor"),
        lambda x: functional.normalize(x, dim=-1),
        (x,),
    )
    yield (
        "add_rms_norm",
        mt.add_rms_norm,
        lambda x, r, w: (normed(total := x + r, w), total),
        (x, residual, weight),
    )

    # The formulas are given their tables, even where Mortar works from the positions.
    q, k = leaf(1, TOKENS, WIDTH // HEAD, HEAD), leaf(1, TOKENS, WIDTH // HEAD // 4, HEAD)
    rope, positions = mt.Rope(HEAD), torch.arange(TOKENS)
    cos, sin = rope.tables(positions[:, None], dtype="bf16")
    yield "apply_rope", lambda q: mt.apply_rope(q, cos, sin), lambda q: rotated(q, cos, sin), (q,)
    yield "rope", lambda q: rope(q, positions), lambda q: rotated(q, cos, sin), (q,)
    yield (
        "qk_norm_rope",
        lambda q, k, a, b: mt.qk_norm_rope(q, k, rope, positions, q_weight=a, k_weight=b),
        lambda q, k, a, b: (rotated(normed(q, a), cos, sin), rotated(normed(k, b), cos, sin)),
        (q, k, leaf(HEAD), leaf(HEAD)),
    )


def step(function: Any, tensors: tuple[Tensor, ...], dys: list[Tensor]) -> list[Tensor]:
    result = function(*tensors)
    ys = list(result) if isinstance(result, tuple) else [result]
    if not dys:
        dys += map(torch.randn_like, ys)
    return ys + list(torch.autograd.grad(ys, tensors, dys))


def training() -> None:
    for name, call, formula, tensors in operations():
        dys: list[Tensor] = []
        own = partial(step, call, tensors, dys)
        peer = partial(step, torch.compile(formula, dynamic=False, fullgraph=True), tensors, dys)
        for got, want in zip(own(), peer(), strict=True):
            torch.testing.assert_close(got, want, rtol=0, atol=0.03 * want.abs().max().item())
        race(f"{name}, and backward", own, peer, 2, 21)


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
        race(f"SmolLM2-135M, {dtype}", own, peer, 1, 61)


def main() -> None:
    parts = {"row": one_row, "training": training, "decoding": decoding}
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

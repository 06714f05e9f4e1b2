"""The peak memory and the time of a whole model's training step, with and without `save_memory`.

The peak is that of PyTorch's allocator, above the weights and their gradients, which exist before.
"""

import argparse
import copy
import os
import statistics
import time
from collections.abc import Callable
from typing import Any

# Inductor's own probe for vector instructions can fail, and leave it with scalar code.
os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "1")

import mortar.torch as mt
import numpy as np
import torch
import transformers

from harness.memory import peak_bytes
from harness.timing import keep_freed_memory

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}


def smollm2() -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M")


def qwen3() -> Any:
    """Qwen3-0.6B's shape, with random weights."""
    sizes = {"hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 28}
    heads = {"num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 128}
    config = transformers.Qwen3Config(**sizes, **heads, tie_word_embeddings=True)
    return transformers.Qwen3ForCausalLM(config)


def patched(model: Any) -> None:
    assert not mt.patch(model, save_memory=True).skipped


def compiled(model: Any) -> None:
    """Each layer and the loss, as large trainers do, since the layers then share one graph."""
    for layer in model.model.layers:
        layer.compile(fullgraph=True)
    model.loss_function = torch.compile(model.loss_function)


def checkpointed(model: Any) -> None:
    model.gradient_checkpointing_enable()


MODELS = {"SmolLM2-135M": smollm2, "Qwen3-0.6B": qwen3}
SET_UPS: dict[str, list[Callable[[Any], None]]] = {
    "stock": [],
    "save_memory": [patched],
    "torch.compile": [compiled],
    "checkpointing": [checkpointed],
    "checkpointing and save_memory": [checkpointed, patched],
}


def multiply_in_f32() -> Any:
    """Replaces PyTorch's matrix products for as long as the result lives.

    Without bf16 instructions, its own bf16 products are up to 70 times as slow as f32 ones. The
    wide copies are NumPy's, so the allocator's peak stays as it is.
    """

    def wide(matrix: torch.Tensor) -> torch.Tensor:
        if matrix.stride(0) < matrix.stride(1):
            return wide(matrix.T).T
        return torch.from_numpy(np.empty(matrix.shape, np.float32)).copy_(matrix)

    def add_product(sums: torch.Tensor, a: torch.Tensor, b: torch.Tensor, beta: int = 1) -> Any:
        return sums.copy_(torch.addmm(total := wide(sums), wide(a), wide(b), beta=beta, out=total))

    def product(a: torch.Tensor, b: torch.Tensor, out: Any = None) -> Any:
        return add_product(a.new_empty(len(a), b.shape[1]) if out is None else out, a, b, 0)

    library = torch.library.Library("aten", "IMPL")
    for name, kernel in {"mm": product, "mm.out": product, "addmm_": add_product}.items():
        library.impl(name, kernel, "CPU")
    return library


def step(model: Any, ids: torch.Tensor) -> float:
    loss = model(ids, labels=ids, use_cache=False).loss
    loss.backward()
    return float(loss.detach())


def measured(model: Any, ids: torch.Tensor) -> tuple[float, float, float]:
    """The loss, the peak in MiB, and the seconds."""
    loss = seconds = 0.0

    def timed_step() -> None:
        nonlocal loss, seconds
        start = time.perf_counter()
        loss = step(model, ids)
        seconds = time.perf_counter() - start

    peak = peak_bytes(timed_step)
    return loss, peak / 2**20, seconds


def twin_of(model: Any) -> Any:
    """It shares the weights, so that no set-up gains by where those lie in memory."""
    return copy.deepcopy(model, {id(each): each for each in model.parameters()})


def compare(stock: Any, ids: torch.Tensor, set_ups: list[str], rounds: int) -> None:
    models = {}
    for each in stock.parameters():
        each.grad = torch.zeros_like(each)
    for name in set_ups:
        models[name] = twin_of(stock)
        for change in SET_UPS[name]:
            change(models[name])
    if "torch.compile" in models:
        # Two layers compile all that the others need.
        short = twin_of(stock)
        del short.model.layers[2:]
        compiled(short)
        step(short, ids)
    runs = [{name: measured(model, ids) for name, model in models.items()} for _ in range(rounds)]
    for name in models:
        (loss, peak, _), (want, whole, _) = runs[0][name], runs[0]["stock"]
        assert abs(loss - want) < 0.01 * want
        seconds = statistics.median(run[name][2] for run in runs)
        share = statistics.median(run[name][2] / run["stock"][2] for run in runs)
        print(f"  {name:30} {peak:6.0f} MiB {peak / whole:5.2f} {seconds:7.1f} s {share:5.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", nargs="+", choices=MODELS, default=[*MODELS])
    parser.add_argument("--dtype", nargs="+", choices=DTYPES, default=[*DTYPES])
    parser.add_argument("--set-up", nargs="+", choices=SET_UPS, default=[*SET_UPS])
    parser.add_argument("--tokens", type=int, default=1024)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--products-in-f32", action="store_true", help="for slow bf16 products")
    options = parser.parse_args()
    options.kernels = multiply_in_f32() if options.products_in_f32 else None
    keep_freed_memory()
    torch.ones(6 << 30, dtype=torch.uint8)  # so that the first step does not pay for page faults
    torch.manual_seed(0)
    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads")
    for name in options.model:
        model = MODELS[name]().train()
        ids = torch.randint(model.config.vocab_size, (1, options.tokens))
        for dtype in options.dtype:
            print(f"{name}, {dtype}, {options.tokens} tokens: each also as a share of stock's")
            model.to(DTYPES[dtype])
            compare(model, ids, [*dict.fromkeys(["stock", *options.set_up])], options.rounds)


if __name__ == "__main__":
    main()

"""A language model, with and without Mortar: from Python, and from C++ with no PyTorch."""

from collections import Counter

import mortar.executorch
import numpy as np
import pytest
import torch
import transformers
from host import NATIVE, counting, short
from runtime import execute

from on_executorch import programs
from project import run

STEPS = 6


def assert_agrees(stock, original, program, prompt, layers, tolerance, folder):
    """The tolerance is a share of the largest logit."""
    path, logits_file = folder / "model.pte", folder / "logits"
    path.write_bytes(program)
    first, *counts = run(NATIVE / "generate", path, logits_file, STEPS, *prompt).splitlines()
    tokens = [*prompt, *map(int, first.split())]
    per_pass = {"rms_norm": 2 * layers + 1, "apply_rope": 2 * layers, "activate": layers}
    assert {short(name): int(n) for name, n in map(str.split, counts)} == {
        name: STEPS * n for name, n in per_pass.items()
    }

    # Each step of the runner, and then the shortest input and the longest.
    texts = [tokens[: len(prompt) + step] for step in range(STEPS)]
    texts += [tokens[:1], (tokens * programs.MAX_TOKENS)[: programs.MAX_TOKENS]]
    calls = [[torch.tensor([text])] for text in texts]
    want = [logits[0] for (logits,) in stock(original, calls)]
    with counting() as counted:
        got = [logits[0] for (logits,) in execute(program, calls)]
    assert counted == Counter({name: len(calls) * n for name, n in per_pass.items()})

    from_cpp = torch.from_numpy(np.fromfile(logits_file, np.float32)).view(STEPS, -1)
    pairs = [*zip(got, want, strict=True), *zip(from_cpp, (w[-1] for w in want), strict=False)]
    assert [a.shape for a, _ in pairs] == [b.shape for _, b in pairs]
    error = max((a - b).abs().max() / b.abs().max() for a, b in pairs)
    print(f"The logits differ by {error:.1e} of the largest")
    assert error <= tolerance
    for results in (want, got):
        assert [int(logits[-1].argmax()) for logits in results[:STEPS]] == tokens[len(prompt) :]


# In bf16 a logit's own ulp is up to 2^-7 of it. An 8-bit code that rounds the other way is as much.
@pytest.mark.parametrize(
    ("precision", "tolerance"),
    [
        ("f32", 1e-5),
        *(pytest.param(each, 2**-5, marks=pytest.mark.release) for each in ("bf16", "int8")),
    ],
)
def test_a_small_llama(stock, tmp_path, precision, tolerance):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=96,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=1,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.15,  # so that attention is not uniform, and RoPE shows
    )
    llama = transformers.AutoModelForCausalLM.from_config(
        config, dtype=programs.dtype_of(precision), attn_implementation="eager"
    )
    for name, weight in llama.named_parameters():
        if "norm" in name:
            torch.nn.init.uniform_(weight, 0.5, 1.5)
    model = programs.Logits(llama, precision)
    original, program = (
        programs.lowered(programs.exported(model, export))
        for export in (torch.export.export, mortar.executorch.export)
    )
    # An operator's name is in a program only if ExecuTorch's own kernels have to run it.
    for name in (b"aten::linear", b"aten::mm", b"aten::addmm"):
        assert name not in program
    assert b"XnnpackBackend" in program
    assert_agrees(stock, original, program, [5, 17, 40], 1, tolerance, tmp_path)


@pytest.mark.release
def test_smollm2(stock, tmp_path):
    original, program = (programs.smollm2("f32", ours).read_bytes() for ours in (False, True))
    prompt = transformers.AutoTokenizer.from_pretrained(programs.SMOLLM2).encode(
        "The capital of France is"
    )
    assert_agrees(stock, original, program, prompt, programs.LAYERS, 1e-4, tmp_path)


def test_the_runner_links_no_pytorch():
    libraries = [line.split()[0] for line in run("ldd", NATIVE / "generate").splitlines()]
    assert "libmortar_executorch.so" in libraries
    assert [
        name for name in libraries if name.startswith(("libtorch", "libc10", "libpython"))
    ] == []

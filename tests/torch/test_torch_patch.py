"""patch() on the models of transformers and diffusers."""

import copy
import pickle

import mortar.torch as mt
import pytest
import torch
from eager_work import EagerWork
from small_models import FAMILIES, inputs_for, logits_and_gradients, mortar_calls, small_model
from torch import nn

from samples import fetch_smollm2

transformers = pytest.importorskip("transformers")
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("torch_seed")]


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_and_gradients_match(family):
    model, inputs = small_model(family), inputs_for(family)
    want, want_gradients = logits_and_gradients(model, inputs)
    keys = list(model.state_dict())
    report = mt.patch(model)
    _, norms, ropes = FAMILIES[family]
    assert all(name.endswith("score_fn") for name in report.skipped)  # DeepSeek-V4's router's
    assert sum(call.startswith("apply_rope") for call in report.replaced.values()) == ropes
    norm_calls, rope_calls = mortar_calls(model, inputs)
    assert norm_calls == norms
    assert rope_calls >= (ropes // 2 if family == "deepseek_v3" else ropes)  # it takes one of two

    got, gradients = logits_and_gradients(model, inputs)
    assert list(model.state_dict()) == keys
    assert report.fallbacks == {}
    with torch.no_grad():
        torch.testing.assert_close(model(**inputs).logits, got)
    with EagerWork() as work:
        model(**inputs)
    assert work.found == set()
    assert (got - want).abs().max() <= 1e-5 * want.abs().max()
    largest = max(each.abs().max() for each in want_gradients.values())
    torch.testing.assert_close(gradients, want_gradients, rtol=0, atol=2e-5 * largest)


@pytest.mark.parametrize(
    "family",
    [
        "llama",
        "qwen3",
        "gemma3_text",
        "olmo2",
        "glm",
        "cohere",
        "deepseek_v3",
        "gpt_oss",
        "llama4_text",
        "mamba2",
    ],
)
def test_bf16_keeps_each_familys_rounding(family):
    model, ids = small_model(family, torch.bfloat16), torch.randint(10, 99, (64, 4))
    with torch.no_grad():
        want = model(ids).logits
        mt.patch(model)
        # One output that rounds the other way changes the rest of its sequence.
        assert (model(ids).logits == want).all(-1).float().mean() >= 0.9


def test_with_gradient_checkpointing():
    model, inputs = small_model("qwen3").train(), inputs_for("qwen3")
    mt.patch(model)
    want = logits_and_gradients(model, inputs)
    model.gradient_checkpointing_enable()
    torch.testing.assert_close(logits_and_gradients(model, inputs), want)


def test_under_autocast():
    model, inputs = small_model("qwen3"), inputs_for("qwen3")
    with torch.autocast("cpu", torch.bfloat16):
        want, _ = logits_and_gradients(model, inputs)
        assert len(mt.patch(model).replaced) == 15
        got, _ = logits_and_gradients(model, inputs)
    torch.testing.assert_close(got, want, rtol=0, atol=0.02 * float(want.abs().max()))


def test_only_that_instance_changes_and_undo_restores_it():
    model, other, inputs = small_model("llama"), small_model("llama"), inputs_for("llama")
    state = torch.get_rng_state()
    with torch.inference_mode():
        report = mt.patch(model)
    assert torch.equal(torch.get_rng_state(), state)
    assert (mortar_calls(model, inputs), mortar_calls(other, inputs)) == ((5, 4), (0, 0))
    assert set(mt.patch(model).skipped.values()) == {"it runs on Mortar already"}
    report.undo()
    assert mortar_calls(model, inputs) == (0, 0)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_a_copy_runs_on_its_own_weights(duplicate):
    model, inputs = small_model("qwen3"), inputs_for("qwen3")
    mt.patch(model)
    twin, want = duplicate(model), model(**inputs).logits
    for parameter in model.parameters():
        nn.init.zeros_(parameter)
    assert torch.equal(twin(**inputs).logits, want)
    assert mortar_calls(twin, inputs) == (9, 4)


def test_a_patched_model_compiles_whole():
    model, inputs = small_model("qwen3"), inputs_for("qwen3") | {"use_cache": False}
    mt.patch(model)
    want = logits_and_gradients(model, inputs)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(logits_and_gradients(compiled, inputs)[0], want[0])
    mortar_calls(compiled, inputs)  # compiles for inference
    assert mortar_calls(compiled, inputs) == (9, 4)


def flux(diffusers):
    sizes = {"attention_head_dim": 16, "num_attention_heads": 2, "axes_dims_rope": (4, 6, 6)}
    model = diffusers.FluxTransformer2DModel(
        1, 4, None, 1, 1, joint_attention_dim=8, pooled_projection_dim=8, **sizes
    )
    ids = [torch.randint(9, (tokens, 3)).float() for tokens in (6, 5)]
    return model, (
        torch.randn(2, 6, 4),
        torch.randn(2, 5, 8),
        torch.randn(2, 8),
        torch.rand(2),
        *ids,
    )


def wan(diffusers):
    model = diffusers.WanTransformer3DModel((1, 2, 2), 2, 12, 4, 4, 8, 16, 32, 2)
    return model, (torch.randn(2, 4, 2, 4, 6), torch.rand(2), torch.randn(2, 5, 8))


@pytest.mark.parametrize("make", [flux, wan])
def test_diffusers_models(make):
    model, inputs = make(pytest.importorskip("diffusers"))

    def results():
        y = model(*inputs).sample
        return y, torch.autograd.grad(y.sin().sum(), list(model.parameters()))

    want, report = results(), mt.patch(model)
    torch.testing.assert_close(results(), want, atol=1e-4, rtol=1e-4)
    assert sum(call.startswith("apply_rope") for call in report.replaced.values()) >= 2
    with EagerWork() as work:
        model(*inputs)
    assert (work.found, report.fallbacks) == (set(), {})


# ---- A published model

TEXT = """A rotary position embedding turns each pair of a head's columns by an angle that grows
with the token's position. The product of a query and a key then depends only on how far apart they
are. Root mean square normalisation divides each row by its size, and multiplies it by a weight."""


@pytest.fixture
def smollm2():
    name = "HuggingFaceTB/SmolLM2-135M"
    fetch_smollm2()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return model, tokenizer(TEXT, return_tensors="pt").input_ids


def test_smollm2_generates_the_same_tokens(smollm2):
    model, ids = smollm2
    options = {"min_new_tokens": 64, "max_new_tokens": 64, "do_sample": False}
    want = model.generate(ids[:, :12], **options)
    report = mt.patch(model)
    assert (len(report.replaced), report.skipped) == (61 + 3 * 30, {})
    assert torch.equal(model.generate(ids[:, :12], **options), want)


def test_smollm2_follows_the_stock_loss_curve(smollm2):
    stock, ids = smollm2
    patched = copy.deepcopy(stock)
    mt.patch(patched, save_memory=True)
    curves = []
    for model in (stock, patched):
        optimizer, curve = torch.optim.AdamW(model.train().parameters(), lr=5e-5), []
        for _ in range(8):
            loss = model(ids, labels=ids).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            curve.append(loss.item())
        curves.append(curve)
    assert curves[0][-1] < curves[0][0] / 2
    assert curves[1] == pytest.approx(curves[0], rel=1e-3)

"""patch() on transformers' models."""

import copy
import pickle

import mortar.torch as mt
import pytest
import torch
from eager_work import EagerWork
from small_models import (
    FAMILIES,
    inputs_for,
    logits_and_gradients,
    mortar_calls,
    small_model,
)
from torch import nn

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


class OddNorm(nn.Module):
    def __init__(self, formula):
        super().__init__()
        self.weight, self.eps, self.formula = nn.Parameter(torch.ones(32)), 1e-6, formula

    def forward(self, x):
        return self.formula(self, x.float()).to(x.dtype)


def plain(module, x):
    return x * (x.square().mean(-1, keepdim=True) + module.eps).rsqrt() * module.weight


@pytest.mark.parametrize(
    "formula",
    [
        lambda m, x: x / (x.square().mean(-1, keepdim=True).sqrt() + m.eps) * m.weight,
        lambda m, x: x * (x.detach().square().mean(-1, keepdim=True) + m.eps).rsqrt() * m.weight,
        lambda m, x: plain(m, x) / m.weight * m.weight.abs().sqrt(),
        lambda m, x: nn.functional.dropout(plain(m, x), 0.1, m.training),
        lambda m, x: plain(m, x.clamp(-100, 100)),
        lambda m, x: plain(m, x).half().float(),
    ],
    ids=["eps outside", "a detached scale", "another weight", "dropout", "a clamp", "a rounding"],
)
def test_a_norm_that_differs_is_left_and_reported(formula):
    report = mt.patch(nn.Sequential(OddNorm(formula), OddNorm(plain)).eval())
    assert report.skipped == {"0": "no options of rms_norm or layer_norm give its results"}
    assert list(report.replaced) == ["1"]


def apply_rotary_pos_emb(q, k, cos, sin, unsqueeze_dim=1):
    """It turns twice as far, roughly."""
    return transformers.models.llama.modeling_llama.apply_rotary_pos_emb(
        q, k, cos, 2 * sin, unsqueeze_dim
    )


class OddAttention(nn.Module):
    def forward(self, q, k, cos, sin):
        return apply_rotary_pos_emb(q, k, cos, sin)


def test_what_mortar_lacks_is_left_and_reported():
    model = nn.ModuleDict(
        {"odd": OddAttention(), "group": nn.GroupNorm(2, 8), "wide": nn.LayerNorm(8).double()}
    )
    assert list(mt.patch(model).skipped) == ["odd.apply_rotary_pos_emb", "group", "wide"]


def test_a_replica_and_a_shallow_copy_use_their_own_weights():
    norm, x = nn.RMSNorm(8), torch.randn(3, 8)
    want = norm(x)
    mt.patch(norm)
    for twin in (copy.copy(norm), norm._replicate_for_data_parallel()):
        twin._parameters = {"weight": nn.Parameter(torch.full((8,), 2.0))}
        torch.testing.assert_close((twin(x), norm(x)), (2 * want, want))
        assert (type(twin), mortar_calls(twin, {"x": x})) == (nn.RMSNorm, (1, 0))


def test_a_call_that_no_trial_covers_runs_the_modules_own_code_and_is_reported():
    class SharesKv(nn.Module):
        def forward(self, q, k, cos, sin):
            return apply_rope_if_given(q, k, cos, sin)

    model = nn.ModuleDict({"attention": SharesKv(), "norm": nn.LayerNorm(16)})
    report = mt.patch(model)
    q, (cos, sin) = torch.randn(2, 3, 5, 16), torch.randn(2, 2, 5, 16)
    torch.testing.assert_close(
        model["attention"](q, q, cos, sin), apply_rope_if_given(q, q, cos, sin)
    )
    assert (len(report.replaced), report.fallbacks) == (2, {})

    torch.testing.assert_close(
        model["attention"](q, None, cos, sin), apply_rope_if_given(q, None, cos, sin)
    )
    assert model["norm"](torch.randn(2, 9, 32)[..., ::2]).view(-1, 16).shape == (18, 16)
    assert report.fallbacks == {
        "attention.apply_rope_if_given": "it was given a NoneType",
        "norm": "no trial covers the strides of its input",
    }
    assert "2 of those that it replaced have run their own code.\n  attention." in str(report)


def apply_rope_if_given(q, k, cos, sin):
    rotate = transformers.models.llama.modeling_llama.apply_rotary_pos_emb
    return rotate(q, q, cos, sin)[0], None if k is None else rotate(k, k, cos, sin)[0]


def test_a_module_that_cannot_be_examined_is_skipped_with_the_reason():
    class BrokenNorm(nn.LayerNorm):
        def named_parameters(self):
            raise KeyError("gone")

    empty = nn.LayerNorm(8)
    empty.weight.data = empty.bias.data = torch.empty(0)  # as ZeRO-3 leaves them
    report = mt.patch(nn.Sequential(empty, BrokenNorm(8), nn.LayerNorm(8)))
    assert report.skipped == {
        "0": "its weight is empty",
        "1": "examining it raised KeyError: 'gone'",
    }
    assert list(report.replaced) == ["2"]


class TrifleNorm(nn.Module):
    """With other names, a constant eps, and a further argument."""

    def __init__(self):
        super().__init__()
        self.beta, self.gamma = nn.Parameter(torch.randn(16)), nn.Parameter(torch.randn(16))

    def forward(self, x, gate=None):
        y = nn.functional.layer_norm(x, (16,), self.gamma, self.beta, 1e-8)
        return y if gate is None else y * gate


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_plain_norms_that_differ_in_trifles_are_replaced(dtype):
    diffusers = pytest.importorskip("diffusers.models.normalization")
    t5 = transformers.T5Model(
        transformers.T5Config(vocab_size=9, d_model=16, d_kv=4, d_ff=8, num_layers=2, num_heads=2)
    )
    report = mt.patch(t5.to(dtype))
    assert (len(report.replaced), report.skipped) == (12 + 4, {})

    x = torch.randn(4, 9, 16).to(dtype) * 1e-3
    for norm in (
        t5.encoder.final_layer_norm,
        diffusers.RMSNorm(16, 1e-6),
        diffusers.RMSNorm(16, 1e-6, bias=True),
        diffusers.RMSNorm(16, 1e-6, elementwise_affine=False),
        TrifleNorm(),
    ):
        want = type(norm).forward(norm.to(dtype), x)
        mt.patch(norm)
        with torch.profiler.profile() as profile:
            torch.testing.assert_close(norm(x), want)
        assert "mortar::norm" in {event.name for event in profile.events()}
    torch.testing.assert_close(norm(x, gate=x), want * x)


class OddMlp(nn.Module):
    def __init__(self, act):
        super().__init__()
        self.act = act

    def forward(self, x, up):
        return self.act(x) * up


class ClampedSiLU(nn.Module):
    def forward(self, x):
        return nn.functional.silu(x).clamp(max=100)


def test_an_activation_that_differs_is_left_and_reported():
    report = mt.patch(nn.Sequential(OddMlp(ClampedSiLU()), OddMlp(nn.SiLU(inplace=False))))
    assert list(report.replaced) == ["1.act(x) * up", "1.act"]
    reason = "no options of activate give its results"
    assert report.skipped == {"0.act(x) * up": reason, "0.act": reason}


def test_a_gated_product_follows_later_changes_to_its_activation():
    mlp, (x, up), seen = OddMlp(nn.SiLU()), torch.randn(2, 3, 8), []
    mt.patch(mlp)
    torch.testing.assert_close(mlp(x, up[0]), x * x.sigmoid() * up[0])
    torch.testing.assert_close(mlp(x, 2), x * x.sigmoid() * 2)
    with mlp.act.register_forward_hook(lambda module, given, y: seen.append(y)):
        mlp(x, up)
    torch.testing.assert_close(seen, [x * x.sigmoid()])
    mlp.act = nn.Tanh()
    torch.testing.assert_close(mlp(x, up), x.tanh() * up)


def test_a_gated_product_runs_the_hooks_that_every_module_has():
    mlp, (x, up) = OddMlp(nn.SiLU()), torch.randn(2, 3, 8)
    mt.patch(mlp)
    with nn.modules.module.register_module_forward_hook(lambda module, given, y: y + 1):
        torch.testing.assert_close(mlp(x, up), (x * x.sigmoid() + 1) * up + 1)


class OverwrittenByAMethod(OddMlp):
    def forward(self, x):
        return self.act(x) * x.mul_(2)


class OverwrittenByAKeyword(OddMlp):
    def forward(self, x):
        view = x[:]
        return self.act(x) * nn.functional.hardtanh(view, inplace=True)


class OverwrittenByAModule(OddMlp):
    def forward(self, x):
        gate = self.act(x[..., :])
        up = self.clamp(x)
        return gate * up


@pytest.mark.parametrize(
    "make", [OverwrittenByAMethod, OverwrittenByAKeyword, OverwrittenByAModule]
)
def test_an_activation_reads_its_input_before_the_other_factor_overwrites_that(make):
    mlp, x = make(nn.SiLU()), torch.randn(3, 8)
    mlp.clamp = nn.Hardtanh(inplace=True)
    want = mlp(x * 3)
    assert "act" in mt.patch(mlp).replaced
    torch.testing.assert_close(mlp(x * 3), want)


@pytest.mark.parametrize("make", [nn.ReLU, nn.SiLU])
def test_an_activation_in_place_still_overwrites_its_input(make):
    model, x = nn.Sequential(make(inplace=True)), torch.randn(3, 8)
    want = make()(x)
    mt.patch(model)
    model(x)
    torch.testing.assert_close(x, want)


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
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    except OSError as error:
        pytest.skip(f"the model can't be downloaded: {type(error).__name__}")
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

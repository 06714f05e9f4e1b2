"""What patch() makes of modules that only resemble those of a model."""

import copy

import mortar.torch as mt
import pytest
import torch
from small_models import mortar_calls
from torch import nn

transformers = pytest.importorskip("transformers")
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("torch_seed")]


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

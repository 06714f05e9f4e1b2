"""Activations, gated norms and the loss: beside transformers' modules, and float64 autograd."""

import importlib
import math

import mortar.torch as mt
import pytest
import torch
from small_models import transformers
from torch.nn import functional

import mortar

pytestmark = pytest.mark.usefixtures("torch_seed")

GPT_OSS = {"alpha": 1.702, "x_limit": 7, "up_limit": 7, "up_offset": 1}
FUNCTIONS = {
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "relu": functional.relu,
    "relu2": lambda x: functional.relu(x) ** 2,
    "sigmoid": torch.sigmoid,
}


def modelling(family):
    return importlib.import_module(f"transformers.models.{family}.modeling_{family}")


def in_bf16(*shape, deviation=1.0, mean=0.0):
    return (torch.randn(shape) * deviation + mean).bfloat16()


def assert_nearly_all_equal(got, want):
    assert got.dtype == want.dtype == torch.bfloat16
    assert (got == want).double().mean() >= 0.999


@pytest.mark.parametrize(
    ("family", "name", "kind"), [("llama", "LlamaMLP", "silu"), ("gemma", "GemmaMLP", "gelu_tanh")]
)
@torch.no_grad()
def test_a_dense_mlps_rounding(family, name, kind):
    config = transformers.AutoConfig.for_model(
        family, hidden_size=64, intermediate_size=512, num_attention_heads=2
    )
    mlp, x = getattr(modelling(family), name)(config).bfloat16(), in_bf16(200, 64, deviation=1.5)
    mlp.down_proj = torch.nn.Identity()
    gate, up = mlp.gate_proj(x), mlp.up_proj(x)
    assert_nearly_all_equal(mt.activate(gate, up, kind=kind, rounding="before_up"), mlp(x))
    assert (mt.activate(gate, up, kind=kind) == mlp(x)).double().mean() < 0.9


def experts_of(family, name):
    with torch.device("meta"):
        return getattr(modelling(family), name)(transformers.AutoConfig.for_model(family))


def test_the_rounding_of_clamped_experts():
    p = in_bf16(200, 1024, deviation=5)
    got = mt.activate(p[..., 0::2], p[..., 1::2], **GPT_OSS, rounding="each_step")
    assert_nearly_all_equal(got, experts_of("gpt_oss", "GptOssExperts")._apply_gate(p))
    got = mt.activate(*p.chunk(2, -1), x_limit=10, up_limit=10, rounding="before_up")
    assert_nearly_all_equal(got, experts_of("deepseek_v4", "DeepseekV4Experts")._apply_gate(p))


@pytest.mark.parametrize(
    ("family", "name", "first"),
    [("qwen3_5", "Qwen3_5RMSNormGated", False), ("mamba2", "Mamba2RMSNormGated", True)],
)
@torch.no_grad()
def test_a_gated_norms_rounding(family, name, first):
    norm, x, gate = (
        getattr(modelling(family), name)(*[128] * (1 + first)).bfloat16(),
        in_bf16(800, 128),
        in_bf16(800, 128, deviation=2),
    )
    norm.weight.copy_(in_bf16(128, deviation=0.3, mean=1))
    got = mt.rms_norm(x, norm.weight, gate=gate, gate_first=first, rounding="before_weight")
    assert_nearly_all_equal(got, norm(x, gate))


def assert_gradients(own, formula, *shapes, deviation=1.0):
    for dtype, share in ((torch.float32, 4e-6), (torch.bfloat16, 2**-6)):
        leaves = [(torch.randn(shape) * deviation).to(dtype).requires_grad_() for shape in shapes]
        wide = [leaf.detach().double().requires_grad_() for leaf in leaves]
        ys, wanted = (
            [y] if isinstance(y, torch.Tensor) else list(y) for y in (own(*leaves), formula(*wide))
        )
        dys = [torch.randn_like(y) for y in ys]
        got = [*ys, *torch.autograd.grad(ys, leaves, dys)]
        want = [*wanted, *torch.autograd.grad(wanted, wide, [dy.double() for dy in dys])]
        for one, other in zip(got, want, strict=True):
            torch.testing.assert_close(
                one.double(), other, rtol=0, atol=share * other.abs().max().item()
            )


@pytest.mark.parametrize("kind", FUNCTIONS)
def test_an_activations_gradients(kind):
    f, shape = FUNCTIONS[kind], (3, 5, 70)
    assert_gradients(lambda x: mt.activate(x, kind=kind), f, shape, deviation=3)
    assert_gradients(
        lambda x, up: mt.activate(x, up, kind=kind), lambda x, up: f(x) * up, shape, shape
    )


def test_gradients_under_limits():
    def at_most(x, limit):  # 0 on the limit, whatever this torch's clamp does
        return torch.where(x < limit, x, limit)

    def gpt_oss(p):
        x, up = at_most(p[..., 0::2], 7), -at_most(-at_most(p[..., 1::2], 7), 7)
        return x * torch.sigmoid(1.702 * x) * (up + 1)

    assert_gradients(
        lambda p: mt.activate(p[..., 0::2], p[..., 1::2], **GPT_OSS),
        gpt_oss,
        (40, 140),
        deviation=5,
    )
    assert_gradients(
        lambda x: mt.activate(x, activation_limit=2),
        lambda x: at_most(functional.silu(x), 2),
        (9, 70),
        deviation=3,
    )


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize("weight", [(64,), (3, 64), ()])
def test_a_gated_norms_gradients(first, weight):
    def formula(x, gate, w, b):
        f = functional.silu(gate)
        y = functional.rms_norm(x * f if first else x, (64,), eps=1e-6) * (w + 1) + b
        return y if first else y * f

    def own(x, gate, w, b):
        return mt.rms_norm(x, w, bias=b, weight_offset=1, gate=gate, gate_first=first)

    assert_gradients(own, formula, (9, 3, 64), (9, 3, 64), weight, (64,))


@pytest.mark.parametrize("scale", [(2, 1, 64), (2, 9, 64), (9, 1), ()])
def test_a_scaled_residuals_gradients(scale):
    def formula(x, residual, x_scale, w):
        total = residual + x_scale * x
        return functional.layer_norm(total, (64,)) * w, total

    shapes = (2, 9, 64), (2, 9, 64), scale
    assert_gradients(lambda x, r, s: mt.add(x, r, x_scale=s), lambda x, r, s: r + s * x, *shapes)
    assert_gradients(
        lambda x, r, s, w: mt.add_layer_norm(x, r, w, x_scale=s), formula, *shapes, (2, 1, 64)
    )


@pytest.mark.parametrize("log", [False, True])
def test_softmaxs_gradient(log):
    formula = torch.log_softmax if log else torch.softmax
    assert_gradients(
        lambda x: mt.softmax(x, scale=0.7, log=log), lambda x: formula(0.7 * x, -1), (3, 4, 300)
    )


TARGETS = torch.tensor([[5, -100, 0, 299], [-100, 17, 17, 4]])


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_the_loss_and_its_gradient_are_torchs(reduction):
    options = {"label_smoothing": 0.1, "reduction": reduction}
    assert_gradients(
        lambda x: mt.cross_entropy(x, TARGETS, **options),
        lambda x: functional.cross_entropy(x.movedim(-1, 1), TARGETS, **options),
        (2, 4, 300),
        deviation=3,
    )


def test_the_gradient_of_a_capped_loss_with_a_z_loss():
    def formula(x):
        z = 4 * torch.tanh(0.5 * x / 4)
        losses = functional.cross_entropy(z.movedim(-1, 1), TARGETS, reduction="none")
        return losses + 0.01 * z.logsumexp(-1) ** 2 * (TARGETS != -100)

    options = {"scale": 0.5, "softcap": 4, "z_loss": 0.01, "reduction": "none"}
    assert_gradients(
        lambda x: mt.cross_entropy(x, TARGETS, **options), formula, (2, 4, 300), deviation=6
    )


def test_a_batch_of_ignored_rows_has_torchs_mean_and_no_gradient():
    x = torch.randn(2, 9, requires_grad=True)
    loss = mt.cross_entropy(x, [-100, -100])
    assert math.isnan(loss.item())
    assert not torch.autograd.grad(loss, x)[0].any()


def allocations(step):
    with torch.profiler.profile(profile_memory=True) as profile:
        step()
    return [event.self_cpu_memory_usage for event in profile.events()]


@pytest.mark.parametrize("overwrite", [False, True])
def test_the_loss_allocates_nothing_of_the_logits_size_but_a_gradient_that_may_not_overwrite(
    overwrite,
):
    hidden, weight = torch.randn(8, 4, requires_grad=True), torch.randn(4, 20000).bfloat16()
    logits, targets = hidden.bfloat16() @ weight, torch.arange(8)
    want = torch.autograd.grad(mt.cross_entropy(logits, targets), hidden, retain_graph=True)
    step = lambda: mt.cross_entropy(logits, targets, overwrite_logits=overwrite).backward()  # noqa: E731
    assert sum(size >= logits.nbytes for size in allocations(step)) == (not overwrite)
    assert torch.equal(hidden.grad, want[0])


def test_overwriting_logits_that_another_gradient_needs_is_an_error():
    logits = torch.randn(2, 9, requires_grad=True).tanh()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        mt.cross_entropy(logits, [1, 2], overwrite_logits=True).backward()


def test_shards_that_are_local_tensors_get_their_part_of_the_gradient():
    x, targets = torch.randn(3, 50, requires_grad=True), torch.tensor([0, 19, 20])
    shards = {0: x[:, :20], 20: x[:, 20:]}
    stats = mt.combine_stats(
        [mt.partial_stats(s, "softmax", targets=targets, first_column=i) for i, s in shards.items()]
    )
    sum(
        mt.cross_entropy(s, targets, stats=stats, first_column=i) for i, s in shards.items()
    ).backward()
    torch.testing.assert_close(
        x.grad, torch.autograd.grad(functional.cross_entropy(x, targets), x)[0]
    )
    with pytest.raises(mortar.InvalidArgument, match="first_column must be given"):
        mt.cross_entropy(shards[0], targets, stats=stats)


def test_float_out_is_refused_where_it_would_lose_a_gradient():
    x = torch.randn(2, 8, requires_grad=True)
    with pytest.raises(mortar.InvalidArgument, match="no_grad"):
        mt.activate(x, quant="int8", float_out=torch.empty(2, 8))

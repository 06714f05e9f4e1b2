"""`linear_cross_entropy` against the plain formula in float64, and against PyTorch's own."""

import mortar.torch as mt
import pytest
import torch
from torch.nn import functional

import mortar
from harness.memory import peak_bytes

pytestmark = pytest.mark.usefixtures("torch_seed")


def operands(dtype=torch.float32, shape=(3, 7), vocabulary=301, width=24):
    targets = torch.randint(vocabulary, shape)
    targets.view(-1)[1::5] = -100
    tensors = (
        torch.randn(*shape, width),
        torch.randn(vocabulary, width) / 3,
        torch.randn(vocabulary),
    )
    return [each.to(dtype).requires_grad_() for each in tensors], targets


def formula(hidden, weight, targets, bias, scale=1.0, softcap=None, z_loss=0.0, **options):
    logits = functional.linear(hidden.double(), weight.double(), bias.double()) * scale
    logits = (logits if softcap is None else softcap * (logits / softcap).tanh()).flatten(0, -2)
    loss = functional.cross_entropy(logits, targets.flatten(), **options)
    if z_loss:
        loss = loss + z_loss * logits.logsumexp(-1)[targets.flatten() >= 0].square().mean()
    return loss.view(targets.shape) if loss.dim() else loss


def results(function, tensors, targets, **options):
    hidden, weight, bias = tensors
    loss = function(hidden, weight, targets, bias=bias, **options)
    weights = torch.linspace(0.5, 2, loss.numel()).view(loss.shape)
    trained = [each for each in tensors if each.requires_grad]
    return [loss, *torch.autograd.grad((loss * weights).sum(), trained)]


def assert_near(got, want, share):
    for each, wanted in zip(got, want, strict=True):
        assert each.shape == wanted.shape
        assert (each.double() - wanted).abs().max() <= share * wanted.abs().max()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"reduction": "sum"},
        {"reduction": "none"},
        {"label_smoothing": 0.1},
        {"scale": 0.5, "softcap": 2.0},
        {"z_loss": 0.01},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    ("dtype", "share"), [(torch.float32, 2e-6), (torch.float16, 4e-3), (torch.bfloat16, 3e-2)]
)
def test_the_loss_and_its_gradients(options, dtype, share):
    tensors, targets = operands(dtype)
    got, want = (
        results(f, tensors, targets, **options) for f in (mt.linear_cross_entropy, formula)
    )
    assert_near(got, want, share)


def test_it_agrees_with_pytorchs():
    (hidden, weight, _), targets = operands(shape=(20,))
    want = functional.linear_cross_entropy(hidden, weight, targets)
    torch.testing.assert_close(mt.linear_cross_entropy(hidden, weight, targets), want)


def test_a_frozen_head_and_a_second_backward_pass():
    (hidden, weight, bias), targets = operands()
    tensors = hidden, weight.detach(), bias.detach()
    want = results(formula, tensors, targets)[1]
    loss = mt.linear_cross_entropy(hidden, weight.detach(), targets, bias=bias.detach()) / 2
    for _ in range(2):
        assert_near(torch.autograd.grad(loss, hidden, retain_graph=True), [want], 2e-6)


def test_a_second_derivative():
    (hidden, weight, bias), targets = operands()

    def penalty(function):
        loss = function(hidden, weight, targets, bias=bias)
        (first,) = torch.autograd.grad(loss, hidden, create_graph=True)
        return torch.autograd.grad(first.square().sum(), [hidden, weight])

    assert_near(penalty(mt.linear_cross_entropy), penalty(formula), 1e-5)


def test_a_tied_weight_is_counted_once_in_a_gradient_that_has_a_graph():
    (_, weight, bias), targets = operands()

    def gradient(function):
        loss = function(weight[targets.abs()], weight, targets, bias=bias)
        return torch.autograd.grad(loss, weight, create_graph=True)

    assert_near(gradient(mt.linear_cross_entropy), gradient(formula), 1e-5)


def test_with_every_target_ignored_the_gradients_are_zero_as_pytorchs_are():
    tensors, targets = operands()
    loss, *gradients = results(mt.linear_cross_entropy, tensors, torch.full_like(targets, -100))
    assert loss.isnan()
    assert not any(each.any() for each in gradients)


def test_many_chunks_in_bf16_lose_no_accuracy(monkeypatch):
    monkeypatch.setattr(mt._linear_loss, "_LEAST_CHUNKS", 400)
    tensors, targets = operands(torch.bfloat16, (400,), 5)
    got, want = (results(f, tensors, targets) for f in (mt.linear_cross_entropy, formula))
    assert_near(got, want, 1.5e-2)


def test_it_never_holds_all_the_logits():
    tensors, targets = operands(shape=(512,), vocabulary=2000, width=8)
    peak = peak_bytes(lambda: results(mt.linear_cross_entropy, tensors, targets))
    assert peak < 0.35 * 512 * 2000 * 4


@pytest.mark.slow
def test_it_compiles_whole():
    tensors, targets = operands()
    compiled = torch.compile(mt.linear_cross_entropy, fullgraph=True, backend="aot_eager")
    assert_near(results(compiled, tensors, targets), results(formula, tensors, targets), 2e-6)


def test_bad_input_names_its_cause():
    (hidden, weight, bias), targets = operands()
    for words, given, named in (
        (r"weight must be \[vocabulary, width\]", (hidden, weight.T, targets), {}),
        (r"targets must have shape \(3, 7\)", (hidden, weight, targets.T), {}),
        (r"bias must have shape \(301,\)", (hidden, weight, targets), {"bias": bias[1:]}),
        ("weight must be torch.float32", (hidden, weight.half(), targets), {}),
        ("reduction", (hidden, weight, targets), {"reduction": "avg"}),
        ("301", (hidden, weight, torch.full_like(targets, 301)), {}),
    ):
        with pytest.raises(mortar.Error, match=words):
            mt.linear_cross_entropy(*given, **named)

"""`patch(model, save_memory=True)`."""

import copy
import gc
import pickle
import weakref
from types import SimpleNamespace

import mortar.torch as mt
import pytest
import torch
from small_models import FAMILIES, GROUPED, inputs_for, small_model, transformers
from torch import nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

import mortar
from harness.memory import peak_bytes

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("torch_seed")]


def with_labels(family):
    inputs = inputs_for(family)
    labels = inputs["input_ids"].clone()
    labels[0, :4] = -100
    return inputs | {"labels": labels}


def step(model, inputs):
    model.zero_grad()
    loss = model(**inputs).loss
    loss.backward()
    return loss.detach(), {k: p.grad for k, p in model.named_parameters() if p.grad is not None}


def assert_same_step(got, want, share=2e-5):
    torch.testing.assert_close(got[0], want[0], rtol=share / 4, atol=0)
    largest = max(float(each.abs().max()) for each in want[1].values())
    torch.testing.assert_close(got[1], want[1], rtol=0, atol=share * largest)


@pytest.mark.parametrize("family", FAMILIES)
def test_losses_and_gradients_match(family):
    model, inputs = small_model(family), with_labels(family)
    want, report = step(model, inputs), mt.patch(model, save_memory=True)
    assert_same_step(step(model, inputs), want)
    assert (model(**inputs).logits, report.fallbacks) == (None, {})


@pytest.mark.parametrize("family", ["qwen3", "gemma2", "gpt_oss"])
@pytest.mark.parametrize("autocast", [False, True])
def test_in_bf16(family, autocast):
    model = small_model(family, torch.float32 if autocast else torch.bfloat16)
    inputs = with_labels(family)
    with torch.autocast("cpu", enabled=autocast):
        want = step(model, inputs)
        mt.patch(model, save_memory=True)
        assert_same_step(step(model, inputs), want, 0.05)


@pytest.mark.parametrize(
    "more",
    [{"num_items_in_batch": torch.tensor(50)}, {"shift_labels": torch.arange(24).view(2, 12)}],
    ids=lambda more: next(iter(more)),
)
def test_the_models_own_loss_options(more):
    model, inputs = small_model("llama"), with_labels("llama") | more
    want = step(model, inputs)
    mt.patch(model, save_memory=True)
    assert_same_step(step(model, inputs), want)


def test_without_labels_and_after_undo_there_are_logits():
    model, inputs = small_model("llama"), with_labels("llama")
    want = model(**inputs)
    report = mt.patch(model, save_memory=True)
    torch.testing.assert_close(model(inputs["input_ids"]).logits, want.logits, atol=1e-4, rtol=0)
    torch.testing.assert_close(model(**inputs, return_dict=False)[0], want.loss)
    report.undo()
    assert torch.equal(model(**inputs).logits, want.logits)


def test_a_loss_of_the_users_own_gets_real_logits_and_is_reported():
    model, inputs = small_model("gemma2"), with_labels("gemma2")
    model.loss_function = lambda logits, *others, **named: logits.logsumexp(-1).mean()
    want, report = step(model, inputs), mt.patch(model, save_memory=True)
    assert_same_step(step(model, inputs), want)
    assert type(model(**inputs).logits) is torch.Tensor
    assert report.fallbacks == {"lm_head.loss": "the logits were needed for logsumexp"}


def test_a_hook_that_edits_an_output_is_not_recomputed_away():
    model, inputs = small_model("llama"), with_labels("llama")
    for layer in model.model.layers:
        layer.input_layernorm.register_forward_hook(lambda module, given, y: y.mul_(3))
    want = step(model, inputs)
    mt.patch(model, save_memory=True)
    assert_same_step(step(model, inputs), want)


class Tied(nn.Module):
    """Its head is its embedding, and `rest` makes the loss from the hidden states."""

    def __init__(self, rest):
        super().__init__()
        self.norm, self.head, self.rest = nn.RMSNorm(16), nn.Linear(16, 11, bias=False), rest

    def get_output_embeddings(self):
        return self.head

    def forward(self, labels):
        return SimpleNamespace(
            loss=self.rest(self.head, self.norm(self.head.weight[labels]), labels)
        )


class Reversing(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, dy):
        return -dy


def through_a_function(head, hidden, labels):
    return functional.cross_entropy(Reversing.apply(head(hidden)), labels)


def with_a_teacher(head, hidden, labels):
    with torch.no_grad():
        taught = head(hidden)
    return (taught * head(hidden.flip(0))).mean() + functional.cross_entropy(taught, labels)


def with_a_step_under_no_grad(head, hidden, labels):
    logits = head(hidden)
    with torch.no_grad():
        halved = logits / 2
    return (halved * logits).mean()


def with_the_head_outside_autocast(head, hidden, labels):
    logits = head(hidden)
    with torch.autocast("cpu"):
        return functional.cross_entropy(logits, labels)


def with_a_complex_view(head, hidden, labels):
    return torch.view_as_complex(hidden.unflatten(-1, (8, 2))).abs().mean()


@pytest.mark.parametrize(
    "rest",
    [
        through_a_function,
        with_a_teacher,
        with_a_step_under_no_grad,
        with_the_head_outside_autocast,
        with_a_complex_view,
    ],
)
def test_unusual_code_keeps_its_loss_and_gradients(rest):
    model, inputs = Tied(rest), {"labels": torch.arange(9)}
    want = step(model, inputs)
    mt.patch(model, save_memory=True)
    assert_same_step(step(model, inputs), want)


def test_logits_that_are_needed_under_no_grad_have_no_graph():
    model, inputs = small_model("llama"), with_labels("llama")
    model.loss_function = lambda logits, *others, **named: logits.mean()
    mt.patch(model, save_memory=True)
    with torch.no_grad():
        assert not model(**inputs).logits.requires_grad


def test_hidden_states_that_change_before_the_loss_are_refused():
    def rest(head, hidden, labels):
        logits = head(hidden)
        hidden.zero_()
        return functional.cross_entropy(logits, labels)

    mt.patch(model := Tied(rest), save_memory=True)
    with torch.no_grad(), pytest.raises(mortar.Unsupported, match="changed in place"):
        model(torch.arange(9))


def test_a_weight_that_changes_before_the_backward_pass_is_still_an_error():
    model = small_model("llama")
    mt.patch(model, save_memory=True)
    loss = model(**with_labels("llama")).loss
    with torch.no_grad():
        model.model.layers[0].mlp.down_proj.weight.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(
    "duplicate",
    [
        copy.deepcopy,
        lambda model: pickle.loads(pickle.dumps(model)),
    ],
)
def test_a_copy_saves_memory_too(duplicate):
    model, inputs = small_model("qwen3"), with_labels("qwen3")
    want = step(model, inputs)
    mt.patch(model, save_memory=True)
    twin = duplicate(model)
    assert_same_step(step(twin, inputs), want)
    assert twin(**inputs).logits is None


def test_it_compiles_whole():
    model, inputs = small_model("llama"), with_labels("llama") | {"use_cache": False}
    want = step(model, inputs)
    mt.patch(model, save_memory=True)
    model.compile(fullgraph=True, backend="aot_eager")
    assert_same_step(step(model, inputs), want)


def test_a_graph_that_is_dropped_frees_its_tensors_at_once():
    model, kept = small_model("gemma2"), []
    mt.patch(model, save_memory=True)
    for module in (model.model.norm, model.model.layers[0].mlp.up_proj):
        module.register_forward_hook(lambda _, x, y: kept.append(weakref.ref(y.untyped_storage())))
    gc.disable()
    try:
        model(**with_labels("gemma2"))
        assert [each() for each in kept] == [None, None]
    finally:
        gc.enable()


def test_it_halves_the_peak_with_no_more_matrix_products():
    sizes = GROUPED | {"vocab_size": 2000, "intermediate_size": 192, "num_hidden_layers": 8}
    model, ids = transformers.Qwen3ForCausalLM(transformers.Qwen3Config(**sizes)), torch.arange(512)

    def measured():
        def work():
            model(ids[None], labels=ids[None], use_cache=False).loss.backward()

        with FlopCounterMode(display=False) as counter:
            work()
        counts = counter.get_flop_counts()["Global"]
        return peak_bytes(work), sum(counts.values())

    stock_peak, stock_products = measured()
    mt.patch(model, save_memory=True)
    peak, products = measured()
    assert peak < 0.5 * stock_peak
    assert 0.9 * stock_products < products <= stock_products


def test_a_tied_weights_two_gradients_are_summed_in_place():
    sizes = GROUPED | {"vocab_size": 20000, "tie_word_embeddings": True}
    model, ids = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes)), torch.arange(8)
    mt.patch(model, save_memory=True)
    peak = peak_bytes(lambda: model(ids[None], labels=ids[None]).loss.backward())
    assert peak < 2.5 * model.lm_head.weight.nbytes

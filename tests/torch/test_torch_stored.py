"""Files that each release wrote, through stored_files.py, open whole."""

import json
import pickle
import pickletools
from pathlib import Path

import mortar.torch as mt
import pytest
import stored_files
import torch
from small_models import mortar_calls
from torch_calls import CALLS, DIFFERENTIABLE, ROPES, assert_same, operands

RELEASES = sorted((Path(__file__).parent / "stored").iterdir())
every_release = pytest.mark.parametrize("stored", RELEASES, ids=lambda folder: folder.name)
since_1_1 = pytest.mark.parametrize("stored", RELEASES[1:], ids=lambda folder: folder.name)

CALLS_OF_1_0 = [
    "rms_norm",
    "layer_norm",
    "l2_norm",
    "add",
    "add_rms_norm",
    "add_layer_norm",
    "apply_rope",
    "gathered",
    "rope",
    "shift",
    "qk_norm_rope",
    "statistics",
    "quantising norm",
    "quantize",
    "choose_qparams",
    "dequantize",
    "tables",
    "cached",
    "in place",
    "split",
]


def contents_of(stored):
    if stored.name == "1.0.0":
        return {"calls": CALLS_OF_1_0}
    return json.loads((stored / "contents.json").read_text())


def stock_model(stored):
    model = stored_files.model()
    model.load_state_dict(torch.load(stored / "state_dict.pt"))
    return model


def result_and_gradients(model, x):
    y = model(x)
    return y, torch.autograd.grad(y.sin().sum(), [x, *model.parameters()])


@every_release
def test_a_patched_model_is_still_patched(stored):
    loaded, x = torch.load(stored / "patched.pt", weights_only=False), torch.randn(2, 5, 32)
    x.requires_grad_()
    want = result_and_gradients(stock_model(stored), x)
    torch.testing.assert_close(result_and_gradients(loaded, x), want, rtol=1e-4, atol=1e-4)
    assert mortar_calls(loaded, {"input": x}) == (4, 2)
    assert mortar_calls(pickle.loads(pickle.dumps(loaded)), {"input": x}) == (4, 2)


@every_release
def test_an_exported_model_runs_and_trains(stored):
    loaded, x = torch.export.load(stored / "patched.pt2").module(), torch.randn(2, 5, 32)
    x.requires_grad_()
    want = result_and_gradients(stock_model(stored), x)
    torch.testing.assert_close(result_and_gradients(loaded, x), want, rtol=1e-4, atol=1e-4)


def calls_of(stored, calls):
    names = contents_of(stored)["calls"]
    return stored_files.Calls({name: calls[name] for name in names if name in calls})


@every_release
def test_every_exported_call_gives_todays_results(stored):
    inputs = operands()
    loaded = torch.export.load(stored / "inference.pt2").module()
    assert_same(loaded(*inputs), calls_of(stored, CALLS)(*inputs))


@every_release
def test_every_exported_call_gives_todays_gradients(stored):
    inputs = operands(requires_grad=True)
    loaded = torch.export.load(stored / "training.pt2").module()
    got, want = (
        [
            torch.autograd.grad(y.float().sin().sum(), inputs, retain_graph=True, allow_unused=True)
            for y in module(*inputs)
        ]
        for module in (loaded, calls_of(stored, DIFFERENTIABLE))
    )
    assert_same(got, want)


@every_release
def test_a_rope_of_either_package_is_the_same(stored):
    x = torch.randn(1, 5, 2, 16)
    loaded = pickle.loads((stored / "ropes.pickle").read_bytes())
    for old, new in zip(loaded, ROPES.values(), strict=True):
        assert type(old) is type(new)
        assert torch.equal(old(x, range(5)), new(x, range(5)))


@since_1_1
def test_a_quant_is_the_same(stored):
    x, loaded = torch.randn(3, 64), pickle.loads((stored / "quants.pickle").read_bytes())
    for old, new in zip(loaded, stored_files.QUANTS, strict=False):
        assert_same(mt.quantize(x, old), mt.quantize(x, new))


def assert_trains_as_stock(model, stored):
    def loss_and_gradients(each):
        loss, _ = each(torch.arange(9), torch.arange(9).flip(0))
        loss.backward()
        return loss, {name: parameter.grad for name, parameter in each.named_parameters()}

    stock = stored_files.Causal()
    stock.load_state_dict(torch.load(stored / "causal_state_dict.pt"))
    torch.testing.assert_close(loss_and_gradients(model), loss_and_gradients(stock))


@since_1_1
def test_a_model_that_saved_memory_still_does(stored):
    loaded = torch.load(stored / "causal.pt", weights_only=False)
    assert_trains_as_stock(loaded, stored)
    with torch.profiler.profile() as profile:
        assert loaded(torch.arange(9), torch.arange(9))[1] is None
    names = {event.name for event in profile.events()}
    assert {"mortar::activate", "mortar::norm", "mortar::cross_entropy_backward"} <= names


@since_1_1
def test_an_exported_model_with_activations_trains(stored):
    assert_trains_as_stock(torch.export.load(stored / "causal.pt2").module(), stored)


@since_1_1
def test_an_operator_gains_inputs_only_at_its_end(stored):
    today = stored_files.inputs_of_operators()
    for name, inputs in contents_of(stored)["inputs"].items():
        assert today[name][: len(inputs)] == inputs


def test_a_pickle_names_nothing_of_the_patch_but_one_function_and_one_attribute():
    mt.patch(model := stored_files.Causal(), save_memory=True)
    words = {word for _, word, _ in pickletools.genops(pickle.dumps(model, 3))}
    named = {word for word in words if isinstance(word, str) and "mortar" in word}
    assert named == {"mortar.torch._patch revive", "_mortar_memory_role"}

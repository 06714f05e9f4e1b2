"""Files that release 1.0.0 wrote, through stored_files.py, open whole."""

import pickle
from pathlib import Path

import stored_files
import torch
from small_models import mortar_calls
from torch_calls import CALLS, DIFFERENTIABLE, ROPES, assert_same, operands

STORED = Path(__file__).parent / "stored" / "1.0.0"


def stock_model():
    model = stored_files.model()
    model.load_state_dict(torch.load(STORED / "state_dict.pt"))
    return model


def result_and_gradients(model, x):
    y = model(x)
    return y, torch.autograd.grad(y.sin().sum(), [x, *model.parameters()])


def test_a_patched_model_is_still_patched():
    loaded, x = torch.load(STORED / "patched.pt", weights_only=False), torch.randn(2, 5, 32)
    x.requires_grad_()
    want = result_and_gradients(stock_model(), x)
    torch.testing.assert_close(result_and_gradients(loaded, x), want, rtol=1e-4, atol=1e-4)
    assert mortar_calls(loaded, {"input": x}) == (4, 2)
    assert mortar_calls(pickle.loads(pickle.dumps(loaded)), {"input": x}) == (4, 2)


def test_an_exported_model_runs_and_trains():
    loaded, x = torch.export.load(STORED / "patched.pt2").module(), torch.randn(2, 5, 32)
    x.requires_grad_()
    want = result_and_gradients(stock_model(), x)
    torch.testing.assert_close(result_and_gradients(loaded, x), want, rtol=1e-4, atol=1e-4)


def calls_of_1_0(calls):
    names = [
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
    return stored_files.Calls({name: calls[name] for name in names if name in calls})


def test_every_exported_call_gives_todays_results():
    inputs = operands()
    loaded = torch.export.load(STORED / "inference.pt2").module()
    assert_same(loaded(*inputs), calls_of_1_0(CALLS)(*inputs))


def test_every_exported_call_gives_todays_gradients():
    inputs = operands(requires_grad=True)
    loaded = torch.export.load(STORED / "training.pt2").module()
    got, want = (
        [
            torch.autograd.grad(y.float().sin().sum(), inputs, retain_graph=True, allow_unused=True)
            for y in module(*inputs)
        ]
        for module in (loaded, calls_of_1_0(DIFFERENTIABLE))
    )
    assert_same(got, want)


def test_a_rope_of_either_package_is_the_same():
    x = torch.randn(1, 5, 2, 16)
    loaded = pickle.loads((STORED / "ropes.pickle").read_bytes())
    for old, new in zip(loaded, ROPES.values(), strict=True):
        assert type(old) is type(new)
        assert torch.equal(old(x, range(5)), new(x, range(5)))

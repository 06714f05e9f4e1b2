"""No way of running a call loses its gradient: transforms, tracers, and graphs that are kept."""

import io

import mortar.torch as mt
import pytest
import torch
import torch.utils.flop_counter
import torch_formulas as formulas
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch_calls import CALLS, DIFFERENTIABLE, assert_same, flat, operands

import mortar
from measures import refused

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("torch_seed")]

CLOSE = {"atol": 2e-5, "rtol": 2e-5}


def test_vmap_keeps_the_gradient_of_a_tensor_that_does_not_say_it_needs_one():
    x = torch.tensor([[1.0, 2, 3, 4]], requires_grad=True)
    (x + torch.vmap(mt.rms_norm)(x)).sum().backward()
    torch.testing.assert_close(x.grad, torch.tensor([[1.243, 1.122, 1, 0.878]]), atol=1e-3, rtol=0)


class Call(torch.nn.Module):
    def __init__(self, name):
        super().__init__()
        self.call = CALLS[name]

    def forward(self, x, y, w):
        return tuple(flat(self.call(mt, x, y, w)))


def loss_of(ys):
    return sum((y * torch.linspace(-1, 2, y.numel()).view(y.shape)).sum() for y in ys)


def gradients_of(run, tensors):
    leaves = [each.detach().requires_grad_() for each in tensors]
    return torch.autograd.grad(loss_of(run(*leaves)), leaves, materialize_grads=True)


def saved_and_loaded(program):
    file = io.BytesIO()
    torch.export.save(program, file)
    return torch.export.load(io.BytesIO(file.getvalue())).module()


def vmapped(run):
    batched = torch.vmap(run)
    return lambda *tensors: [y[1] for y in batched(*(torch.stack([t + 1, t]) for t in tensors))]


# Each is made from tensors that need no gradient, under no_grad, and is then trained.
KEPT = {
    "vmap": lambda call, tensors: vmapped(call),
    "functionalize": lambda call, tensors: torch.func.functionalize(call),
    "make_fx": lambda call, tensors: make_fx(call)(*tensors),
    "make_fx before dispatch": lambda call, tensors: make_fx(call, pre_dispatch=True)(*tensors),
    "export": lambda call, tensors: saved_and_loaded(torch.export.export(call, tensors)),
    "strict export": lambda call, tensors: torch.export.export(call, tensors, strict=True).module(),
    "decomposed export": lambda call, tensors: (
        torch.export.export(call, tensors).run_decompositions().module()
    ),
    "export, then vmap": lambda call, tensors: vmapped(torch.export.export(call, tensors).module()),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("way", KEPT)
def test_what_outlives_the_look_at_requires_grad_still_trains(way):
    for name in DIFFERENTIABLE:
        call, tensors = Call(name), tuple(operands(dtype=torch.float32))
        with torch.no_grad():
            kept = KEPT[way](call, tensors)
        torch.testing.assert_close(
            list(kept(*tensors)), list(call(*tensors)), **CLOSE, msg=f"{name}: {{}}".format
        )
        torch.testing.assert_close(
            gradients_of(kept, tensors),
            gradients_of(call, tensors),
            **CLOSE,
            msg=f"{name}: {{}}".format,
        )


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_the_formulas_agree_with_the_kernels(name):
    call, tensors = Call(name), tuple(operands(dtype=torch.float32))
    want = gradients_of(call, tensors)
    got = torch.func.grad(lambda *each: loss_of(call(*each)), argnums=(0, 1, 2))(*tensors)
    torch.testing.assert_close(got, want, **CLOSE)

    leaves = [each.detach().requires_grad_() for each in tensors]
    loss = loss_of(call(*leaves))
    differentiable = torch.autograd.grad(loss, leaves, create_graph=True, materialize_grads=True)
    torch.testing.assert_close(differentiable, want, **CLOSE)
    twice = torch.autograd.grad(loss, leaves[0], torch.tensor([1.0, 2]), is_grads_batched=True)
    torch.testing.assert_close(twice[0][1] / 2, want[0], **CLOSE)

    tangents = tuple(map(torch.randn_like, tensors))
    along = sum((g.double() * t).sum() for g, t in zip(want, tangents, strict=True)).float()
    with forward_ad.dual_level():
        duals = map(forward_ad.make_dual, tensors, tangents)
        dual = forward_ad.unpack_dual(loss_of(call(*duals))).tangent
    by_jvp = torch.func.jvp(lambda *each: loss_of(call(*each)), tensors, tangents)[1]
    torch.testing.assert_close([dual, by_jvp], [along, along], atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_the_formulas_round_as_the_kernels_do(name):
    call, tensors = Call(name), operands()
    for got, want in zip(vmapped(call)(*tensors), call(*tensors), strict=True):
        assert got.dtype == want.dtype
        assert torch.isclose(got, want, atol=1e-5, rtol=1e-5).float().mean() > 0.99


ROPE, POSITIONS = mt.Rope(8, pairing="quarter"), torch.tensor([7, 1, 30])
SECOND_ORDER = {
    "rms_norm": lambda m, x, w: m.rms_norm(x, w, weight_offset=1),
    "layer_norm": lambda m, x, w: m.layer_norm(x, w, w),
    "l2_norm": lambda m, x, w: m.l2_norm(x * w, 2.8, eps_mode="floor"),
    "add_layer_norm": lambda m, x, w: sum(m.add_layer_norm(x, x * w, w)),
    "apply_rope": lambda m, x, w: m.apply_rope(x, w, w * w, pairing="interleave_half"),
    "gathered": lambda m, x, w: m.apply_rope(
        x, x[0, 0] * w, x[0, 1], position_ids=torch.tensor([1, 1])
    ),
    "qk_norm_rope": lambda m, x, w: sum(m.qk_norm_rope(x, x * x, ROPE, POSITIONS, q_weight=w)),
}


@pytest.mark.parametrize("name", SECOND_ORDER)
def test_second_derivatives_are_float64s(name):
    def penalty_gradients(module, tensors):
        leaves = [each.detach().requires_grad_() for each in tensors]
        y = SECOND_ORDER[name](module, *leaves)
        first = torch.autograd.grad(y.sin().sum(), leaves, create_graph=True)
        return torch.autograd.grad(sum(each.square().sum() for each in first), leaves)

    tensors = torch.randn(1, 3, 2, 8), torch.randn(8)
    want = penalty_gradients(formulas, [each.double() for each in tensors])
    for got, exact in zip(penalty_gradients(mt, tensors), want, strict=True):
        assert (got - exact).abs().max() <= 2e-5 * exact.abs().max()


@pytest.mark.parametrize("layout", ["bshd", "bhsd", "sbhd", "thd"])
def test_vmap_over_positions_in_each_layout(layout):
    rope = mt.Rope.from_ggml(8, n_dims=6, mode=8, sections=(1, 1, 1, 0), attn_factor=1.5)
    sizes = {"b": 2, "s": 5, "t": 5, "h": 3, "d": 8}
    x, weight = torch.randn([sizes[axis] for axis in layout]), torch.randn(3, 8)
    positions = torch.randint(10**6, (4, 4, 5) if layout == "thd" else (4, 4, 2, 5))

    def run(p):
        heads = mt.qk_norm_rope(x, x, rope, p, k_weight=weight, layout=layout)
        return *heads, rope.shift(x, p, layout=layout), *rope.tables(p)

    torch.testing.assert_close(
        [y[3] for y in torch.vmap(run)(positions)], list(run(positions[3])), **CLOSE
    )


@pytest.mark.parametrize("function", [mt.activate, mt.rms_norm])
def test_a_formula_refuses_smooth_without_quant_as_the_kernel_does(function):
    x = torch.randn(2, 3, 8)
    for run in (function, torch.vmap(function)):
        with pytest.raises(ValueError, match="smooth"):
            run(x, smooth=x[0, 0])


def test_vmap_of_what_has_no_gradient():
    x, smooth = torch.randn(3, 4, 16), torch.rand(3, 16)

    def run(x, smooth):
        stats = mt.combine_stats([mt.partial_stats(x, "range", axis=1)])
        codes = mt.quantize(x), mt.quantize(x, smooth=smooth), mt.quantize(x, stats=stats)
        written = mt.rms_norm(x, out=torch.empty_like(x))
        return *map(mt.dequantize, codes), written, mt.rms_norm(x, quant="int8").values

    assert_same([y[2] for y in torch.vmap(run)(x, smooth)], run(x[2], smooth[2]))


@pytest.mark.filterwarnings("ignore")
def test_what_has_no_gradient_raises_when_a_kept_graph_is_trained():
    for name in ("in place", "cached", "split"):
        tensors = tuple(operands(dtype=torch.float32))
        kept = torch.export.export(Call(name), tensors).module()
        assert_same(kept(*tensors), Call(name)(*tensors))
        for run in (kept, vmapped(Call(name))):
            with pytest.raises((mortar.Error, RuntimeError), match=r"no_grad|batched|other ranks"):
                gradients_of(run, tensors)


def test_a_kept_graph_tells_autograd_of_its_writes():
    kept = make_fx(lambda x: mt.rms_norm(x, out=x))(torch.ones(2))
    h, a = torch.tensor([3.0, 4]), torch.ones(2, requires_grad=True)
    loss = (a * h).sum()
    kept(h)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [True, False])
def test_onnx_export_gives_standard_nodes(dynamo, tmp_path):
    onnx, ort = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")

    class All(torch.nn.Module):
        def forward(self, x, y, w):
            return tuple(flat([call(mt, x, y, w) for call in DIFFERENTIABLE.values()]))

    tensors, file = tuple(operands(dtype=torch.float32)), str(tmp_path / "model.onnx")
    torch.onnx.export(All().eval(), tensors, file, input_names=list("xyw"), dynamo=dynamo)
    assert {node.domain for node in onnx.load(file).graph.node} == {""}
    tensors = operands(dtype=torch.float32)
    got = ort.InferenceSession(file).run(
        None, {n: t.numpy() for n, t in zip("xyw", tensors, strict=True)}
    )
    torch.testing.assert_close(list(map(torch.from_numpy, got)), list(All()(*tensors)), **CLOSE)


# ---- The base package


def test_the_base_package_tells_autograd_of_its_writes():
    h, a = torch.tensor([3.0, 4]), torch.ones(2, requires_grad=True)
    loss = (a * h).sum()
    refused("invalid_shape", ["weight"], mortar.rms_norm, h, torch.ones(3), out=h)
    loss.backward(retain_graph=True)  # nothing was written
    mortar.rms_norm(h, out=h)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("way", [way for way in KEPT if "strict" not in way])
def test_the_base_package_refuses_to_be_traced(way):
    class Base(torch.nn.Module):
        def forward(self, x):
            return [mortar.rms_norm(x)]

    with pytest.raises(mortar.Unsupported, match=r"mortar\.torch"):
        KEPT[way](Base(), (torch.ones(2, 4),))(torch.ones(2, 4))


def test_the_base_package_refuses_a_tangent_and_works_under_a_mode_that_only_watches():
    x = torch.ones(2, 4)
    with forward_ad.dual_level():
        refused("unsupported", ["dual tensor"], mortar.rms_norm, forward_ad.make_dual(x, x))
    refused("unsupported", ["x must be dense"], mortar.rms_norm, x.to_sparse())
    with torch.utils.flop_counter.FlopCounterMode(display=False):
        assert torch.equal(mortar.rms_norm(x, eps=0), x)

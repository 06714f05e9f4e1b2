"""mortar.torch on CUDA tensors, against the float64 formulas and the reference on the CPU."""

import mortar.torch as mt
import pytest
import torch
import torch_formulas as formulas
from torch._subclasses import FakeTensorMode

import gpus
import mortar
from measures import refused
from mortar import Quant

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("torch_seed")]

DEVICE = "cuda"
TOKENS, HEAD = 33, 128
ROPE = mt.Rope(HEAD)


def turned(m, x, positions):
    return ROPE(x, positions) if m is mt else formulas.rope(ROPE, x, positions)


# Each takes mortar.torch or the formulas, the positions, two tensors of heads, and a row.
CALLS = {
    "rms_norm": lambda m, p, x, y, w: [m.rms_norm(x, w, weight_offset=1)],
    "layer_norm": lambda m, p, x, y, w: [m.layer_norm(x, w, y[0, 0], axis=2)],
    "l2_norm": lambda m, p, x, y, w: [m.l2_norm(x.transpose(1, 2))],
    "add_rms_norm": lambda m, p, x, y, w: m.add_rms_norm(x, y, w),
    "add_layer_norm": lambda m, p, x, y, w: m.add_layer_norm(x, y, w, w),
    "apply_rope": lambda m, p, x, y, w: [m.apply_rope(x, y[:, :, :1], w, pairing="interleave")],
    "gathered": lambda m, p, x, y, w: [
        m.apply_rope(x, y[0, 0], y[1, 0], position_ids=p[:, None] % 4)
    ],
    "rope": lambda m, p, x, y, w: [turned(m, x, p)],
    "qk_norm_rope": lambda m, p, x, y, w: m.qk_norm_rope(x, y[:, :, :2], ROPE, p, q_weight=w),
}


def operands(dtype=torch.float32):
    """The positions, x, y and w, and the gradient that arrives at each result."""
    heads = (2, TOKENS, 4, HEAD)
    x, y, w, dy = (torch.randn(shape).to(DEVICE, dtype) for shape in (heads, heads, HEAD, heads))
    positions = torch.randint(10**6, (TOKENS,)).to(DEVICE)
    return positions, x.requires_grad_(), y.requires_grad_(), w.requires_grad_(), dy


def results_and_gradients(call, module, positions, x, y, w, dy):
    results = call(module, positions, x, y, w)
    dys = [dy.flatten()[: each.numel()].view(each.shape) for each in results]
    gradients = torch.autograd.grad(results, (x, y, w), dys, allow_unused=True)
    return [each.detach() for each in (*results, *gradients) if each is not None]


def assert_right(got, call, positions, *floats):
    wide = [each.detach().cpu().double().requires_grad_() for each in floats]
    want = results_and_gradients(call, formulas, positions.cpu(), *wide)
    for own, exact in zip(got, want, strict=True):
        assert (own.device, own.dtype) == (floats[0].device, floats[0].dtype)
        # A fusion's gradient is rounded up to three times.
        allowed = 1.5 * torch.finfo(own.dtype).eps + 2e-6
        assert (own.cpu() - exact).abs().max() <= allowed * exact.abs().max()


def captured(step):
    """A graph of a step on a side stream, and the tensors that it writes."""
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()  # for PyTorch's own first-call work
    with torch.cuda.graph(graph, stream=side):
        return graph, step()


def decode_step(m, q, k, positions, slots):
    """With each kind of number that has to become a tensor beside q."""
    caches = [q.new_zeros((20, 4, 4, HEAD), dtype=torch.float8_e4m3fn) for _ in "kv"]
    caching = {"k_cache": caches[0], "v_cache": caches[1], "k_scale": 0.25, "v_scale": 0.5}
    q_out, _ = m.qk_norm_rope(q, k, ROPE, positions, v=k, slots=slots, **caching)
    codes = m.quantize(q, Quant("uint8", scheme="asymmetric", scale=0.02, zero_point=100))
    chosen = m.quantize(k, Quant(group_size=32))
    return q_out, ROPE.shift(k, 5), caches[1], m.dequantize(codes), chosen.values, chosen.scale


def test_every_operator_has_a_cuda_kernel():
    for name in mt._operators.OPERATORS:
        for overload in ("new", "into", "untracked_new", "untracked_into"):
            assert torch._C._dispatch_has_kernel_for_dispatch_key(
                f"mortar::{name}.{overload}", "CUDA"
            )


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="this PyTorch has no CUDA")
def test_traced_calls_keep_every_tensor_on_the_gpu():
    with FakeTensorMode():
        q = torch.empty(2, TOKENS, 4, HEAD, device="cuda")
        positions, slots = (q.new_empty(n, dtype=torch.int64) for n in (TOKENS, 2 * TOKENS))
        assert all(each.is_cuda for each in decode_step(mt, q, q, positions, slots))
        refused("invalid_argument", ["cpu and cuda:0"], mt.rms_norm, q, torch.empty(HEAD))


@gpus.needs_gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no CUDA GPU")
class TestOnGpu:
    @pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
    @pytest.mark.parametrize("name", CALLS)
    def test_results_and_gradients(self, name, dtype):
        tensors = operands(dtype)
        assert_right(results_and_gradients(CALLS[name], mt, *tensors), CALLS[name], *tensors)

    @pytest.mark.parametrize("name", CALLS)
    def test_a_graph_replays_forward_and_backward_on_new_inputs(self, name):
        tensors = operands()
        graph, got = captured(lambda: results_and_gradients(CALLS[name], mt, *tensors))
        for _ in range(2):
            for tensor, new in zip(tensors, operands(), strict=True):
                tensor.detach().copy_(new.detach())
            graph.replay()
            assert_right(got, CALLS[name], *tensors)
            assert all(map(torch.equal, got, results_and_gradients(CALLS[name], mt, *tensors)))

    @pytest.mark.parametrize("module", [mt, mortar], ids=["plug-in", "base package"])
    def test_a_graph_replays_a_decode_step(self, module):
        def inputs():
            positions, q, k, *_ = operands()
            return q.detach(), k.detach(), positions, torch.randperm(80)[: 2 * TOKENS].to(DEVICE)

        tensors = inputs()
        graph, got = captured(lambda: decode_step(module, *tensors))
        for tensor, new in zip(tensors, inputs(), strict=True):
            tensor.copy_(new)
        graph.replay()
        q, k, positions, _ = on_cpu = [each.cpu() for each in tensors]
        want_q, _ = formulas.qk_norm_rope(q.double(), k.double(), ROPE, positions)
        want_k = formulas.rope(ROPE, k.double(), torch.full((TOKENS,), 5))
        for own, exact in zip(got, (want_q, want_k), strict=False):
            torch.testing.assert_close(own.cpu().double(), exact, rtol=0, atol=1e-5)
        with mortar.device("reference"):
            want = decode_step(mortar, *on_cpu)
        for own, exact in zip(got[2:], want[2:], strict=True):
            assert torch.equal(own.cpu().float(), exact.float())

    @pytest.mark.parametrize("module", [mt, mortar], ids=["plug-in", "base package"])
    def test_a_call_queues_on_the_current_stream_and_does_not_wait(self, module):
        x, side = torch.zeros(4, HEAD, device=DEVICE), torch.cuda.Stream()
        y = module.rms_norm(x.fill_(0))
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            torch.cuda._sleep(10**9)
            module.rms_norm(x.fill_(3), eps=0, out=y)
            assert not side.query()
            module.synchronize(x)
            assert side.query()
        torch.testing.assert_close(y, torch.ones_like(y))

    def test_a_bad_id_gives_a_nan_row_and_is_reported_once(self):
        x, table = torch.ones(3, 8, device=DEVICE), torch.ones(2, 8, device=DEVICE)
        ids = torch.tensor([0, 2, 0], device=DEVICE)
        y = mt.apply_rope(x, table.requires_grad_(), table.detach(), position_ids=ids)
        y.backward(torch.ones_like(y))
        refused("out_of_range", ["position_ids", "earlier call"], mt.synchronize, y)
        mt.synchronize(y)
        assert y.isnan().all(-1).tolist() == [False, True, False]
        assert table.grad.tolist() == [[2] * 8, [0] * 8]

    def test_nothing_is_copied_between_devices(self):
        x = torch.ones(1, 2, 1, HEAD, device=DEVICE)
        refused("invalid_argument", ["got cuda:0 and cpu"], mt.rms_norm, x, x.cpu())
        refused("invalid_argument", ["got cpu and cuda:0"], mt.rms_norm, x.cpu(), x)
        refused("invalid_argument", ["one device"], ROPE, x, [0, 1])

    @pytest.mark.skipif(torch.cuda.device_count() < 2, reason="there is no second GPU")
    def test_a_gpu_that_is_not_the_current_one(self):
        tensors = [each.to("cuda:1") for each in operands()]
        call = CALLS["qk_norm_rope"]
        assert_right(results_and_gradients(call, mt, *tensors), call, *tensors)
        assert torch.cuda.current_device() == 0

    def test_compiled_whole(self):
        tensors, call = operands(), CALLS["qk_norm_rope"]
        compiled = torch.compile(call, fullgraph=True)
        assert_right(results_and_gradients(compiled, mt, *tensors), call, *tensors)

    def test_a_patched_model(self):
        transformers = pytest.importorskip("transformers")
        sizes = {"vocab_size": 99, "hidden_size": 64, "intermediate_size": 64}
        config = transformers.Qwen3Config(**sizes, num_hidden_layers=2)
        model = transformers.Qwen3ForCausalLM(config).to(DEVICE)
        ids = torch.randint(99, (2, 12)).to(DEVICE)
        want = model(ids).logits
        assert len(mt.patch(model).replaced) == 15
        torch.testing.assert_close(model(ids).logits, want, rtol=0, atol=1e-4)

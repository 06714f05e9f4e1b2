"""mortar.torch's gradients, against float64 autograd of the plain formulas."""

import mortar.torch as mt
import pytest
import torch
import torch_formulas as formulas

import mortar

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("torch_seed")]

F32, F16, BF16 = DTYPES = (torch.float32, torch.float16, torch.bfloat16)
ROPES = [
    *(mt.Rope(24, pairing=pairing) for pairing in formulas.PAIRINGS),
    mt.Rope.from_ggml(24, n_dims=16, mode=8, sections=(2, 3, 3, 0), attn_factor=1.3),
]


def leaf(*shape, dtype=F32, mean=0.0):
    return (torch.randn(shape) + mean).to(dtype).requires_grad_()


def listed(result):
    return list(result) if isinstance(result, tuple) else [result]


def assert_gradients(got_from, want_from, *tensors, steps=1):
    """`steps` counts the roundings to the coarsest dtype between a gradient and dy."""
    wide = [each.detach().double().requires_grad_(each.requires_grad) for each in tensors]
    got, want = listed(got_from(*tensors)), listed(want_from(*wide))
    dys = [torch.randn_like(y) for y in got]
    coarsest = max(torch.finfo(each.dtype).eps for each in (*tensors, *got))

    def gradients(ys, inputs):
        used = [(y, dy.to(y.dtype)) for y, dy in zip(ys, dys, strict=True) if y.requires_grad]
        wanted = [each for each in inputs if each.requires_grad]
        return torch.autograd.grad([y for y, _ in used], wanted, [dy for _, dy in used])

    for own, exact in zip(gradients(got, tensors), gradients(want, wide), strict=True):
        allowed = steps * (coarsest if steps > 1 else torch.finfo(own.dtype).eps) / 2 + 2e-6
        assert (own - exact).abs().max() <= allowed * max(exact.abs().max(), 1)


def both(name, **options):
    return [
        lambda *tensors, m=module: getattr(m, name)(*tensors, **options)
        for module in (mt, formulas)
    ]


@pytest.mark.parametrize("width", [1, 2, 33, 1500])
@pytest.mark.parametrize("weight_dtype", [F32, BF16])
@pytest.mark.parametrize("dtype", DTYPES)
def test_norms(dtype, weight_dtype, width):
    x = leaf(3, 40, width, dtype=dtype)
    weight, bias = leaf(width, dtype=weight_dtype), leaf(width, dtype=weight_dtype)
    eps = 1e-6 if width > 2 else 0.1  # or the gradient is what is left of far larger terms
    assert_gradients(*both("rms_norm", eps=eps), x)
    assert_gradients(*both("rms_norm", eps=eps, weight_offset=1), x, weight)
    assert_gradients(*both("layer_norm", eps=eps), x, weight, bias)
    assert_gradients(*both("l2_norm", eps=eps), x)
    # About half of the rows are shorter than this, and none is on the kink.
    assert_gradients(*both("l2_norm", eps=1.001 * width**0.5, eps_mode="floor"), x)


def test_a_large_mean_keeps_its_gradient():
    x = (torch.randn(8, 4096) * 0.01 + 1e4).requires_grad_()
    assert_gradients(*both("layer_norm", eps=1e-12), x, leaf(4096), leaf(4096))


@pytest.mark.parametrize(
    ("weight", "bias", "axis"),
    [((4, 16), (16,), -1), ((2, 1, 1, 16), (3, 1, 16), -1), ((), (4, 1), -1), ((4, 16), (16,), 2)],
)
def test_broadcast_weights(weight, bias, axis):
    x = leaf(2, 4, 3, 16).transpose(1, 2)
    assert_gradients(*both("layer_norm", axis=axis), x, leaf(*weight), leaf(*bias))


@pytest.mark.parametrize("name", ["add_rms_norm", "add_layer_norm"])
@pytest.mark.parametrize(("dtype", "residual"), [(F32, F32), (BF16, BF16), (BF16, F32), (F16, F32)])
def test_add_and_norm(name, dtype, residual):
    tensors = (leaf(50, 96, dtype=dtype), leaf(50, 96, dtype=residual), leaf(96, dtype=dtype))
    steps = 1 if residual == F32 else 3
    assert_gradients(*both(name), *tensors, steps=steps)
    for kept in (0, 1):
        only = [lambda *t, f=f, i=kept: f(*t)[i] + 0 * t[2] for f in both(name)]
        assert_gradients(*only, *tensors, steps=3)


def test_the_sums_gradient_passes_through():
    x, residual, g = leaf(4, 64, dtype=BF16), leaf(4, 64, dtype=BF16), leaf(4, 64, dtype=BF16)
    y, total = mt.add_rms_norm(x, residual)
    for gradient in torch.autograd.grad((y, total), (x, residual), (torch.zeros_like(y), g)):
        assert torch.equal(gradient, g)


@pytest.mark.parametrize("table", ["column", "pair"])
@pytest.mark.parametrize("pairing", formulas.PAIRINGS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_rope_from_tables(dtype, pairing, table):
    for width, turned in ((128, 128), (50, 36), (2200, 2100)):
        x = leaf(2, 5, 3, width, dtype=dtype)
        entries = turned if table == "column" else turned // 2
        options = {"pairing": pairing, "table": table, "rotary_dim": turned}
        for cos, sin in (((5, 1), (5, 1)), ((2, 5, 1), (2, 1, 3)), ((), ())):
            tables = leaf(*cos, entries, dtype=dtype), leaf(*sin, entries)
            assert_gradients(*both("apply_rope", **options), x, *tables)
        ids = torch.randint(4, (2, 5, 1))
        gathered = both("apply_rope", position_ids=ids, **options)
        assert_gradients(*gathered, x, leaf(4, entries, dtype=dtype), leaf(4, entries))


@pytest.mark.parametrize("mode", range(4))
def test_ascends_modes(mode):
    def plain(*tensors):
        return formulas.apply_rope(*tensors, pairing=formulas.PAIRINGS[mode])

    tensors = leaf(2, 3, 5, 16), leaf(5, 16), leaf(5, 16)
    torch.testing.assert_close(mt.rotary_position_embedding(*tensors, mode), plain(*tensors))
    assert_gradients(lambda *each: mt.rotary_position_embedding(*each, mode), plain, *tensors)


@pytest.mark.parametrize("rope", ROPES, ids=str)
@pytest.mark.parametrize("dtype", DTYPES)
def test_rope_from_positions_and_with_the_qk_norm(dtype, rope):
    positions = torch.randint(-(10**6), 10**6, (3, 7) if rope.num_axes > 1 else (7,))
    q, k = leaf(2, 7, 4, 24, dtype=dtype), leaf(2, 7, 2, 24, dtype=dtype)
    assert_gradients(lambda x: rope(x, positions), lambda x: formulas.rope(rope, x, positions), q)

    def fused(module, **options):
        def run(q, k, q_weight=None, k_weight=None):
            weights = {"q_weight": q_weight, "k_weight": k_weight}
            return module.qk_norm_rope(q, k, rope, positions, **weights, **options)

        return run

    assert_gradients(fused(mt, norm=False), fused(formulas, norm=False), q, k)
    pair = fused(mt, weight_offset=1), fused(formulas, weight_offset=1)
    assert_gradients(*pair, q, k, leaf(24, dtype=dtype), leaf(2, 24), steps=3)
    assert_gradients(*pair, q.detach(), k.detach(), leaf(4, 24), leaf(24).detach(), steps=3)


def test_a_shift_has_no_gain_in_its_gradient():
    rope, plain = (mt.Rope.from_frequencies(4, [1, 0.1], gain=gain) for gain in (2, 1))
    delta = torch.tensor([5, 5])
    assert_gradients(
        lambda x: rope.shift(x, 5), lambda x: formulas.rope(plain, x, delta), leaf(1, 2, 3, 4)
    )


def test_statistics_and_codes_leave_the_other_results_their_gradients():
    tensors = leaf(9, 64), leaf(9, 64), leaf(64)
    assert_gradients(
        lambda *t: mt.add_layer_norm(*t, return_stats=True)[:2], formulas.add_layer_norm, *tensors
    )
    assert_gradients(lambda x, r: mt.add_rms_norm(x, r, quant="int8")[1], torch.add, *tensors[:2])
    assert not mt.layer_norm(tensors[0], return_stats=True)[1].requires_grad
    assert not mt.quantize(tensors[0]).scale.requires_grad


def test_no_tokens():
    x, weight = leaf(0, 7168), leaf(7168)
    mt.rms_norm(x, weight).sum().backward()
    assert x.grad.shape == x.shape
    assert torch.equal(weight.grad, torch.zeros(7168))


def test_weight_gradients_have_the_same_bits_on_any_threads():
    x, weight, bias, dy = leaf(3000, 512), leaf(512), leaf(512), torch.randn(3000, 512)
    before, results = torch.get_num_threads(), []
    try:
        for threads in (1, 2, 5):
            torch.set_num_threads(threads)
            results.append(torch.autograd.grad(mt.layer_norm(x, weight, bias), (weight, bias), dy))
    finally:
        torch.set_num_threads(before)
    assert all(torch.equal(torch.stack(each), torch.stack(results[0])) for each in results)


def saved_by(call):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        return call(), {each.data_ptr() for each in saved}


def test_only_what_was_read_is_saved():
    x, residual, weight = leaf(1, 8, 2, 24), leaf(1, 8, 2, 24), leaf(24)
    table, positions = torch.randn(24), torch.arange(8)
    assert saved_by(lambda: mt.layer_norm(x, weight, leaf(24)))[1] == {
        x.data_ptr(),
        weight.data_ptr(),
    }
    (_, total), saved = saved_by(lambda: mt.add_rms_norm(x, residual, weight))
    assert saved == {total.data_ptr(), weight.data_ptr()}
    assert saved_by(lambda: mt.apply_rope(x, table, table))[1] == {table.data_ptr()}
    assert saved_by(lambda: ROPES[0](x, positions))[1] == {positions.data_ptr()}
    _, saved = saved_by(lambda: mt.qk_norm_rope(x, residual, ROPES[0], positions, q_weight=weight))
    assert saved == {each.data_ptr() for each in (x, residual, weight, positions)}


def test_a_gradient_that_is_not_wanted_is_not_asked_for():
    class Spy(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if function is torch.ops.mortar.norm_backward.new:
                self.written = set(mt._options.decode(args[0]).names)
            return function(*args, **(kwargs or {}))

    for frozen, written in (
        (0, {"dweight", "dbias"}),
        (1, {"dx", "dbias"}),
        (2, {"dx", "dweight"}),
    ):
        tensors = [leaf(4, 8), leaf(8), leaf(8)]
        tensors[frozen].requires_grad_(False)
        with Spy() as spy:
            mt.layer_norm(*tensors).sum().backward()
        assert spy.written == written


def test_what_would_give_a_wrong_gradient_is_refused():
    x, weight = leaf(4, 8), leaf(8)
    with pytest.raises(mortar.InvalidArgument, match="no_grad"):
        mt.rms_norm(x, out=torch.empty(4, 8))
    with pytest.raises(mortar.Unsupported, match="other ranks"):
        mt.rms_norm(x, stats=mt.partial_stats(x, "rms"))

    data = torch.randn(4, 8)
    y = data * weight
    mt.rms_norm(data, out=data)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_a_bias_trains_without_a_weight():
    pair = [lambda x, b, m=module: m.layer_norm(x, None, b) for module in (mt, formulas)]
    assert_gradients(*pair, leaf(3, 8), leaf(8))


def test_given_codes_leave_the_sum_its_gradient():
    x, residual = leaf(3, 8), leaf(3, 8)
    codes = mt.quantize(torch.zeros(3, 8))
    assert_gradients(
        lambda x, r: mt.add_rms_norm(x, r, quant="int8", out=codes)[1], torch.add, x, residual
    )
    assert torch.equal(codes.values, mt.rms_norm(x + residual, quant="int8").values)


def test_a_rescaled_product_trains_its_scales_and_its_bias():
    codes = mt.quantize(torch.randn(3, 16), mortar.Quant(scheme="asymmetric"))
    weight = torch.randint(-127, 128, (16, 5), dtype=torch.int32)
    product, sums = codes.values.int() @ weight, weight.sum(0, dtype=torch.int32)

    def rescaled(scale, weight_scale, bias):
        x = mortar.Quantized(codes.values, scale, codes.zero_point)
        return mt.rescale(product, x, weight_scale, weight_sums=sums, bias=bias)

    def multiplied(scale, weight_scale, bias):
        return ((codes.values.double() - codes.zero_point) * scale) @ (weight * weight_scale) + bias

    assert_gradients(rescaled, multiplied, codes.scale.requires_grad_(), leaf(5), leaf(5), steps=4)

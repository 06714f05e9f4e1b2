"""mortar.torch's functions beside the base package's, and its operators under torch's checks."""

import pickle
from functools import partial

import mortar.torch as mt
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.checkpoint import checkpoint

import mortar
from measures import refused
from mortar import Quant, Quantized

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("torch_seed")]

ROPES = {
    module.__name__: module.Rope(16, pairing="interleave_half", rotary_dim=12)
    for module in (mortar, mt)
}
GROUPS = Quant("uint8", scheme="asymmetric", group_size=8, code_sums=True)
STATIC = Quant("fp8_e4m3", scale=0.02)
POSITIONS = torch.tensor([3, 1, 4, 1, 5])


def flat(result):
    """Every tensor in a result."""
    unpacked = tree_map(
        lambda each: list(vars(each).values()) if isinstance(each, Quantized) else each, result
    )
    return [each for each in tree_leaves(unpacked) if isinstance(each, torch.Tensor)]


def cached(m, x, y, w):
    k_cache, v_cache = x.new_zeros(3, 4, 3, 16), torch.zeros(3, 4, 3, 16, dtype=torch.float8_e4m3fn)
    caches = {"v": x, "k_cache": k_cache, "v_cache": v_cache, "v_scale": 0.1}
    slots = [7, 6, 5, 4, 3, 2, 1, 0, -1, 11]
    return (
        m.qk_norm_rope(x, y, ROPES[m.__name__], POSITIONS, k_weight=w, slots=slots, **caches),
        k_cache,
        v_cache,
    )


def in_place(m, x, y, w):
    x, y = x * 1, y * 1
    m.add_rms_norm(x, y, w, out=x, residual_out=y)
    m.apply_rope(x, w, w, out=x)
    ROPES[m.__name__](y, POSITIONS, out=y)
    m.qk_norm_rope(x, y, ROPES[m.__name__], POSITIONS, out=(x, y))
    return m.add(x, y, out=y), m.l2_norm(x, out=x)


def split(m, x, y, w):
    stats = m.combine_stats([m.partial_stats(each, "layer") for each in (x, y)])
    return m.layer_norm(x, w, stats=stats), m.quantize(
        x, stats=m.partial_stats(y, "range", smooth=w)
    )


# Each takes the package, two tensors of heads, and a row.
DIFFERENTIABLE = {
    "rms_norm": lambda m, x, y, w: (m.rms_norm(x, w, rounding="before_weight"), m.rms_norm(y)),
    "layer_norm": lambda m, x, y, w: m.layer_norm(x, w, y[0, 0], axis=2, out_dtype="f32"),
    "l2_norm": lambda m, x, y, w: m.l2_norm(x, 4.0, eps_mode="floor"),
    "add": lambda m, x, y, w: m.add(x, y.float()),
    "add_rms_norm": lambda m, x, y, w: m.add_rms_norm(x, y, w, weight_offset=1),
    "add_layer_norm": lambda m, x, y, w: m.add_layer_norm(x, y.float(), w, w),
    "apply_rope": lambda m, x, y, w: m.apply_rope(x, y[:, :, :1], w, pairing="quarter"),
    "gathered": lambda m, x, y, w: m.apply_rope(x, y[0, 0], y[1, 0], position_ids=[2, 0, 2]),
    "rope": lambda m, x, y, w: ROPES[m.__name__](x.transpose(1, 2), POSITIONS, layout="bhsd"),
    "shift": lambda m, x, y, w: ROPES[m.__name__].shift(x, -3),
    "qk_norm_rope": lambda m, x, y, w: m.qk_norm_rope(
        x, y[:, :, :1], ROPES[m.__name__], POSITIONS, q_weight=w
    ),
}
CALLS = DIFFERENTIABLE | {
    "statistics": lambda m, x, y, w: m.add_layer_norm(x, y, w, return_stats=True),
    "quantising norm": lambda m, x, y, w: m.add_rms_norm(x, y, w, quant=GROUPS),
    "quantize": lambda m, x, y, w: (m.quantize(x, smooth=w), m.quantize(y, STATIC)),
    "choose_qparams": lambda m, x, y, w: m.choose_qparams(x, GROUPS),
    "dequantize": lambda m, x, y, w: m.dequantize(m.quantize(x, GROUPS), torch.float16),
    "tables": lambda m, x, y, w: ROPES[m.__name__].tables(POSITIONS, table="pair", dtype="bf16"),
    "cached": cached,
    "in place": in_place,
    "split": split,
}


def operands(requires_grad=False):
    shapes = (2, 5, 3, 16), (2, 5, 3, 16), (16,)
    return [torch.randn(shape).bfloat16().requires_grad_(requires_grad) for shape in shapes]


def assert_same(got, want):
    assert len(flat(got)) == len(flat(want)) > 0
    for own, other in zip(flat(got), flat(want), strict=True):
        assert own.dtype == other.dtype
        assert torch.equal(own.double(), other.double())


@pytest.mark.parametrize("name", CALLS)
def test_the_bits_are_the_base_packages_in_any_mode(name):
    tensors = operands()
    want = CALLS[name](mortar, *tensors)
    assert_same(CALLS[name](mt, *tensors), want)
    for mode in (torch.inference_mode(), torch.autocast("cpu", torch.float16)):
        with mode:
            assert_same(CALLS[name](mt, *tensors), want)
    if name in DIFFERENTIABLE:
        assert_same(CALLS[name](mt, *(each.requires_grad_() for each in tensors)), want)


def test_every_function_of_the_base_package_is_there():
    functions = {name for name in mortar.__all__ if hasattr(getattr(mortar, name), "__code__")}
    elsewhere = {"device", "devices", "isas", "get_num_threads", "set_num_threads"}
    assert functions - elsewhere <= set(mt.__all__)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.namespace == "mortar":
            self.calls.append((function, args))
        return function(*args, **(kwargs or {}))


def backward(result):
    sum(each.float().square().sum() for each in flat(result)).backward()


def recorded_calls():
    """A call of each operator, as the functions make them."""
    with Recorder() as recorder:
        for call in CALLS.values():
            call(mt, *operands())
        for call in DIFFERENTIABLE.values():
            backward(call(mt, *operands(requires_grad=True)))
        x, y, _ = operands()
        torch.ops.mortar.apply_rope_qk_no_grad(x, y, x[:, 0], y[:, 0], 1, 0, 0, 2)  # for patch()
    return recorder.calls


@pytest.mark.parametrize("name", mt._operators.FAKE_KERNELS)
def test_opcheck(name):
    calls = [
        (op, args) for op, args in recorded_calls() if op is getattr(torch.ops.mortar, name).default
    ]
    assert calls

    def fresh(each):
        if not isinstance(each, torch.Tensor):
            return each
        return (
            each.detach()
            .clone()
            .nan_to_num()
            .requires_grad_(name in mt._operators.FUNCTIONAL and each.is_floating_point())
        )

    checked = 0  # opcheck can't compare fp8
    for operator, arguments in calls:
        if all(getattr(each, "dtype", None) != torch.float8_e4m3fn for each in arguments):
            torch.library.opcheck(operator, tree_map(fresh, arguments))
            checked += 1
    assert checked > 0


def test_every_registered_operator_has_a_fake_kernel():
    registered = {
        name for name in torch._C._dispatch_get_all_op_names() if name.startswith("mortar::")
    }
    assert registered == {f"mortar::{name}" for name in mt._operators.FAKE_KERNELS}


def test_inference_takes_the_operators_without_autograd():
    with Recorder() as recorder, torch.no_grad():
        for call in DIFFERENTIABLE.values():
            call(mt, *operands(requires_grad=True))
    assert all(op.name().endswith("_no_grad") for op, _ in recorder.calls)


@pytest.mark.parametrize("dynamic", [False, True])
def test_inductor_compiles_every_call_whole(dynamic):
    def run(*tensors):
        return [flat_in_graph(call(mt, *tensors)) for call in CALLS.values()]

    def flat_in_graph(result):
        if isinstance(result, Quantized):
            return result.values, result.scale, result.zero_point
        return [flat_in_graph(each) for each in result] if isinstance(result, tuple) else result

    torch.compiler.reset()
    tensors = operands()
    assert_same(torch.compile(run, fullgraph=True, dynamic=dynamic)(*tensors), run(*tensors))


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_inductor_compiles_the_backward_pass_too(name):
    def run(*tensors):
        return DIFFERENTIABLE[name](mt, *tensors)

    torch.compiler.reset()
    tensors = [each.float().requires_grad_() for each in operands()]
    results = []
    for function in (torch.compile(run, fullgraph=True), run):
        ys = flat(function(*tensors))
        results.append((ys, torch.autograd.grad(ys, tensors, ys, allow_unused=True)))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_checkpointing_gives_the_same_gradients(name):
    tensors, results = operands(requires_grad=True), []
    for run in (
        DIFFERENTIABLE[name],
        partial(checkpoint, DIFFERENTIABLE[name], use_reentrant=False),
    ):
        ys = flat(run(mt, *tensors))
        results.append(torch.autograd.grad(ys, tensors, ys, allow_unused=True))
    assert_same(*results)


def test_a_model_trains_under_autocast_as_torchs_own_does():
    x, results = torch.randn(6, 32), []
    for package in (torch.nn, mt):
        torch.manual_seed(0)
        model = torch.nn.Sequential(
            package.RMSNorm(32), torch.nn.Linear(32, 32), package.LayerNorm(32)
        )
        with torch.autocast("cpu", torch.bfloat16):
            y = model(x)
        y.backward(x.to(y.dtype))
        results.append((y, [each.grad for each in model.parameters()]))
    torch.testing.assert_close(*results, atol=0.05, rtol=0.02)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *(
            (name, {"elementwise_affine": affine})
            for name in ("RMSNorm", "LayerNorm")
            for affine in (False, True)
        ),
        ("LayerNorm", {"bias": False, "eps": 0.1}),
    ],
)
@pytest.mark.parametrize("shape", [8, (3, 8)])
def test_modules_load_the_state_of_torchs_own(name, options, shape):
    stock, own = (getattr(package, name)(shape, **options) for package in (torch.nn, mt))
    for parameter in stock.parameters():
        torch.nn.init.normal_(parameter)
    own.load_state_dict(stock.state_dict())
    x = torch.randn(2, 3, 8) * 1e-3
    torch.testing.assert_close(pickle.loads(pickle.dumps(own))(x), stock(x))
    refused("invalid_shape", [f"{name}: x must end in"], own, x[..., :4])


def test_a_module_with_an_offset_starts_as_the_plain_norm():
    x = torch.randn(2, 8)
    assert torch.equal(mt.RMSNorm(8, weight_offset=1)(x), mt.RMSNorm(8)(x))


def test_ropes_of_either_package_work_and_pickle_as_they_are():
    x = torch.randn(1, 5, 1, 16)
    assert type(pickle.loads(pickle.dumps(ROPES["mortar.torch"]))) is mt.Rope
    assert_same(*(mt.qk_norm_rope(x, x, rope, POSITIONS) for rope in ROPES.values()))
    # More than the operators keep at once.
    for base in (*range(2, 40), 2):
        assert_same(mt.Rope(16, base=base)(x, POSITIONS), mortar.Rope(16, base=base)(x, POSITIONS))


@pytest.mark.parametrize("requires_grad", [False, True])
def test_errors_are_the_base_packages(requires_grad):
    x = torch.ones(2, 8, requires_grad=requires_grad)
    refused(
        "invalid_shape",
        ["rms_norm: weight must broadcast to shape (2, 8)"],
        mt.rms_norm,
        x,
        x[0, :7],
    )
    refused(
        "unsupported_dtype", ["layer_norm: x must be f32, f16 or bf16"], mt.layer_norm, x.double()
    )
    refused(
        "invalid_argument", ["rounding must be one of 'once'"], mt.rms_norm, x, x, rounding="twice"
    )
    refused("invalid_argument", ["must be a tensor, got list"], mt.l2_norm, [1.0])
    refused("invalid_argument", ["residual must be a tensor"], mt.add_rms_norm, x, None)
    refused(
        "invalid_argument", ["mode must be from 0 to 3"], mt.rotary_position_embedding, x, x, x, 4
    )
    refused("invalid_shape", ["at most 8 axes"], mt.rms_norm, x.view(*[1] * 7, 2, 8))
    refused("out_of_range", ["position_ids", "got 2"], mt.apply_rope, x, x, x, position_ids=[0, 2])
    refused(
        "unsupported_dtype",
        ["positions must be int32"],
        mt.Rope(8),
        x[:, None],
        [0.5, 1],
        layout="thd",
    )
    refused("invalid_argument", ["must be a tensor, got NoneType"], mt.rms_norm, None)
    refused("invalid_argument", ["one device, got cpu and meta"], mt.rms_norm, x, x.to("meta"))
    refused("unsupported", ["on the CPU"], mt.rms_norm, x.to_sparse())
    refused(
        "out_of_range", ["quant_min must be below"], mt.quantize, x, Quant(quant_min=5, quant_max=5)
    )

"""mortar.torch's functions beside the base package's, and its operators under torch's checks."""

import inspect
import pickle
from functools import partial

import mortar.torch as mt
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map
from torch.utils.checkpoint import checkpoint
from torch_calls import CALLS, DIFFERENTIABLE, POSITIONS, ROPES, assert_same, flat, operands

import mortar
from measures import refused
from mortar import Quant, Quantized

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("torch_seed")]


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


def test_the_two_packages_have_the_same_functions_and_signatures():
    functions = {name for name in mortar.__all__ if hasattr(getattr(mortar, name), "__code__")}
    elsewhere = {"device", "devices", "isas", "get_num_threads", "set_num_threads"}
    pairs = [(getattr(mt, name), getattr(mortar, name)) for name in functions - elsewhere]
    pairs += [
        (vars(mt.Rope)[name], vars(mortar.Rope)[name]) for name in ("__call__", "shift", "tables")
    ]
    assert len(pairs) == 22
    for own, base in pairs:
        signatures = [inspect.signature(each) for each in (own, base)]
        described = [
            [(p.name, p.kind, p.default) for p in s.parameters.values()] for s in signatures
        ]
        if own is not mt.cross_entropy:  # whose reduction and gradient only PyTorch has
            assert described[0] == described[1]
        assert signatures[0].return_annotation not in ("Any", inspect.Signature.empty)
        assert len(own.__doc__) > 60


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
    return recorder.calls


@pytest.mark.parametrize("name", mt._operators.OPERATORS)
def test_opcheck(name):
    operator = mt._operators.OPERATORS[name]
    calls = [(op, args) for op, args in recorded_calls() if op in (operator.new, operator.into)]
    has_gradient = name in ("norm", "add", "apply_rope", "rope", "qk_norm_rope")

    def fresh(trains, each):
        if not isinstance(each, torch.Tensor):
            return each
        if name == "cross_entropy" and not each.is_floating_point():
            return each.clamp(min=0)  # an ignored row's statistics hold a NaN
        return (
            each.detach().clone().nan_to_num().requires_grad_(trains and each.is_floating_point())
        )

    checked = 0
    for op, (text, *tensors) in calls:
        has_fp8 = "fp8" in text or any("float8" in str(t.dtype) for t in flat(tensors))
        if not has_fp8:  # which opcheck can't compare
            trains = (
                has_gradient and op is operator.new and len(tensors) < 5 and "quant" not in text
            )
            torch.library.opcheck(op, (text, *tree_map(partial(fresh, trains), tensors)))
            checked += 1
    assert checked > 0


def test_nothing_that_records_a_call_sees_an_untracked_operator():
    assert {op._overloadname for op, _ in recorded_calls()} == {"new", "into"}


def test_a_plain_call_takes_no_trip_through_pythons_autograd(monkeypatch):
    for operator in mt._operators.OPERATORS.values():
        for name in ("new", "into", "with_gradient"):
            monkeypatch.setattr(operator, name, None)
    with torch.no_grad():
        assert all(flat(call(mt, *operands(requires_grad=True))) for call in CALLS.values())


@pytest.mark.parametrize("dynamic", [False, True])
def test_inductor_compiles_every_call_whole(dynamic):
    def run(*tensors):
        return [flat_in_graph(call(mt, *tensors)) for call in CALLS.values()]

    def flat_in_graph(result):
        if isinstance(result, Quantized):
            return result.values, result.scale, result.zero_point, result.outer_scale
        is_sequence = isinstance(result, (tuple, list))
        return [flat_in_graph(each) for each in result] if is_sequence else result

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
        "unsupported_dtype",
        ["layer_norm: x must be f32, f16 or bf16, got torch.float64"],
        mt.layer_norm,
        x.double(),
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
    refused("unsupported", ["x must be dense, got torch.sparse_coo"], mt.rms_norm, x.to_sparse())
    refused("unsupported", ["weight must be dense"], mt.layer_norm, x, x.to_sparse())
    refused(
        "invalid_argument", ["rms_norm: eps must be a number, got None"], mt.rms_norm, x, x, None
    )
    refused("invalid_argument", ["axis must be an integer, got 1.5"], mt.layer_norm, x, axis=1.5)
    refused("out_of_range", ["l2_norm: eps must be 0 or at least"], mt.l2_norm, x, 1e-60)
    refused(
        "out_of_range", ["group_size must fit in 64 bits"], mt.quantize, x, Quant(group_size=2**63)
    )
    refused(
        "out_of_range", ["quant_min must be below"], mt.quantize, x, Quant(quant_min=5, quant_max=5)
    )


def test_the_layer_norm_module_gives_the_strides_of_torchs_own():
    x = torch.randn(2, 16, 9).transpose(1, 2)
    torch.testing.assert_close(mt.LayerNorm(16)(x), torch.nn.LayerNorm(16)(x), check_stride=True)


def test_an_eps_in_a_tensor_is_read_at_each_call():
    x, eps = torch.ones(4), torch.tensor(3.0)
    assert mt.rms_norm(x, eps=eps)[0] == 0.5
    assert mt.rms_norm(x, eps=eps.fill_(15))[0] == 0.25


def test_inductor_writes_a_view_at_a_symbolic_offset():
    def run(k, caches):
        mt.write_cache(k, 2 * k, k_cache=caches[0], v_cache=caches[1], slots=torch.arange(3))

    torch.compiler.reset()
    k, caches = torch.randn(1, 3, 5, 8), torch.zeros(2, 4, 6, 5, 8)
    torch.compile(run, fullgraph=True, dynamic=True)(k, caches)
    assert torch.equal(caches[:, 0, :3], torch.cat((k, 2 * k)))
    assert not caches[:, 1:].any()

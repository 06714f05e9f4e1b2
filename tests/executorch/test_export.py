"""What `export` keeps as Mortar's operators, and what it leaves."""

import mortar.torch as mt
import pytest
import torch
import torch.nn.functional as F
from host import Function, assert_rounded, assert_same_bytes, program_of, run
from mortar.executorch import export
from torchao.quantization import MappingType, choose_qparams_affine, quantize_affine

import mortar
from measures import quantisation_rows

pytestmark = pytest.mark.usefixtures("torch_seed")


def kept(function, *inputs):
    """The operators of Mortar's in the program, which must give the function's results."""
    program = export(Function(function), inputs)
    torch.testing.assert_close(
        program.module()(*[x.clone() for x in inputs]), function(*[x.clone() for x in inputs])
    )
    graphs = [each.graph for each in program.graph_module.modules() if hasattr(each, "graph")]
    targets = [str(node.target) for graph in graphs for node in graph.nodes]
    return [target for target in targets if "mortar" in target]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_gated_activations(dtype):
    def gates(x):
        gate, up = x[..., :40], x[..., 40:]
        return F.silu(gate) * up, up * F.gelu(gate), F.gelu(gate, approximate="tanh") * up

    x = torch.randn(9, 2, 80).to(dtype)
    program = program_of(gates, x, export=export, rows=9)
    for rows in (9, 1):
        outputs = run(program, x[:rows], activate=3)
        for got, want in zip(outputs, gates(x[:rows].double()), strict=True):
            assert_rounded(got, want, roundings=2)


def overwrites_its_gate(x, up):
    activated = F.silu(x)
    x.zero_()
    return activated * up


@pytest.mark.parametrize(
    "function",
    [
        overwrites_its_gate,
        lambda x, up: F.silu(x) * up[:1],
        lambda x, up: F.silu(x) * up.bfloat16(),
        lambda x, up: F.silu(x.double()) * up.double(),
        lambda x, up: F.silu(x) * 2,
        lambda x, up: ((activated := F.silu(x)) * up, activated),
        lambda x, up: (up * F.silu(x.T)).view(-1),
    ],
    ids=["overwritten", "broadcast", "mixed", "f64", "a number", "used twice", "other strides"],
)
def test_what_is_no_plain_gate_is_left(function):
    assert kept(function, torch.randn(4, 4), torch.randn(4, 4)) == []


def test_the_options_of_direct_calls_reach_the_kernels():
    def calls(x, up, w, cos, sin):
        ids = torch.tensor([2, 0, 1])
        return (
            mt.rms_norm(x, w, 0.1, bias=up[0, 0], weight_offset=1, axis=-2),
            mt.layer_norm(x, w, out_dtype=torch.float16),
            mt.apply_rope(
                x, cos, sin, pairing="interleave", table="pair", rotary_dim=8, position_ids=ids
            ),
            mt.activate(
                x, up, alpha=1.7, x_limit=1, activation_limit=0.6, up_limit=0.8, up_offset=2
            ),
        )

    x, up, w, cos, sin = inputs = [
        torch.randn(shape) for shape in ((2, 3, 16), (2, 3, 16), (16,), (3, 4), (3, 4))
    ]
    program = program_of(calls, *inputs, export=export)
    outputs = run(program, *inputs, rms_norm=1, layer_norm=1, apply_rope=1, activate=1)
    assert len(kept(calls, *inputs)) == 4

    x, up, w, cos, sin = (each.double() for each in inputs)
    pairs = (
        torch.view_as_complex(x[..., :8].unflatten(-1, (4, 2))) * torch.complex(cos, sin)[[2, 0, 1]]
    )
    limited = x.clamp(max=1)
    exact = (
        F.rms_norm(x, (3, 16), eps=0.1) * (w + 1) + up[0, 0],
        F.layer_norm(x, (16,), w),
        torch.cat([torch.view_as_real(pairs).flatten(-2), x[..., 8:]], -1),
        (limited * (1.7 * limited).sigmoid()).clamp(max=0.6) * (up.clamp(-0.8, 0.8) + 2),
    )
    assert outputs[1].dtype == torch.float16
    for got, want in zip(outputs, exact, strict=True):
        assert_rounded(got, want)


def test_a_call_with_no_kernel_becomes_its_formula():
    def calls(x, gate):
        return mt.l2_norm(x), mt.rms_norm(x, gate=gate), mt.rms_norm(x)

    x, gate = torch.randn(3, 16), torch.randn(3, 16)
    outputs = run(program_of(calls, x, gate, export=export), x, gate, rms_norm=1)
    normed = F.rms_norm(x.double(), (16,), eps=1e-6)
    exact = F.normalize(x.double(), dim=-1), normed * F.silu(gate.double()), normed
    for got, want in zip(outputs, exact, strict=True):
        assert_rounded(got, want)


def test_a_call_with_no_formula_is_refused():
    with pytest.raises(mortar.Unsupported, match="without `out` or `quant`, got quantize"):
        export(Function(lambda x: mt.quantize(x).values), (torch.randn(3, 16),))


def test_choose_qparams_affine_gives_torchaos_bytes(rng):
    def choices(x):
        asymmetric, block = MappingType.ASYMMETRIC, (1, 64)
        calls = [
            choose_qparams_affine(x, asymmetric, block, torch.int8),
            choose_qparams_affine(x, asymmetric, block, torch.uint8, quant_max=15, keepdim=True),
            choose_qparams_affine(
                x, asymmetric, block, torch.int32, -8, 7, 1e-3, torch.float64, torch.int8
            ),
            choose_qparams_affine(x, MappingType.SYMMETRIC, block, torch.int8, quant_min=-127),
            choose_qparams_affine(x, MappingType.SYMMETRIC_NO_CLIPPING_ERR, block, torch.int8),
        ]
        return [each for pair in calls for each in pair]

    x = torch.from_numpy(quantisation_rows(rng))
    program = program_of(choices, x, export=export, rows=len(x))
    for rows in (x, x[:5]):
        assert_same_bytes(run(program, rows, choose_qparams=5), choices(rows))
    assert len(kept(choices, x)) == 5


def test_blocks_that_are_not_rows_are_left():
    def choice(x):
        return choose_qparams_affine(x, MappingType.ASYMMETRIC, (1, 8), torch.int8)

    assert kept(choice, torch.randn(3, 16)) == []


def test_a_choice_stays_with_the_quantiser_that_it_feeds():
    def codes(x):
        params = choose_qparams_affine(x, MappingType.ASYMMETRIC, (1, 16), torch.int8)
        return quantize_affine(x, (1, 16), *params, torch.int8)

    assert kept(codes, torch.randn(3, 16)) == []


def test_the_model_is_left_as_it_was_even_by_a_failure():
    model = torch.nn.RMSNorm(8)
    before = set(vars(model))
    assert "mortar_executorch.rms_norm" in str(export(model, (torch.randn(2, 8),)).graph)
    with pytest.raises((RuntimeError, ValueError)):
        export(model, (torch.randn(2, 7),))
    assert set(vars(model)) == before

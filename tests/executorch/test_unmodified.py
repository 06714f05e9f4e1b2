"""Programs that were exported without Mortar."""

import executorch.kernels.quantized  # noqa: F401 - the out variants, for export
import numpy as np
import pytest
import torch
from host import assert_rounded, assert_same_bytes, counting, program_of, run
from runtime import execute

import mortar
from measures import quantisation_rows

pytestmark = pytest.mark.usefixtures("torch_seed")

ops = torch.ops.quantized_decomposed


@pytest.fixture
def rows(rng):
    """With ranges that lie on the threshold, have no reciprocal, or overflow f32."""
    x = quantisation_rows(rng)
    unit = x[:300] / np.abs(x[:300]).max(-1, keepdims=True)
    unit[:150, :2] = -1, 1
    sizes = [6.1e-5 * 127.5 * (1 + rng.integers(-3, 4, (300, 1)) * 2.0**-23), 1e-37, 1e-42, 3e38]
    return torch.from_numpy(np.concatenate([x, *(unit * size for size in sizes)]).astype("f"))


def test_per_token_operators_give_the_stock_bytes(stock, rows):
    def round_trip(x):
        params = ops.choose_qparams_per_token_asymmetric(x, torch.int8)
        signed = ops.quantize_per_token(x, *params, -128, 127, torch.int8)
        halves = ops.quantize_per_token(x.clamp(-6e4, 6e4).half(), *params, -128, 127, torch.int8)
        floats = [
            ops.dequantize_per_token(signed, *params, -128, 127, torch.int8, dtype)
            for dtype in (torch.float32, torch.float16)
        ]
        return *params, signed, halves, *floats

    x = rows[: len(rows) // 3 * 3].view(-1, 3, 64)
    program, calls = program_of(round_trip, x, rows=len(x)), [[x], [x[:1]], [x[-100:]]]
    with counting() as counted:
        got = execute(program, calls)
    assert counted == {
        "choose_qparams_per_token_asymmetric": 3,
        "quantize_per_token": 6,
        "dequantize_per_token": 6,
    }
    for ours, theirs in zip(got, stock(program, calls), strict=True):
        assert_same_bytes(ours, theirs)


@pytest.fixture(scope="module")
def with_given_parameters():
    def round_trip(x, *params):
        codes = ops.quantize_per_token(x, *params, 3, 200, torch.uint8)
        return codes, ops.dequantize_per_token(codes, *params, 3, 200, torch.uint8, torch.float32)

    draw = torch.Generator().manual_seed(0)
    x = torch.randint(-600, 600, (700, 200), generator=draw) / 4  # with ties
    scale = 2.0 ** torch.randint(-1, 2, (700, 1), generator=draw).double()
    scale[::2] += torch.rand(350, 1, generator=draw, dtype=torch.float64)
    inputs = x, scale, torch.randint(3, 201, (700, 1), generator=draw)
    return program_of(round_trip, *inputs), inputs


def test_given_parameters_and_bounds(stock, with_given_parameters):
    program, inputs = with_given_parameters
    got = run(program, *inputs, quantize_per_token=1, dequantize_per_token=1)
    assert_same_bytes(got, stock(program, [inputs])[0])


@pytest.mark.parametrize(
    ("index", "bad", "message"),
    [
        (1, float("nan"), "the static scale must be finite"),
        (1, 1e300, "the static scale must be finite"),
        (2, 201, "zero_point must be a whole number from 3 to 200, got 201"),
        (2, 2**32 + 5, "a zero point must fit in int16, got 4294967301"),
    ],
)
def test_a_refusal_on_any_thread_is_an_error(with_given_parameters, index, bad, message):
    program, inputs = with_given_parameters
    spoilt = [each.clone() for each in inputs]
    spoilt[index][-1] = bad
    with counting() as counted, pytest.raises(RuntimeError, match=f"0x12.*{message}"):
        execute(program, [spoilt])
    assert not counted


@pytest.mark.parametrize(("low", "high"), [(-128, 127), (-127, 127), (-8, 7), (0, 255)])
def test_the_scheme_is_the_stock_kernels_in_any_range(stock, rows, low, high):
    dtype = torch.int8 if low < 0 else torch.uint8
    x = rows[::3].contiguous()
    program = program_of(lambda row: ops.choose_qparams.tensor(row, low, high, 1e-9, dtype), x[0])
    scales, zero_points = zip(*stock(program, [[row] for row in x]), strict=True)
    want = torch.stack(scales).float(), torch.stack(zero_points).int()
    quant = mortar.Quant(dtype, scheme="executorch_cpu", quant_min=low, quant_max=high)
    for device in ("cpu", "reference"):
        with mortar.device(device):
            assert_same_bytes(mortar.choose_qparams(x, quant), want)


def layer_norms(x, w, b):
    """With the statistics: ranks 3, 2, 1 and 5, with and without parameters, and over two axes."""
    calls = [
        (x, [32], w[0], b[0]),
        (x.flatten(1), [128], w.flatten(), None),
        (x[0, 0], [32], None, b[0]),
        (x[:, None, None], [4, 32], w, b),
        (x, [4, 32], None, None),
    ]
    return [each for call in calls for each in torch.native_layer_norm(*call, 1e-3)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_layer_norm_follows_float64_at_each_size(dtype):
    x, w, b = (torch.randn(shape).to(dtype) for shape in ((600, 4, 32), (4, 32), (4, 32)))
    x += 1
    program = program_of(lambda x: layer_norms(x, w, b), x, rows=600)
    with counting() as counted:
        results = execute(program, [[x[:rows]] for rows in (600, 1, 77)])
    assert counted == {"native_layer_norm": 15}
    for rows, outputs in zip((600, 1, 77), results, strict=True):
        exact = layer_norms(x[:rows].double(), w.double(), b.double())
        for got, want in zip(outputs, exact, strict=True):
            assert got.dtype == dtype
            assert_rounded(got, want)


def test_other_dtypes_and_ranks_stay_with_the_stock_kernel(stock):
    def both(x):
        return [torch.layer_norm(each, [8]) for each in (x.double(), x.view(1, 1, 1, 1, 3, 8))]

    x = torch.randn(3, 8)
    program = program_of(both, x)
    assert_same_bytes(run(program, x), stock(program, [[x]])[0])

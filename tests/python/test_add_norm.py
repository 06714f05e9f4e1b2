"""Residual add + norm + quantise."""

import dataclasses
import itertools

import numpy as np
import pytest

import mortar
import oracle
from measures import DTYPES, FORMATS, assert_accurate, assert_same_bits, normal, ones, refused
from mortar import Quant, Quantized

pytestmark = pytest.mark.usefixtures("back_end")

NORMS = {mortar.add_rms_norm: mortar.rms_norm, mortar.add_layer_norm: mortar.layer_norm}
QUANTS = [
    *(Quant(dtype) for dtype in ("int8", "fp8_e4m3", "fp8_e5m2")),
    *(Quant(scheme=scheme, code_sums=True) for scheme in mortar._formats.Scheme.__args__[:9]),
    Quant("uint8", scheme="asymmetric", zero_point_dtype="f32", code_sums=True),
    Quant(quant_min=-8, quant_max=7),
    Quant(scale=0.01, zero_point=3, code_sums=True),
    Quant("fp8_e4m3", scale=0.002),
]


def summed(x, residual):
    return (x.astype(np.float32) + residual.astype(np.float32)).astype(residual.dtype)


def assert_same_quantized(got, want):
    assert got.group_size == want.group_size
    assert (got.code_sums is None) == (want.code_sums is None)
    for name in ("values", "scale", "zero_point", "code_sums"):
        if getattr(want, name) is not None:
            assert_same_bits(getattr(got, name), getattr(want, name))


@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize("residual_fmt", FORMATS)
def test_against_float64(rng, fmt, residual_fmt):
    x, residual = normal(rng, (3, 11, 300), fmt), normal(rng, (3, 11, 300), residual_fmt, 4)
    weight, bias = normal(rng, (2, 300), fmt)
    total = summed(x, residual)
    assert_same_bits(mortar.add(x, residual), total)
    for (y, got), want in (
        (mortar.add_rms_norm(x, residual, weight), oracle.rms_norm(total, weight, 1e-6)),
        (mortar.add_layer_norm(x, residual, weight, bias), oracle.layer_norm(total, weight, bias)),
    ):
        assert_same_bits(got, total)
        assert y.dtype == x.dtype
        assert_accurate(y, want.y)


@pytest.mark.parametrize("fused", NORMS)
@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize("residual_fmt", FORMATS)
def test_every_scheme_gives_the_bytes_of_the_separate_calls(rng, fused, fmt, residual_fmt):
    for quant, group_size in itertools.product(QUANTS, (None, 7)):
        quant = dataclasses.replace(quant, group_size=group_size)
        shape = (rng.integers(1, 6), 7 * rng.integers(1, 200))
        x, residual = normal(rng, shape, fmt), normal(rng, shape, residual_fmt)
        options = {
            "weight": normal(rng, shape[1], rng.choice(FORMATS)),
            "bias": normal(rng, shape[1], fmt) if rng.integers(2) else None,
            "weight_offset": float(rng.integers(2)),
            "rounding": str(rng.choice(["once", "before_weight"])),
            "out_dtype": str(rng.choice([fmt, "f32"])),
            "return_stats": True,
        }
        got, total, *statistics = fused(x, residual, quant=quant, **options)
        y, *want = NORMS[fused](summed(x, residual), **options)
        assert_same_bits(total, summed(x, residual))
        assert_same_quantized(got, mortar.quantize(y, quant))
        assert_same_bits(np.stack(statistics), np.stack(want))


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize(("width", "group_size"), [(5, None), (96, 32), (5000, None), (5000, 2500)])
def test_code_sums(rng, dtype, width, group_size):
    quant = Quant(dtype, scheme="asymmetric", group_size=group_size, code_sums=True)
    got = mortar.quantize(normal(rng, (2, 70, width)), quant)
    groups = got.values.reshape(*got.scale.shape, -1)
    assert_same_bits(got.code_sums, groups.sum(-1, dtype=np.int32))


def test_code_sums_are_absent_unless_asked_for_and_never_stale(rng):
    x = normal(rng, (2, 64))
    assert mortar.quantize(x).code_sums is None
    out = mortar.quantize(x, Quant(code_sums=True))
    mortar.quantize(np.abs(x), out=out)
    np.testing.assert_array_equal(out.code_sums[:, 0], out.values.sum(-1))


@pytest.mark.parametrize("swapped", [False, True])
def test_both_outputs_in_place(rng, swapped):
    x, residual = normal(rng, (2, 5, 3, 40), "bf16")
    want = mortar.add_layer_norm(x, residual, axis=1)
    out, residual_out = (residual, x) if swapped else (x, residual)
    got = mortar.add_layer_norm(x, residual, axis=1, out=out, residual_out=residual_out)
    assert (got[0] is out, got[1] is residual_out) == (True, True)
    assert_same_bits(np.stack(got), np.stack(want))


@pytest.mark.slow
def test_the_batch_size_changes_no_bit(rng, back_end):
    x, residual = (np.tile(normal(rng, (128, 4096), "bf16"), (32, 1)) for _ in range(2))
    residual = np.roll(residual.ravel(), 5).reshape(x.shape)[::-1]
    weight = normal(rng, 4096, "bf16")
    rows = 4096 if back_end == "cpu" else 600
    want = np.stack(mortar.add_rms_norm(x[:rows], residual[:rows], weight))
    for size in (1, 255, 256, 257):
        got = np.zeros_like(want)
        for first in range(0, rows, size):
            part = slice(first, min(first + size, rows))
            outputs = {"out": got[0, part], "residual_out": got[1, part]}
            mortar.add_rms_norm(x[part], residual[part], weight, **outputs)
        assert_same_bits(got, want)


X = ones(2, 8)
HALF = ones(2, 8, dtype=DTYPES["f16"])


@pytest.mark.parametrize(
    ("status", "message", "options"),
    [
        ("invalid_argument", "residual must be an array", {"residual": None}),
        (
            "invalid_argument",
            "residual must be given",
            {"residual": None, "residual_out": X.copy()},
        ),
        ("invalid_shape", "residual must have shape (2, 8), got (8,)", {"residual": ones(8)}),
        ("unsupported_dtype", "residual must be f32", {"residual": ones(2, 8, dtype=np.int8)}),
        (
            "unsupported_dtype",
            "residual_out must be f32 as the residual is",
            {"residual_out": HALF},
        ),
        ("invalid_shape", "residual_out must have shape", {"residual_out": ones(8)}),
        ("overlap", "residual_out must be exactly in place", {"residual_out": X[::-1]}),
        ("overlap", "residual_out must share no memory with out", {"out": X, "residual_out": X}),
        (
            "invalid_argument",
            "code_sums must go with an integer",
            {"quant": Quant("fp8_e4m3", code_sums=True)},
        ),
        (
            "invalid_argument",
            "out must have code_sums",
            {"quant": Quant(code_sums=True), "out": Quantized(X.astype(np.int8), ones(2, 1))},
        ),
    ],
)
@pytest.mark.parametrize("fused", NORMS)
def test_refusals(fused, status, message, options):
    refused(status, [f"{fused.__name__}: {message}"], fused, X, **{"residual": X.copy()} | options)
    assert (X == 1).all()


def test_a_sum_of_codes_that_could_overflow_is_refused():
    x = np.broadcast_to(np.float32(1), (1, 2**23 + 1))
    refused("overflow", ["at most 2^23 codes"], mortar.quantize, x, Quant(code_sums=True))

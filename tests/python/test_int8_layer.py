"""`rescale` against the product of the values that the codes stand for, and `write_cache`."""

import ml_dtypes
import numpy as np
import pytest

import mortar
from measures import assert_same_bits, refused
from mortar import Quant

ASYMMETRIC = Quant(scheme="asymmetric", code_sums=True)


def exactly(q):
    return (q.values.astype(float) - q.zero_point) * q.scale


def product_of(x, w):
    return x.values.astype(np.int32) @ w.values.astype(np.int32).T


@pytest.mark.parametrize("of_weight", ["int8", ASYMMETRIC], ids=["centred", "shifted"])
@pytest.mark.parametrize("of_x", [Quant(code_sums=True), ASYMMETRIC], ids=["centred", "shifted"])
def test_rescale_gives_the_product(back_end, rng, of_x, of_weight):
    x = mortar.quantize(rng.normal(3, 1, (2, 3, 700)).astype(np.float32), of_x)
    w = mortar.quantize(rng.normal(-2, 1, (37, 700)).astype(np.float32), of_weight)
    bias = rng.standard_normal(37).astype(np.float16)
    options = {"weight_sums": w.values.sum(1)} if of_x is ASYMMETRIC else {}
    if of_weight is ASYMMETRIC:
        options["weight_zero_point"] = w.zero_point[:, 0]
    want = exactly(x) @ exactly(w).T + bias
    got = mortar.rescale(product_of(x, w), x, w.scale[:, 0], bias=bias, **options)
    assert got.dtype == np.float32
    np.testing.assert_allclose(got, want, rtol=3e-7)
    narrow = mortar.rescale(
        product_of(x, w), x, w.scale[:, 0], bias=bias, **options, out_dtype="bf16"
    )
    assert_same_bits(narrow, got.astype(ml_dtypes.bfloat16))


def test_rescale_takes_numbers_for_a_whole_weight(back_end, rng):
    x = mortar.quantize(rng.standard_normal((4, 16)).astype(np.float32), Quant(code_sums=True))
    w = mortar.Quantized(rng.integers(0, 256, (8, 16), np.uint8), 0.25, 128)
    out = np.empty((4, 8), np.float32)
    assert mortar.rescale(product_of(x, w), x, 0.25, weight_zero_point=128, out=out) is out
    np.testing.assert_allclose(out, exactly(x) @ exactly(w).T, rtol=3e-7)


def test_rescale_refuses_what_would_be_wrong():
    rows, product = np.float32([[1, 2, 3, 4]]), np.ones((1, 3), np.int32)

    def expect(status, words, quant, given=product, **options):
        x = mortar.quantize(rows, quant)
        refused(status, ["rescale: ", words], mortar.rescale, given, x, 1.0, **options)

    expect("invalid_argument", "without weight_sums, x's zero point must be 0", ASYMMETRIC)
    expect("invalid_argument", "must go with x's code_sums", "int8", weight_zero_point=1)
    expect("invalid_shape", "x's scale must broadcast to shape (1, 1)", Quant(group_size=2))
    expect("invalid_argument", "scales in rows", Quant(scale_layout="columns"))
    expect("unsupported_dtype", "product must be int32", "int8", product.astype(np.float32))
    refused("invalid_argument", ["x must be a Quantized"], mortar.rescale, product, rows, 1.0)


@pytest.mark.parametrize("layout", ["bshd", "bhsd", "thd"])
def test_write_cache_fills_the_slots(back_end, rng, layout):
    k, v = (rng.normal(0, 3, (1, 5, 2, width)).astype(np.float32) for width in (16, 24))
    k[0, 0, 0, :3] = np.nan, np.inf, -1e9
    slots, scale = [9, -1, 0, 4, 11], np.float32([0.03125, 0.25])
    k_cache, v_cache = np.full((3, 4, 2, 16), 7, np.int8), np.full((3, 4, 2, 24), 7, np.float16)
    want = [k_cache.reshape(12, 2, 16).copy(), v_cache.reshape(12, 2, 24).copy()]
    for token in (0, 2, 3, 4):
        want[0][slots[token]] = np.nan_to_num(np.rint(k[0, token] / scale[:, None])).clip(-128, 127)
        want[1][slots[token]] = v[0, token]
    given = ({"bshd": x, "bhsd": x.swapaxes(1, 2), "thd": x[0]}[layout] for x in (k, v))
    mortar.write_cache(
        *given, k_cache=k_cache, v_cache=v_cache, slots=slots, k_scale=scale, layout=layout
    )
    assert_same_bits(k_cache.reshape(12, 2, 16), want[0])
    assert_same_bits(v_cache.reshape(12, 2, 24), want[1])


def test_write_cache_refuses_before_it_writes():
    k, cache = np.ones((1, 2, 1, 8), np.float32), np.zeros((1, 4, 1, 8), np.float16)
    for status, words, v, options in (
        ("out_of_range", "among the cache's 4 slots, got 4", None, {"slots": [0, 4]}),
        ("invalid_argument", "v must go with a v_cache", k, {}),
        ("invalid_shape", "v must have the tokens of k", k[:, :1], {"v_cache": cache.copy()}),
        ("invalid_shape", "k must have 3 axes", None, {"layout": "thd"}),
        ("invalid_argument", "k_scale must go with an fp8 or int8 cache", None, {"k_scale": 2}),
    ):
        given = {"k_cache": cache, "v_cache": None, "slots": [0, 1], **options}
        refused(status, ["write_cache: ", words], mortar.write_cache, k, v, **given)
    assert not cache.any()

from itertools import product

import numpy as np
import pytest

import mortar
import oracle
from measures import DTYPES, FORMATS, PAIRINGS, assert_accurate, assert_same_bits, normal

pytestmark = pytest.mark.usefixtures("back_end")


def tables(rng, shape, fmt="f32"):
    angle = rng.uniform(-4, 4, shape)
    return np.cos(angle).astype(DTYPES[fmt]), np.sin(angle).astype(DTYPES[fmt])


@pytest.mark.parametrize("pairing", PAIRINGS)
def test_each_operand_has_its_own_dtype(rng, pairing):
    for x_fmt, table_fmt, out in product(FORMATS, repeat=3):
        x, (cos, sin) = normal(rng, (2, 20, 8, 88), x_fmt), tables(rng, (20, 1, 88), table_fmt)
        got = mortar.apply_rope(x, cos, sin, pairing=pairing, out_dtype=out)
        assert_accurate(got, oracle.rope_table(x, cos, sin, PAIRINGS[pairing]))


@pytest.mark.parametrize("pairing", PAIRINGS)
@pytest.mark.parametrize(("width", "rotated"), [(64, 64), (80, 20), (33, 32), (2500, 2400)])
def test_partial_rotation(rng, pairing, width, rotated):
    x = normal(rng, (5, 3, width))
    cos, sin = tables(rng, (5, 1, rotated // 2))
    got = mortar.apply_rope(x, cos, sin, pairing=pairing, table="pair", rotary_dim=rotated)
    assert_accurate(got, oracle.rope_pairs(x, cos, sin, PAIRINGS[pairing]))

    cos, sin = tables(rng, (5, 1, rotated))
    turned = oracle.rope_table(x[..., :rotated], cos, sin, PAIRINGS[pairing])
    want = np.concatenate([turned, x[..., rotated:]], -1)
    assert mortar.apply_rope(x, cos, sin, pairing=pairing, rotary_dim=rotated, out=x) is x
    assert_accurate(x, want)


@pytest.mark.parametrize(
    ("shape", "table_shape"),
    [
        ((2, 3, 37), (37,)),  # BHSD
        ((2, 3, 37), (2, 1, 37)),
        ((2, 37, 3), (37, 1)),  # BSHD
        ((2, 37, 3), (2, 37, 1)),
        ((37, 2, 3), (37, 1, 1)),  # SBHD
        ((37, 2, 3), (37, 2, 1)),
        ((37, 3), (37, 1)),  # THD
        ((2, 3, 4), (2, 3, 4)),
        ((2, 3, 4), ()),
        ((), ()),
        ((2, 1, 3, 2, 2, 3, 2), (2, 1, 1, 2, 1, 3, 1)),
    ],
)
def test_tables_and_ids_broadcast(rng, shape, table_shape):
    x, (cos, sin) = normal(rng, (*shape, 32)), tables(rng, (50, 32))
    ids = rng.integers(0, 50, table_shape)
    got = mortar.apply_rope(x, cos[ids], sin[ids])
    assert_accurate(got, oracle.rope_table(x, cos[ids], sin[ids], oracle.TableMode.HALF))
    for dtype in (np.int32, np.int64):
        assert_same_bits(mortar.apply_rope(x, cos, sin, position_ids=np.array(ids, dtype)), got)


@pytest.mark.parametrize("heads", [1, 3])
@pytest.mark.parametrize("pairing", PAIRINGS)
def test_a_token_is_turned_as_if_alone_among_runs_of_ids(rng, pairing, heads):
    ids = np.r_[5:40, 39, 39, 3:0:-1, 0:9][:, None]
    x, (cos, sin) = normal(rng, (len(ids), heads, 128)), tables(rng, (40, 128))
    got = mortar.apply_rope(x, cos, sin, pairing=pairing, position_ids=ids)
    assert_accurate(got, oracle.rope_table(x, cos[ids], sin[ids], PAIRINGS[pairing]))
    spaced = np.repeat(sin[ids], 2, axis=0)[::2]
    for sines in (sin[ids], spaced):
        assert_same_bits(mortar.apply_rope(x, cos[ids], sines, pairing=pairing), got)


def test_cos_and_sin_may_differ_in_dtype_and_shape(rng):
    x = normal(rng, (4, 5, 64))
    cos, sin = normal(rng, (5, 64), "bf16"), normal(rng, (4, 1, 64), "f16")
    want = oracle.rope_table(x, cos, sin, oracle.TableMode.HALF)
    assert_accurate(mortar.apply_rope(x, cos, sin), want)


@pytest.mark.parametrize("fmt", FORMATS)
def test_each_step_is_the_formula_in_the_dtype_of_x(rng, fmt):
    x, (cos, sin) = normal(rng, (30, 4, 64), fmt), tables(rng, (30, 1, 64))
    turned = np.concatenate([-x[..., 32:], x[..., :32]], -1)
    want = x * cos.astype(x.dtype) + turned * sin.astype(x.dtype)
    assert_same_bits(mortar.apply_rope(x, cos, sin, rounding="each_step"), want)


@pytest.mark.parametrize("fmt", ["f16", "bf16"])
def test_conversions_agree_with_numpy(back_end, fmt):
    """Columns past the rotated ones are only converted."""

    def converted(values, out_dtype):
        x = np.pad(values.reshape(-1, 1 << 16), ((0, 0), (2, 0)))
        one = np.ones(2, np.float32)
        return mortar.apply_rope(x, one, one, rotary_dim=2, out_dtype=out_dtype)[:, 2:].ravel()

    every = np.arange(1 << 16, dtype=np.uint16).view(DTYPES[fmt])
    with np.errstate(over="ignore", invalid="ignore"):
        copied, numbers = converted(every, fmt), ~np.isnan(every)
        kept = numbers if back_end in ("cuda", "vulkan") else slice(None)  # they drop payloads
        assert_same_bits(copied[kept], every[kept])
        assert np.isnan(copied[~numbers]).all()
        np.testing.assert_array_equal(converted(every, "f32"), every.astype(np.float32))
        ties = (np.arange(1 << 20, dtype=np.uint32) << 12)[:, None] + np.uint32([0, 1, 4095])
        wide = ties.ravel().view(np.float32)
        got, want = converted(wide, fmt).astype(np.float32), wide.astype(DTYPES[fmt])
        np.testing.assert_array_equal(got, want.astype(np.float32))

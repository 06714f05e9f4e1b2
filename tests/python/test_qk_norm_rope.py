"""Per-head QK-norm + RoPE + KV-cache write."""

import numpy as np
import pytest

import mortar
import oracle
from measures import (
    DTYPES,
    FORMATS,
    FP8,
    PAIRINGS,
    assert_rotated,
    assert_same_bits,
    normal,
    ones,
    refused,
)
from mortar import Quant, Rope

pytestmark = pytest.mark.usefixtures("back_end")

AXES = {"bshd": (0, 1, 2, 3), "bhsd": (0, 2, 1, 3), "sbhd": (1, 0, 2, 3)}
ROPES = [
    *(Rope(32, pairing=pairing) for pairing in PAIRINGS),
    Rope(32, rotary_dim=12, angles="f32"),
    Rope.from_ggml(32, n_dims=32, mode=2, n_ctx_orig=512, freq_scale=0.25, ext_factor=1),
    Rope.from_ggml(32, n_dims=32, mode=40, sections=(6, 5, 5, 0)),
    Rope.from_ggml(32, n_dims=16, mode=24, sections=(8, 8, 0, 0)),
]


@pytest.mark.parametrize("pairing", PAIRINGS)
def test_against_float64(rng, pairing):
    q, k = normal(rng, (2, 5, 6, 64)), normal(rng, (2, 5, 2, 64))
    q_weight, k_weight = normal(rng, 64, deviation=0.1), normal(rng, (2, 64), deviation=0.1)
    positions = rng.integers(0, 10**6, 5)
    weights = {"q_weight": q_weight, "k_weight": k_weight, "weight_offset": 1}
    got = mortar.qk_norm_rope(q, k, Rope(64, pairing=pairing), positions, eps=0.01, **weights)
    angles = positions[:, None, None] * 1e4 ** (-np.arange(32) / 32)
    for y, x, weight in zip(got, (q, k), (q_weight, k_weight), strict=True):
        normed = oracle.rms_norm(x, weight, 0.01, weight_offset=1).y
        assert_rotated(
            y, oracle.rope_pairs(normed, np.cos(angles), np.sin(angles), PAIRINGS[pairing])
        )


@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize(("width", "rotated"), [(40, 40), (128, 128), (129, 128), (256, 64)])
@pytest.mark.parametrize("roundings", [("once", "once"), ("before_weight", "each_step")])
def test_the_usual_models_give_the_bytes_of_the_separate_calls(rng, roundings, width, rotated, fmt):
    """The CPU has a kernel for these alone. It must still hand over a head that f32 can't sum."""
    q, k = (normal(rng, (1, 19, heads, width), fmt) for heads in (7, 1))
    q[0, 17, 2] *= DTYPES[fmt](1 if fmt == "f16" else 1e30)
    weight = normal(rng, width, fmt)
    rope, positions = Rope(width, rotary_dim=rotated), np.arange(19)
    options = {"norm_rounding": roundings[0], "rope_rounding": roundings[1], "weight_offset": 1}
    got = mortar.qk_norm_rope(q, k, rope, positions, q_weight=weight, k_weight=weight, **options)
    for y, x in zip(got, (q, k), strict=True):
        normed = mortar.rms_norm(x, weight, weight_offset=1, rounding=roundings[0])
        assert_same_bits(y, rope(normed, positions, rounding=roundings[1]))


@pytest.mark.parametrize("layout", [*AXES, "thd"])
@pytest.mark.parametrize("fmt", FORMATS)
def test_every_rope_and_layout_gives_the_bytes_of_the_separate_calls(rng, fmt, layout):
    def laid_out(x):
        return x[0] if layout == "thd" else np.ascontiguousarray(x.transpose(AXES[layout]))

    def by_token(x):
        return (x if layout == "thd" else x.transpose(AXES[layout])).reshape(-1, 2, x.shape[-1])

    batch = 1 if layout == "thd" else 3
    for rope in ROPES:
        q, k, v = (
            laid_out(normal(rng, (batch, 21, *head), fmt)) for head in ((5, 32), (2, 32), (2, 20))
        )
        positions = rng.integers(-99, 9999, (4, batch, 21))
        positions = positions if rope.num_axes > 1 else positions[0]
        weight = normal(rng, 32, rng.choice(FORMATS))
        slots = np.where(rng.random(batch * 21) < 0.2, -1, rng.permutation(80)[: batch * 21])
        stored = rng.choice([*FORMATS, *FP8])
        scales = {"k_scale": np.float32([0.01, 0.3]), "v_scale": 0.05} if stored in FP8 else {}
        # As vLLM keeps them, with the heads before a block's offsets.
        k_cache, v_cache = (
            np.ones((10, 2, 8, width), (DTYPES | FP8)[stored]).swapaxes(1, 2) for width in (32, 20)
        )
        norm_rounding = str(rng.choice(["once", "before_weight"]))
        rope_rounding = str(rng.choice(["once", "each_step"]))

        got = mortar.qk_norm_rope(
            q,
            k,
            rope,
            positions,
            k_weight=weight,
            layout=layout,
            norm_rounding=norm_rounding,
            rope_rounding=rope_rounding,
            v=v,
            k_cache=k_cache,
            v_cache=v_cache,
            slots=slots if rng.integers(2) else slots.reshape(batch, 21),
            **scales,
        )
        for y, x, gain in zip(got, (q, k), (None, weight), strict=True):
            normed = mortar.rms_norm(x, gain, rounding=norm_rounding)
            assert_same_bits(y, rope(normed, positions, layout=layout, rounding=rope_rounding))
        for cache, x, scale in ((k_cache, got[1], "k_scale"), (v_cache, v, "v_scale")):
            heads = by_token(x)
            if stored in FP8:
                per_head = np.float32(scales[scale]).reshape(-1, 1)
                heads = mortar.quantize(heads, Quant(stored, scale=per_head)).values
            want = np.ones((80, *cache.shape[2:]), cache.dtype)
            want[slots[slots >= 0]] = heads[slots >= 0].astype(np.float32)
            assert_same_bits(cache.reshape(want.shape), want)


def test_packed_sequences_in_place_in_one_projection(rng):
    projection = normal(rng, (9, (8 + 2 + 2) * 64), "bf16")
    q, k, v = np.split(projection.reshape(9, 12, 64), [8, 10], axis=1)
    positions = [0, 1, 2, 3, 0, 1, 77, 78, 79]
    rope = Rope(64)
    want = [rope(x, positions, layout="thd") for x in (q, k)] + [v.copy()]
    caches = np.zeros((2, 1, 9, 2, 64), projection.dtype)
    got = mortar.qk_norm_rope(
        q,
        k,
        rope,
        positions,
        norm=False,
        layout="thd",
        v=v,
        k_cache=caches[0],
        v_cache=caches[1],
        slots=range(9),
        out=(q, k),
    )
    assert (got[0] is q, got[1] is k) == (True, True)
    assert_same_bits(projection, np.concatenate(want, axis=1).reshape(9, -1))
    assert_same_bits(caches[:, 0], np.stack(want[1:]))


def test_an_fp8_cache_saturates_keeps_nan_and_scales_by_one_unless_told():
    v = np.float32([500, -np.inf, np.nan, 1.0635]).reshape(1, 1, 1, 4)
    cache = np.zeros(v.shape, FP8["fp8_e4m3"])
    mortar.qk_norm_rope(v, v, Rope(4), [0], v=v, v_cache=cache, slots=[0])
    np.testing.assert_array_equal(cache.astype(np.float32).ravel(), [448, -448, np.nan, 1.125])


@pytest.mark.parametrize(("q_heads", "k_heads"), [(0, 2), (2, 0), (0, 0)])
def test_no_heads(rng, q_heads, k_heads):
    q, k = normal(rng, (1, 3, q_heads, 8)), normal(rng, (1, 3, k_heads, 8))
    cache = ones(1, 3, k_heads, 8)
    got = mortar.qk_norm_rope(q, k, Rope(8), [4, 5, 6], norm=False, k_cache=cache, slots=[0, 1, 2])
    for y, x in zip((*got, cache), (q, k, k), strict=True):
        assert_same_bits(y, Rope(8)(x, [4, 5, 6]))
    got = mortar.qk_norm_rope(q, k, Rope(8), [4, 5, 6], q_weight=ones(8), k_weight=ones(8))
    for y, x in zip(got, (q, k), strict=True):
        assert_same_bits(y, Rope(8)(mortar.rms_norm(x, ones(8)), [4, 5, 6]))


Q, K, V, CACHE = ones(2, 3, 4, 8), ones(2, 3, 2, 8), ones(2, 3, 2, 8), ones(4, 2, 2, 8)
CODES = CACHE.astype(FP8["fp8_e4m3"])
VALID = {
    "q": Q,
    "k": K,
    "rope": Rope(8),
    "positions": [1, 2, 3],
    "k_cache": CACHE,
    "slots": range(6),
    "out": (Q, K),
}


@pytest.mark.parametrize(
    ("status", "message", "options"),
    [
        ("invalid_argument", "rope must be a Rope, got NoneType", {"rope": None}),
        ("invalid_argument", "out must be a pair", {"out": Q}),
        ("invalid_shape", "q must have the 3 axes of layout thd", {"layout": "thd"}),
        (
            "invalid_shape",
            "k must have the 4 axes of layout bshd, the last of size 8",
            {"k": K[..., :6]},
        ),
        ("invalid_shape", "k must have the tokens of q", {"k": K[:1]}),
        ("invalid_shape", "positions must have shape (3,) or (2, 3) for q", {"positions": [1]}),
        (
            "invalid_shape",
            "k_weight must broadcast to shape (2, 8), got (4, 8)",
            {"k_weight": ones(4, 8)},
        ),
        (
            "invalid_argument",
            "q_weight must go with the norm",
            {"norm": False, "q_weight": ones(8)},
        ),
        ("out_of_range", "eps must", {"eps": -1}),
        ("invalid_argument", "norm_rounding must be once or", {"norm_rounding": "each_step"}),
        ("invalid_argument", "rope_rounding must be one of", {"rope_rounding": "twice"}),
        ("invalid_argument", "slots must be given", {"slots": None}),
        ("invalid_argument", "slots must go with a cache", {"k_cache": None}),
        ("invalid_shape", "slots must have shape (6,) or (2, 3)", {"slots": range(3)}),
        (
            "out_of_range",
            "slots must be -1 or among the cache's 8 slots, got 8",
            {"slots": range(3, 9)},
        ),
        (
            "out_of_range",
            "slots must be -1 or among the cache's 8 slots, got -2",
            {"slots": range(-2, 4)},
        ),
        (
            "out_of_range",
            "slots must be -1 or among the cache's 8 slots, got 4294967297",
            {"slots": [2**32 + 1] * 6},
        ),
        (
            "out_of_range",
            "slots must be -1 or among the cache's 4 slots",
            {"v": V, "v_cache": ones(2, 2, 2, 8)},
        ),
        ("invalid_argument", "v must go with a v_cache", {"v": V}),
        ("invalid_argument", "v_cache must go with v", {"v_cache": CACHE.copy()}),
        ("invalid_shape", "v must have the tokens of q", {"v": V[:, :2], "v_cache": CACHE.copy()}),
        ("invalid_shape", "k_cache must have the 4 axes", {"k_cache": CACHE[0]}),
        ("invalid_shape", "k_cache must have shape (4, 2, 2, 8)", {"k_cache": CACHE[:, :, :1]}),
        ("unsupported_dtype", "k_cache must be f32", {"k_cache": CACHE.astype(np.uint8)}),
        ("invalid_argument", "k_scale must go with an fp8 or int8 cache", {"k_scale": 2}),
        ("out_of_range", "k_scale must be finite", {"k_cache": CODES, "k_scale": 0}),
        (
            "invalid_shape",
            "k_scale must broadcast to shape (2,)",
            {"k_cache": CODES, "k_scale": ones(3)},
        ),
        ("overlap", "k_cache must share no memory with v_cache", {"v": V, "v_cache": CACHE}),
        ("overlap", "k_out must share no memory with v", {"v": K, "v_cache": CACHE.copy()}),
    ],
)
def test_refusals(status, message, options):
    refused(status, [f"qk_norm_rope: {message}"], mortar.qk_norm_rope, **VALID | options)
    assert all((array == 1).all() for array in (Q, K, CACHE))

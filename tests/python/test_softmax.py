"""Softmax and the loss, against float64."""

import numpy as np
import pytest

import mortar
from measures import FORMATS, assert_accurate, assert_same_bits, normal, ones, refused
from oracle import activations as formulas
from oracle import wide

pytestmark = pytest.mark.usefixtures("back_end")

LOSSES = [
    {},
    {"label_smoothing": 0.125, "ignore_index": 3},
    {"scale": 0.25, "softcap": 2.0, "z_loss": 2**-10},
]


@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize("width", [3, 300, 5000])
def test_softmax_against_float64(rng, fmt, width):
    x = normal(rng, (30000 // width, width), fmt, 2)
    for scale in (1, -0.375):
        want = formulas.log_softmax(wide(x) * scale)
        assert_accurate(mortar.softmax(x, scale=scale), np.exp(want))
        assert_accurate(mortar.softmax(x, scale=scale, log=True), want)


@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize("options", LOSSES)
def test_the_loss_against_float64(rng, fmt, options):
    logits, targets = normal(rng, (2, 9, 5000), fmt, 3), rng.integers(0, 5000, (2, 9))
    targets[0, :3] = options.get("ignore_index", -100)
    got = mortar.cross_entropy(logits, targets, **options)
    assert got.dtype == np.float32
    np.testing.assert_allclose(got, formulas.cross_entropy(logits, targets, **options), rtol=5e-7)
    assert_same_bits(mortar.cross_entropy(logits, targets.astype(np.int32), **options), got)


@pytest.mark.parametrize("options", LOSSES)
def test_a_vocabulary_in_shards(rng, options):
    logits, targets = normal(rng, (6, 900), "bf16", 3), np.array([0, 99, 100, 101, 500, 899])
    shared = {name: options[name] for name in ("scale", "softcap") if name in options}
    shards = {first: logits[:, first:end] for first, end in ((0, 100), (100, 101), (101, 900))}
    parts = [
        mortar.partial_stats(shard, "softmax", targets=targets, first_column=first, **shared)
        for first, shard in shards.items()
    ]
    stats = mortar.combine_stats([*parts, np.zeros_like(parts[0])])
    want = formulas.cross_entropy(logits, targets, **options)
    for shard in shards.values():
        np.testing.assert_allclose(
            mortar.cross_entropy(shard, targets, stats=stats, **options), want, rtol=5e-7
        )
    if not shared:
        joined = np.hstack(
            [mortar.softmax(shard, stats=stats, out_dtype="f32") for shard in shards.values()]
        )
        np.testing.assert_allclose(joined, np.exp(formulas.log_softmax(wide(logits))), rtol=2e-6)


def test_one_row_and_no_rows():
    assert mortar.cross_entropy(ones(4), np.array(2)) == np.float32(np.log(4))
    assert mortar.cross_entropy(ones(2, 4), [1, -100]).tolist() == [np.float32(np.log(4)), 0]
    assert mortar.cross_entropy(ones(0, 4), []).shape == (0,)


@pytest.mark.parametrize("target", [4, -1, 2**32 + 1])
def test_a_target_outside_the_vocabulary_is_refused_before_anything_is_written(target):
    out = ones(2)
    refused(
        "out_of_range",
        ["targets must", str(target)],
        mortar.cross_entropy,
        ones(2, 4),
        [0, target],
        out=out,
    )
    assert (out == 1).all()


def test_statistics_that_do_not_fit_the_loss_are_refused():
    x, targets = ones(1, 4), [1]

    def stats(*parts):
        return mortar.combine_stats([mortar.partial_stats(x, "softmax", **part) for part in parts])

    for words, given in [
        ("got several", stats({"targets": targets}, {"targets": targets})),
        ("got none", stats({}, {})),
        ("own scale and softcap", stats({"targets": targets, "scale": 3})),
        ("must be softmax statistics", mortar.partial_stats(x, "rms")),
    ]:
        refused("invalid_argument", [words], mortar.cross_entropy, x, targets, stats=given)


def test_bad_arguments_are_named():
    x = ones(2, 4)
    for status, words, targets, options in [
        ("invalid_shape", "targets must have shape (2,)", [1], {}),
        ("unsupported_dtype", "targets must be int32 or int64", ones(2), {}),
        ("out_of_range", "label_smoothing must be from 0 to 1", [1, 1], {"label_smoothing": 2}),
        ("out_of_range", "softcap must be finite and positive", [1, 1], {"softcap": 0}),
        ("out_of_range", "z_loss must be", [1, 1], {"z_loss": -1}),
        ("out_of_range", "scale must be finite", [1, 1], {"scale": np.inf}),
    ]:
        refused(status, ["cross_entropy: ", words], mortar.cross_entropy, x, targets, **options)
    refused("empty_row", ["softmax: "], mortar.softmax, ones(2, 0))
    refused(
        "invalid_argument", ["must go with kind softmax"], mortar.partial_stats, x, "rms", scale=2
    )

"""Inputs, and the contracts' measures against float64."""

import ml_dtypes
import numpy as np
import pytest

import mortar
import oracle

DTYPES = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
FORMATS = list(DTYPES)
FP8 = {"fp8_e4m3": ml_dtypes.float8_e4m3fn, "fp8_e5m2": ml_dtypes.float8_e5m2}
PAIRINGS = {mode.name.lower(): mode for mode in oracle.TableMode}


def normal(rng, shape, fmt="f32", deviation=1.0, mean=0.0):
    return rng.normal(mean, deviation, shape).astype(DTYPES[fmt])


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def format_of(array):
    return next(fmt for fmt, dtype in DTYPES.items() if array.dtype == dtype)


def assert_accurate(got, want):
    """N2. The reference back end rounds only once, so it must be all but exact."""
    fmt = format_of(got)
    assert got.shape == want.shape
    error = np.abs(got.astype(np.float64) - want)
    largest = np.abs(want).max(-1, keepdims=True)
    if mortar._devices.context().device == "reference":
        assert (error <= 0.5 * oracle.ulp(want, fmt) + 1e-13 * largest).all()
    elif fmt == "f32":
        assert (error <= 4 * oracle.ulp(largest, "f32")).all()
    else:
        assert (error <= 0.5 * oracle.ulp(want, fmt) + 4 * oracle.ulp(largest, "f32")).all()
        assert np.mean(got.astype(np.float64) == oracle.round_to(want, fmt)) >= 0.999


def assert_rotated(got, want):
    """N3, with the length of a row's longest pair bounded by its largest output."""
    assert got.shape == want.shape
    allowed = 1e-6 * np.abs(want).max(-1, keepdims=True) + 0.5 * oracle.ulp(want, format_of(got))
    assert (np.abs(got.astype(np.float64) - want) <= allowed).all()


def assert_same_bits(got, want):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    assert got.tobytes() == want.tobytes()


def refused(status, words, call, *arguments, **options):
    with pytest.raises(mortar.Error) as raised:
        call(*arguments, **options)
    error = raised.value
    assert error.status == status
    assert isinstance(
        error, mortar.Unsupported if status == "unsupported" else mortar.InvalidArgument
    )
    for word in words:
        assert word in str(error)
    return error


def quantisation_rows(rng):
    """Ordinary, one-sided, zero, tiny and tie-heavy rows."""
    x = normal(rng, (1000, 64)) * (10.0 ** rng.uniform(-9, 4, (1000, 1))).astype(np.float32)
    ties = rng.integers(-255, 256, (200, 64)).astype(np.float32) / 2
    ties[:, :2] = -127.5, 127.5
    balanced = np.concatenate([x[:100, :32], -x[:100, :32]], axis=1)
    tiny = x[:50] / np.abs(x[:50]).max(-1, keepdims=True) * np.float32(1e-33)
    return np.concatenate([x, np.abs(x[:100]), -np.abs(x[:100]), ties, balanced, 0 * x[:1], tiny])

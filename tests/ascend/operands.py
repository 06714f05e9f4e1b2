"""Inputs in awkward places, and the contract's bounds on outputs."""

import numpy as np
from c_abi import FLOATS

from oracle import round_to, ulp


def normal(rng, shape, fmt):
    return rng.normal(size=shape).astype(FLOATS[fmt])


def format_of(array):
    return next(fmt for fmt, dtype in FLOATS.items() if array.dtype == dtype)


def scattered(rng, array):
    """The same values at an odd address, with axes in any order and direction, amid 0xFF bytes."""
    rank = array.ndim
    order = [*rng.permutation(rank - 1), rank - 1]
    gaps = rng.integers(1, 4, rank)
    parent = np.empty([array.shape[axis] + gaps[axis] for axis in order], array.dtype)
    parent.view(np.uint8)[...] = 0xFF
    view = parent.transpose(np.argsort(order))[tuple(slice(1, 1 + size) for size in array.shape)]
    view = np.flip(view, [axis for axis in range(rank - 1) if rng.random() < 0.2])
    view[...] = array
    return view


def assert_nothing_around(view):
    """Of one from `scattered`, which this wipes."""
    view.view(np.uint8)[...] = 0xFF
    assert (view.base.view(np.uint8) == 0xFF).all()


def assert_same_bits(got, want):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    assert got.tobytes() == want.tobytes()


def assert_within(got, want, allowed):
    """`allowed` is before the store's rounding. `want` is the reference's, so it has been rounded
    to f32, and that half ulp is taken off the allowance."""
    fmt, wide = format_of(got), want.astype(np.float64)
    rounding = 0 if fmt == "f32" else 0.5 * ulp(wide, fmt)
    error = np.abs(got.astype(np.float64) - wide)
    assert (error <= allowed - 0.5 * ulp(wide, "f32") + rounding).all()


def assert_n2(got, want, size):
    assert_within(got, want, 4 * ulp(size, "f32"))


def share_correctly_rounded(got, want):
    return np.mean(got.astype(np.float64) == round_to(want, format_of(got)))


def largest(array):
    return np.abs(array.astype(np.float64)).max(-1, keepdims=True)

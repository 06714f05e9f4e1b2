"""The host's rounding mode changes no result, not even by how an option becomes an f32."""

import ctypes
import ctypes.util
import platform
from contextlib import contextmanager

import numpy as np
import pytest

import mortar

UPWARD = {"x86_64": 0x800, "aarch64": 0x400000}.get(platform.machine())
pytestmark = pytest.mark.skipif(UPWARD is None, reason="this CPU's FE_UPWARD is not known")


@contextmanager
def rounding_upward():
    library = ctypes.CDLL(ctypes.util.find_library("m"))
    assert library.fesetround(UPWARD) == 0
    try:
        yield
    finally:
        library.fesetround(0)


def test_options_and_numbers(rng):
    x = (rng.normal(size=(50, 64)) * 1e-3).astype(np.float32)

    def run():
        codes = mortar.quantize(x, mortar.Quant(scale=1e-5, zero_point=0))
        floored = mortar.quantize(x, mortar.Quant(eps=0.7))
        y = mortar.rms_norm(x, x, 1e-6, weight_offset=0.7)
        return [each.tobytes() for each in (y, codes.scale, codes.values, floored.scale)]

    want = run()
    with rounding_upward():
        got = run()
    assert got == want


@pytest.mark.slow
def test_the_torch_plug_in(rng):
    torch, plug_in = pytest.importorskip("torch"), pytest.importorskip("mortar.torch")
    x = torch.from_numpy((rng.normal(size=(50, 64)) * 1e-3).astype(np.float32))

    def run(package):
        return package.rms_norm(x, eps=1.3e-6), package.quantize(x, mortar.Quant(scale=0.7)).scale

    with rounding_upward():
        got = run(plug_in)
    assert all(map(torch.equal, got, run(mortar)))

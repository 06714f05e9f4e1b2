"""What may be passed as an array, and what comes back."""

import sys

import numpy as np
import pytest

import mortar
from measures import FORMATS, assert_same_bits, normal


class Foreign:
    """An array from a library that Mortar has never heard of."""

    def __init__(self, source):
        self.source = source

    def __dlpack__(self, **options):
        return self.source.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.source.__dlpack_device__()


class WithNamespace(Foreign):
    def __array_namespace__(self):
        return WithNamespace

    @classmethod
    def from_dlpack(cls, source):
        return cls(source)


def test_any_dlpack_array_is_read_and_written_where_it_lies(rng):
    x, weight = normal(rng, (6, 40))[::2], normal(rng, 40)
    want = mortar.rms_norm(x, weight)
    assert_same_bits(mortar.rms_norm(Foreign(x), Foreign(weight)), want)
    wrapped = Foreign(x)
    assert mortar.rms_norm(wrapped, weight, out=wrapped) is wrapped
    assert_same_bits(x, want)


def test_results_are_of_the_input_kind(rng):
    x = normal(rng, (3, 40))
    y, inv_std = mortar.rms_norm(WithNamespace(x), return_stats=True)
    assert type(y) is type(inv_std) is WithNamespace
    assert_same_bits(np.from_dlpack(y), mortar.rms_norm(x))
    quantized = mortar.quantize(WithNamespace(x), "fp8_e4m3")
    back = mortar.dequantize(quantized)
    assert_same_bits(np.from_dlpack(back), mortar.dequantize(mortar.quantize(x, "fp8_e4m3")))


def test_a_read_only_array_is_only_read(rng):
    x = normal(rng, (3, 40))
    x.flags.writeable = False
    assert_same_bits(mortar.l2_norm(Foreign(x)), mortar.l2_norm(x.copy()))
    with pytest.raises(mortar.InvalidArgument, match="out must be writable"):
        mortar.l2_norm(x.copy(), out=Foreign(x))


def test_no_rows():
    x = np.empty((0, 7168), np.float16)
    assert mortar.layer_norm(x, return_stats=True)[1].shape == (0, 1)
    assert mortar.dequantize(mortar.quantize(x)).shape == (0, 7168)
    assert mortar.Rope(128)(x.reshape(0, 56, 128), [], layout="thd").shape == (0, 56, 128)


def test_an_empty_batch_returns_at_once_however_long_its_other_axes():
    def empty(width):
        row = np.zeros(width, np.float32)
        return np.lib.stride_tricks.as_strided(row, (2**40, 0, width), (32, 32, 4))

    assert mortar.rms_norm(empty(4), stats=empty(8)).shape == (2**40, 0, 4)


@pytest.mark.parametrize("name", ["bf16", "bfloat16", "torch.bfloat16"])
def test_dtype_names(name):
    assert mortar.l2_norm(np.ones(4, np.float32), out_dtype=name).dtype.name == "bfloat16"


def test_calls_keep_no_reference(rng):
    x = normal(rng, (3, 40))
    before = sys.getrefcount(x)
    for _ in range(10):
        mortar.rms_norm(Foreign(x), out=x)
        with pytest.raises(mortar.Error):
            mortar.rms_norm(x, eps=-1)
    assert sys.getrefcount(x) == before


@pytest.mark.slow
class TestTorch:
    @pytest.fixture
    def torch(self):
        return pytest.importorskip("torch")

    @pytest.mark.parametrize("fmt", FORMATS)
    def test_tensors_give_the_bits_of_arrays(self, torch, rng, fmt):
        x, rope = normal(rng, (2, 5, 3, 64), fmt), mortar.Rope(64)
        tensor = torch.from_numpy(x.astype(np.float32)).to(getattr(torch, x.dtype.name))
        for call in (
            lambda x, _: mortar.rms_norm(x, x[0, 0, 0]),
            lambda x, _: mortar.layer_norm(x[:, ::2], return_stats=True)[2],
            lambda x, positions: rope(x.swapaxes(1, 2), positions, layout="bhsd"),
            lambda _, positions: rope.tables(positions, dtype=fmt)[1],
            lambda x, _: mortar.quantize(x, "fp8_e4m3").values,
            lambda x, _: mortar.dequantize(mortar.quantize(x, "fp8_e5m2"), x.dtype),
        ):
            got, want = call(tensor, torch.arange(5)), call(x, np.arange(5))
            assert got.dtype == getattr(torch, want.dtype.name)
            np.testing.assert_array_equal(got.float().numpy(), want.astype(np.float32))

    def test_in_place_and_empty(self, torch):
        x = torch.full((4, 8), 3.0)
        assert mortar.rms_norm(x, eps=0, out=x) is x
        assert (x == 1).all()
        assert mortar.rms_norm(torch.empty(0, 8)).shape == (0, 8)

    def test_a_gradient_is_never_dropped_silently(self, torch):
        x, weight = torch.ones(2, 8), torch.nn.Parameter(torch.full((8,), 2.0))
        with pytest.raises(mortar.InvalidArgument, match=r"weight must .*no_grad"):
            mortar.rms_norm(x, weight)
        with torch.no_grad():
            assert (mortar.rms_norm(x, weight, eps=0) == 2).all()

    def test_what_is_refused(self, torch):
        with pytest.raises(mortar.Unsupported, match="on the CPU or on CUDA, got meta"):
            mortar.rms_norm(torch.ones(2, 8, device="meta"))
        with pytest.raises(mortar.InvalidArgument, match="float64"):
            mortar.rms_norm(torch.ones(2, 8, dtype=torch.float64))
        with pytest.raises(mortar.Unsupported, match="negated"):
            mortar.rms_norm(torch.ones(2, 8, dtype=torch.complex64).conj().imag)

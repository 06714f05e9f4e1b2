"""The base package on arrays that lie on a CUDA device."""

import sys

import numpy as np
import pytest

import cuda_driver
import device_arrays
import gpus
import mortar
import oracle
from device_arrays import asarray as on_device
from measures import (
    FORMATS,
    FP8,
    assert_accurate,
    assert_rotated,
    assert_same_bits,
    normal,
    refused,
)
from mortar import Quant

SETTINGS = oracle.GgmlRope(64, oracle.GgmlMode.NEOX)
ROPE = mortar.Rope(64)


@pytest.fixture
def as_cupy(monkeypatch):
    """Mortar then knows the library's current stream."""
    monkeypatch.setitem(sys.modules, "cupy", device_arrays)


@pytest.fixture(params=["unknown", "as_cupy"])
def any_library(request):
    if request.param == "as_cupy":
        request.getfixturevalue("as_cupy")


def fetched(array):
    assert type(array) is device_arrays.ndarray
    mortar.synchronize(array)
    return array.get()


@pytest.fixture
def stream(as_cupy, monkeypatch):
    """A side stream, as the library's current one."""
    monkeypatch.setattr(device_arrays.stream, "ptr", cuda_driver.new_stream())
    return device_arrays.stream.ptr


def assert_fp8_is_right(cupy, name, rng):
    """As a result, as an input, and as a strided view that is written."""

    def bits(array):
        return array.view(np.uint8).get()

    x, positions = normal(rng, (1, 3, 2, 64)), np.zeros(3, np.int64)
    with mortar.device("reference"):
        want = mortar.quantize(x, name)
    got = mortar.quantize(cupy.asarray(x), name)
    assert got.values.dtype == FP8[name]
    assert_same_bits(bits(got.values), want.values.view(np.uint8))
    assert_accurate(mortar.dequantize(got).get(), np.float64(want.values) * want.scale)

    both = cupy.asarray(np.zeros((1, 6, 2, 64), np.uint8)).view(FP8[name])
    q, at, slots = map(cupy.asarray, (x, positions, np.arange(3)))
    caching = {"k_cache": both[:, ::2], "k_scale": 0.5, "slots": slots}
    mortar.qk_norm_rope(q, q, ROPE, at, norm=False, **caching)
    assert_same_bits(bits(both)[:, ::2], (2 * x).astype(FP8[name]).view(np.uint8))
    assert not bits(both)[:, 1::2].any()

    mistyped = mortar.Quantized(got.values.view(np.uint8), got.scale)
    refused("unsupported_dtype", [name, "uint8"], mortar.quantize, q, name, out=mistyped)


@gpus.needs_cuda
class TestStandIn:
    @pytest.mark.usefixtures("any_library")
    def test_results_are_made_by_the_arrays_library(self, rng):
        x, weight = normal(rng, (6, 200), "f16"), normal(rng, 200)
        y, _, inv_std = mortar.layer_norm(on_device(x)[::2], on_device(weight), return_stats=True)
        want = oracle.layer_norm(x[::2], weight)
        assert_accurate(fetched(y), want.y)
        assert_accurate(fetched(inv_std), want.inv_std)

    @pytest.mark.parametrize("fmt", FORMATS)
    def test_in_place_on_a_view(self, rng, fmt):
        before, positions = normal(rng, (2, 5, 6, 64), fmt), rng.integers(0, 10**6, 5)
        parent = on_device(before)
        x = parent[:, :, :2]
        assert ROPE(x, on_device(positions), out=x) is x
        assert_rotated(fetched(x), oracle.rope_ggml(before[:, :, :2], positions, SETTINGS))
        assert_same_bits(fetched(parent)[:, :, 2:], before[:, :, 2:])

    @pytest.mark.usefixtures("any_library")
    def test_numbers_and_lists_of_parts_become_arrays_there(self, rng):
        x, static = normal(rng, (1, 3, 2, 64)), Quant(scheme="asymmetric", scale=0.02, zero_point=3)
        with mortar.device("reference"):
            want = mortar.quantize(x, static).values
        codes = mortar.quantize(on_device(x), static).values
        assert_same_bits(fetched(codes), want)
        values = mortar.dequantize(mortar.Quantized(codes, 0.25, 3))
        assert_accurate(fetched(values), (want - 3.0) * 0.25)
        assert_rotated(fetched(ROPE.shift(on_device(x), 7)), oracle.rope_ggml(x, [7] * 3, SETTINGS))

        halves = [on_device(half) for half in np.split(x, 2, -1)]
        stats = mortar.combine_stats([mortar.partial_stats(half, "rms") for half in halves])
        y = mortar.rms_norm(halves[0], eps=0, stats=stats)
        assert_accurate(fetched(y), oracle.rms_norm(x, eps=0).y[..., :32])

    @pytest.mark.parametrize(
        "columns", [np.s_[:64, 64:], np.s_[::2, 1::2]], ids=["halves", "alternate"]
    )
    def test_an_activation_of_one_projection(self, rng, columns):
        both = normal(rng, (3, 128), "f16")
        x, up = (np.float64(both[:, part]) for part in columns)
        given = on_device(both)
        y = mortar.activate(*(given[:, part] for part in columns))
        assert_accurate(fetched(y), x / (1 + np.exp(-x)) * up)

    @pytest.mark.usefixtures("as_cupy")
    def test_softmax_and_the_loss_with_a_bad_target(self, rng):
        x = normal(rng, (3, 40))
        p = np.exp(np.float64(x)) / np.exp(np.float64(x)).sum(-1, keepdims=True)
        assert_accurate(fetched(mortar.softmax(on_device(x))), p)
        losses = mortar.cross_entropy(on_device(x), on_device([7, 40, -100]))
        refused("out_of_range", ["targets"], mortar.synchronize, losses)
        np.testing.assert_allclose(fetched(losses), [-np.log(p[0, 7]), np.nan, 0], rtol=1e-6)

    def test_a_graph_captures_the_current_stream_and_replays_new_positions(self, rng, stream):
        x, positions = normal(rng, (1, 3, 2, 64)), np.arange(3)
        given = on_device(x), on_device(positions)
        y = on_device(np.zeros_like(x))
        graph = cuda_driver.Graph(stream, lambda: ROPE(*given, out=y))
        assert not fetched(y).any()
        assert set(given[1].streams_asked_for) == {-1}

        for _ in range(2):
            positions += 1000
            given[1].set(positions)
            graph.launch()
            assert_rotated(fetched(y), oracle.rope_ggml(x, positions, SETTINGS))

    @pytest.mark.usefixtures("stream")
    @pytest.mark.parametrize("name", FP8)
    def test_fp8(self, rng, name):
        assert_fp8_is_right(device_arrays, name, rng)

    def test_an_unknown_librarys_fp8_is_refused_unless_dlpack_names_it(self):
        x = on_device(np.ones((2, 8), np.float32))
        refused("unsupported", ["out=", "fp8_e4m3"], mortar.quantize, x, "fp8_e4m3")
        codes = on_device(np.ones((2, 8), np.uint8)).view(FP8["fp8_e5m2"])
        refused("unsupported_dtype", ["float8_e5m2"], mortar.dequantize, mortar.Quantized(codes, 1))

    def test_an_unknown_library_is_asked_for_the_default_stream_and_waited_for(self):
        x, ids = on_device(np.ones((2, 8), np.float32)), on_device([0, 2])
        refused("out_of_range", ["position_ids"], mortar.apply_rope, x, x, x, position_ids=ids)
        assert ids.streams_asked_for == [1]

    @pytest.mark.usefixtures("as_cupy")
    def test_a_bad_id_gives_a_nan_row_and_is_reported_once(self, rng):
        x, table = normal(rng, (2, 8)), normal(rng, (2, 8))
        y = mortar.apply_rope(*map(on_device, (x, table, table)), position_ids=on_device([1, 2]))
        refused("out_of_range", ["position_ids", "earlier call"], mortar.synchronize, y)
        assert np.isnan(fetched(y)[1]).all()
        assert_accurate(
            y.get()[0], oracle.rope_table(x[0], table[1], table[1], oracle.TableMode.HALF)
        )

    def test_nothing_is_copied_between_devices(self):
        host = np.ones((1, 2, 1, 64), np.float32)
        x, elsewhere = on_device(host), on_device(host)
        elsewhere.gpu = 9
        for words, call, *arguments in (
            (["weight must be an array on cuda:0 as x is", "cpu"], mortar.rms_norm, x, host),
            (["weight must be an array on cpu as x is", "cuda:0"], mortar.rms_norm, host, x),
            (["residual must", "cuda:9"], mortar.add, x, elsewhere),
            (["positions must be an array on cuda:0"], ROPE, x, [0, 1]),
            (["one device, got cuda:0 and cpu"], mortar.combine_stats, [x, host]),
        ):
            refused("invalid_argument", words, call, *arguments)
        refused("unsupported", ["cuda:9"], mortar.l2_norm, elsewhere, out=elsewhere)

    def test_a_library_that_makes_no_arrays_needs_out(self, rng):
        class Bare(device_arrays.ndarray):
            pass

        x = normal(rng, (3, 40))
        given = on_device(x)
        bare = Bare(given.memory, given.layout)
        refused("unsupported", ["out=", "Bare"], mortar.l2_norm, bare)
        y = mortar.l2_norm(bare, out=on_device(np.empty_like(x)))
        assert_accurate(fetched(y), oracle.l2_norm(x, 1e-6, oracle.L2Eps.INSIDE))


@gpus.needs_gpu
def test_cupy_on_a_side_stream(rng):
    cupy = pytest.importorskip("cupy")
    x, positions = normal(rng, (2, 500, 8, 64), "f16"), rng.integers(0, 10**6, 500)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        given = cupy.asarray(x), cupy.asarray(positions)
        y = ROPE(*given)
        assert_rotated(y.get(), oracle.rope_ggml(x, positions, SETTINGS))
        stream.begin_capture()
        ROPE(*given, out=y)
        graph = stream.end_capture()
        given[1].set(positions + 9)
        graph.launch()
        mortar.synchronize(y)
        assert_rotated(y.get(), oracle.rope_ggml(x, positions + 9, SETTINGS))


@gpus.needs_gpu
@pytest.mark.parametrize("name", FP8)
def test_cupy_in_fp8(rng, name):
    assert_fp8_is_right(pytest.importorskip("cupy"), name, rng)


def test_synchronize_takes_an_array():
    refused("invalid_argument", ["synchronize: array must", "str"], mortar.synchronize, "cuda")
    assert mortar.synchronize(np.ones(2)) is None

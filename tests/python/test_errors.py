"""Bad input gets a typed error that names its cause, and writes nothing."""

import pickle

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import mortar
from measures import ones, refused
from mortar import Quant, Quantized, Rope

pytestmark = pytest.mark.usefixtures("back_end")


X = ones(1, 2, 3, 8)
TABLE = ones(8)
POSITIONS = np.arange(2)

# Each takes x and out, under the name that its messages start with.
FLOAT_OPERATIONS = {
    "rms_norm": mortar.rms_norm,
    "layer_norm": mortar.layer_norm,
    "l2_norm": mortar.l2_norm,
    "apply_rope": lambda x, **options: mortar.apply_rope(x, TABLE, TABLE, **options),
    "rope": lambda x, **options: Rope(8)(x, POSITIONS, **options),
    "shift": lambda x, **options: Rope(8).shift(x, POSITIONS, **options),
}
OPERATIONS = {
    **FLOAT_OPERATIONS,
    "quantize": mortar.quantize,
    "choose_qparams": mortar.choose_qparams,
}


def refused_unwritten(status, words, call, *arguments, **options):
    out = np.full(X.shape, 7, np.float32)
    refused(status, words, call, *arguments, out=out, **options)
    assert (out == 7).all()


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize(
    ("x", "status", "words"),
    [
        (ones(1, 2, 3, 0), "empty_row", ["x must", "(1, 2, 3, 0)"]),
        (ones(), "invalid_shape", ["x must", "scalar"]),
        (ones(*[1] * 9), "invalid_shape", ["x must", "8 axes", "9"]),
        (X.astype(np.float64), "unsupported_dtype", ["x must", "float64"]),
        (X.astype(">f4"), "unsupported_dtype", ["x must", ">f4"]),
        (X.astype(np.int32), "unsupported_dtype", ["x must be f32, f16 or bf16", "int32"]),
        ([1.0, 2.0], "invalid_argument", ["x must", "list"]),
        (None, "invalid_argument", ["x must", "None"]),
        (np.zeros(65, np.uint8)[1:].view(np.float32), "invalid_argument", ["x must be aligned"]),
        (np.zeros(8, "f4,u1")["f0"], "invalid_argument", ["x must", "whole elements"]),
    ],
)
def test_bad_x(name, x, status, words):
    refused(status, [f"{name}: ", *words], OPERATIONS[name], x)


@pytest.mark.parametrize("name", FLOAT_OPERATIONS)
def test_overflowing_element_count(name):
    for x in (as_strided(X, (2**29, 2**28, 8), (0, 0, 4)), as_strided(X, (2**20, 8), (2**50, 4))):
        refused_unwritten("overflow", [f"{name}: x must", "2^56"], FLOAT_OPERATIONS[name], x)


@pytest.mark.parametrize("name", FLOAT_OPERATIONS)
def test_bad_out(name):
    call, prefix = FLOAT_OPERATIONS[name], f"{name}: out must"
    refused("invalid_shape", [prefix, "(1, 2, 3, 8)", "(2, 3, 8)"], call, X, out=ones(2, 3, 8))
    refused("unsupported_dtype", [prefix, "int8"], call, X, out=X.astype(np.int8))
    refused("invalid_argument", [prefix, "read-only"], call, X, out=np.broadcast_to(TABLE, X.shape))
    refused("overlap", [prefix, "itself"], call, X, out=as_strided(ones(8), X.shape, (0, 0, 0, 4)))
    refused_unwritten("unsupported_dtype", [prefix, "f16", "f32"], call, X, out_dtype="f16")
    refused_unwritten("unsupported_dtype", ["out_dtype", "float64"], call, X, out_dtype=np.float64)


@pytest.mark.parametrize("name", FLOAT_OPERATIONS)
def test_overlap(name):
    call, words = FLOAT_OPERATIONS[name], [f"{name}: out must", "with x"]
    buffer = np.arange(144, dtype=np.float32)
    x = buffer[:48].reshape(X.shape)
    narrower = buffer.view(np.float16)[:48].reshape(X.shape)
    for out in (
        buffer[1:49].reshape(X.shape),
        buffer[47:95].reshape(X.shape),
        x[:, ::-1],
        narrower,
    ):
        refused("overlap", words, call, x, out=out)
    np.testing.assert_array_equal(buffer, np.arange(144))

    q, k, _ = np.split(buffer.reshape(1, 2, 9, 8), 3, axis=2)
    np.testing.assert_array_equal(call(q, out=k), call(q.copy()))


def test_overlap_is_exact(rng):
    buffer, seen = np.zeros(400, np.float32), set()
    for _ in range(2000):
        x, out = (
            as_strided(buffer[rng.integers(150, 250) :], (3, 2, 4), rng.integers(-20, 21, 3) * 4)
            for _ in range(2)
        )
        cells = (np.indices(out.shape).reshape(3, -1).T * out.strides).sum(1)
        bad = len(set(cells)) < out.size or np.shares_memory(x, out)
        seen.add(bool(bad))
        if bad:
            refused("overlap", [], mortar.rms_norm, x, out=out)
        else:
            mortar.rms_norm(x, out=out)
    assert seen == {False, True}


def test_an_output_may_not_be_another_input():
    other = ones(*X.shape)
    refused("overlap", ["out must", "weight"], mortar.rms_norm, X, other, out=other)
    refused("overlap", ["out must", "sin"], mortar.apply_rope, X, TABLE, other, out=other)
    out = Quantized(other.view(np.int8)[..., :8], ones(1, 2, 3, 1))
    refused("overlap", ["values must", "x"], mortar.quantize, other, out=out)


@pytest.mark.parametrize("name", ["rms_norm", "layer_norm", "l2_norm"])
@pytest.mark.parametrize("eps", [-1e-6, float("nan"), float("inf")])
def test_bad_eps(name, eps):
    refused_unwritten(
        "out_of_range", [f"{name}: eps must", f"{eps:g}"], OPERATIONS[name], X, eps=eps
    )


@pytest.mark.parametrize("norm", [mortar.rms_norm, mortar.layer_norm])
@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ({"weight": ones(7)}, "invalid_shape", ["weight must", "(1, 2, 3, 8)", "(7,)"]),
        ({"bias": ones(2, 8)}, "invalid_shape", ["bias must", "(2, 8)"]),
        ({"weight": ones(8, dtype=np.int8)}, "unsupported_dtype", ["weight must", "int8"]),
        ({"axis": 4}, "out_of_range", ["axis must be from -4 to 3, got 4"]),
        ({"axis": -5, "return_stats": True}, "out_of_range", ["axis must", "-5"]),
        ({"axis": 2**32 - 1}, "out_of_range", ["axis must"]),
        ({"weight_offset": float("nan")}, "out_of_range", ["weight_offset must"]),
        ({"rounding": "twice"}, "invalid_argument", ["rounding must", "'twice'"]),
        ({"rounding": "each_step"}, "invalid_argument", ["once or before_weight", "each_step"]),
        ({"quant": "int8"}, "invalid_argument", ["out must be a Quantized"]),
    ],
)
def test_bad_norm_options(norm, options, status, words):
    refused_unwritten(status, words, norm, X, **options)


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ({"rotary_dim": 7}, "invalid_shape", ["rotary_dim", "even", "7"]),
        ({"rotary_dim": 6, "pairing": "quarter"}, "invalid_shape", ["multiple of 4", "6"]),
        ({"rotary_dim": 10}, "invalid_shape", ["rotary_dim must", "8", "10"]),
        ({"rotary_dim": 0}, "invalid_shape", ["rotary_dim must"]),
        ({"rotary_dim": 4}, "invalid_shape", ["cos must be 4 wide", "(8,)"]),
        ({"table": "pair"}, "invalid_shape", ["cos must be 4 wide", "per pair"]),
        ({"sin": ones(2, 8)}, "invalid_shape", ["sin must broadcast", "(2, 8)"]),
        ({"sin": None}, "invalid_argument", ["sin must be given"]),
        ({"pairing": 0}, "invalid_argument", ["pairing must", "'half'"]),
        ({"position_ids": [0]}, "invalid_shape", ["cos must be [positions, width]"]),
    ],
)
def test_bad_tables(options, status, words):
    refused_unwritten(
        status, words, mortar.apply_rope, X, **{"cos": TABLE, "sin": TABLE, **options}
    )


@pytest.mark.parametrize(
    ("ids", "status", "words"),
    [
        ([0, 1, 4], "out_of_range", ["4 rows", "got 4"]),
        ([0, 1, -1], "out_of_range", ["got -1"]),
        ([0, 1, 2**32 + 1], "out_of_range", ["got 4294967297"]),
        ([0, 1], "invalid_shape", ["(1, 2, 3)", "(2,)"]),
        (ones(3), "unsupported_dtype", ["int32 or int64", "f32"]),
    ],
)
def test_bad_position_ids(ids, status, words):
    table, words = ones(4, 8), ["position_ids must", *words]
    refused_unwritten(status, words, mortar.apply_rope, X, table, table, position_ids=ids)


def test_bad_positions():
    rope, sectioned = Rope(8), Rope.from_ggml(8, n_dims=8, mode=8, sections=(1, 1, 2, 0))
    refused_unwritten("invalid_shape", ["positions must", "(2,)", "(1,)"], rope, X, [5])
    refused_unwritten("invalid_shape", ["positions must", "(2, 2)"], rope, X, [[0, 1], [0, 1]])
    refused_unwritten(
        "invalid_shape", ["positions must", "(3,)", "bhsd"], rope, X, POSITIONS, layout="bhsd"
    )
    refused_unwritten("invalid_shape", ["x must", "thd"], rope, X, POSITIONS, layout="thd")
    refused_unwritten("invalid_shape", ["x must", "16"], Rope(16), X, POSITIONS)
    refused_unwritten("invalid_shape", ["4 position axes"], sectioned, X, POSITIONS)
    refused_unwritten("unsupported_dtype", ["positions must", "f32"], rope, X, ones(2))
    refused_unwritten("invalid_argument", ["layout must"], rope.shift, X, 1, layout="BSHD")


def test_bad_rope_settings():
    refused("invalid_shape", ["Rope: rotary_dim", "even", "33"], Rope, 33)
    refused("empty_row", ["head_dim"], Rope, 0)
    refused("out_of_range", ["base must", "-1"], Rope, 8, base=-1)
    refused("out_of_range", ["frequencies must", "nan"], Rope.from_frequencies, 8, [1, np.nan])
    refused("invalid_shape", ["rotary_dim", "10"], Rope.from_frequencies, 8, [1] * 5)
    refused("invalid_shape", ["frequencies must"], Rope.from_frequencies, 8, [])
    refused("invalid_shape", ["axes must"], Rope.from_frequencies, 8, [1, 1], axes=[0])
    refused("out_of_range", ["axes must", "-1"], Rope.from_frequencies, 8, [1, 1], axes=[0, -1])
    refused("out_of_range", ["gain must"], Rope.from_frequencies, 8, [1], gain=np.inf)
    for options, status, words in (
        ({"mode": 1}, "invalid_argument", ["mode must", "1"]),
        ({"n_dims": 7}, "invalid_shape", ["n_dims", "even"]),
        ({"mode": 8}, "out_of_range", ["sections must", "(0, 0, 0, 0)"]),
        ({"mode": 24, "sections": (2, 2, 0, 0)}, "invalid_shape", ["n_dims must be half"]),
        ({"mode": 24, "n_dims": 4, "sections": (2, 0, 2, 0)}, "out_of_range", ["empty ones last"]),
        ({"sections": (1, 2, 3)}, "invalid_shape", ["sections must be 4"]),
        ({"freq_factors": [1, 1, 1]}, "invalid_shape", ["freq_factors must", "4 pairs"]),
        ({"freq_factors": [1, 1, 1, 0]}, "out_of_range", ["freq_factors must"]),
        ({"freq_scale": 0}, "out_of_range", ["freq_scale must"]),
    ):
        refused(status, words, Rope.from_ggml, 8, **{"n_dims": 8, **options})


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ({"quant_min": 7, "quant_max": 7}, "out_of_range", ["below quant_max, got 7 and 7"]),
        ({"quant_max": -128}, "out_of_range", ["below quant_max"]),
        ({"quant_max": 128}, "out_of_range", ["from -128 to 127", "128"]),
        ({"quant_min": 1}, "out_of_range", ["either side of 0"]),
        ({"dtype": "uint8"}, "invalid_argument", ["symmetric", "uint8"]),
        ({"dtype": "fp8_e4m3", "scheme": "onnx"}, "invalid_argument", ["symmetric for fp8"]),
        ({"dtype": "fp8_e4m3", "quant_max": 7}, "invalid_argument", ["integer dtype"]),
        ({"dtype": "fp8_e5m2"}, "unsupported_dtype", ["values must be fp8_e5m2, got int8"]),
        ({"scheme": "affine"}, "invalid_argument", ["scheme must", "'affine'"]),
        ({"group_size": 3}, "invalid_shape", ["scale must have shape (1, 2, 3, 3)"]),
        ({"group_size": -4}, "invalid_shape", ["group_size must"]),
        ({"group_size": 4}, "invalid_shape", ["scale must have shape (1, 2, 3, 2)"]),
        ({"eps": -1}, "out_of_range", ["eps must"]),
        ({"eps": float("nan")}, "out_of_range", ["eps must"]),
        ({"scale": 0}, "out_of_range", ["static scale must", "got 0"]),
        ({"scale": np.float32([[1], [1], [np.nan]])}, "out_of_range", ["static scale", "nan"]),
        ({"scale": ones(8)}, "invalid_shape", ["static scale must broadcast"]),
        ({"scale": 1, "zero_point": 128}, "out_of_range", ["zero_point must", "128"]),
        ({"scale": 1, "zero_point": 0.5}, "out_of_range", ["whole number", "0.5"]),
        ({"zero_point": 0}, "invalid_argument", ["static scale"]),
    ],
)
def test_bad_quant(options, status, words):
    out = Quantized(ones(*X.shape, dtype=np.int8), ones(1, 2, 3, 1), ones(1, 2, 3, 1))
    for call in (mortar.quantize, mortar.rms_norm):
        refused(status, [f"{call.__name__}: ", *words], call, X, quant=Quant(**options), out=out)
    assert all((array == 1).all() for array in (out.values, out.scale, out.zero_point))


def test_bad_quantized():
    codes, scale = X.astype(np.int8), ones(1, 2, 3, 1)
    refused("unsupported_dtype", ["Quant: dtype must", "int4"], mortar.quantize, X, "int4")
    asymmetric, out = Quant(scheme="asymmetric"), Quantized(codes, scale)
    refused(
        "invalid_argument", ["zero_point must be given"], mortar.quantize, X, asymmetric, out=out
    )
    refused("unsupported", ["axis must be the last"], mortar.rms_norm, X, axis=-2, quant="int8")
    for quantized, status, words in (
        (Quantized(X, scale), "unsupported_dtype", ["values must", "f32"]),
        (Quantized(codes, None), "invalid_argument", ["scale must be given"]),
        (Quantized(codes, ones(1, 2, 3, 2)), "invalid_shape", ["scale must", "(1, 2, 3, 1)"]),
        (Quantized(codes, scale, group_size=-5), "invalid_shape", ["group_size must"]),
        ((codes, scale), "invalid_argument", ["must be a Quantized, got tuple"]),
    ):
        refused_unwritten(status, ["dequantize: ", *words], mortar.dequantize, quantized)


def test_errors_are_value_errors_and_cross_processes():
    error = refused("out_of_range", [], mortar.rms_norm, X, eps=-1)
    assert isinstance(error, ValueError)
    twin = pickle.loads(pickle.dumps(error))
    assert (type(twin), twin.status, str(twin)) == (
        type(error),
        mortar.Status.OUT_OF_RANGE,
        str(error),
    )


def test_a_number_that_cannot_be_used_is_named():
    x = np.ones((2, 8), np.float32)
    wrong, outside = "invalid_argument", "out_of_range"
    refused(wrong, ["rms_norm: eps must be a number, got None"], mortar.rms_norm, x, eps=None)
    refused(wrong, ["axis must be an integer, got 'a'"], mortar.layer_norm, x, axis="a")
    refused(wrong, ["Rope: head_dim must be an integer, got 8.5"], Rope, 8.5)
    refused(wrong, ["freq_base must be a number"], Rope.from_ggml, 8, n_dims=8, freq_base=None)
    refused(wrong, ["Quant: group_size must be an integer"], Quant, group_size=0.5)
    huge = Quant(group_size=2**63)
    refused(outside, ["group_size must fit in 64 bits"], mortar.quantize, x, huge)
    words = ["eps must be 0 or at least 1e-45", "got 1e-60"]
    refused(outside, words, mortar.rms_norm, x, eps=1e-60)
    refused(outside, ["eps must be 0 or at least"], mortar.quantize, x, Quant(eps=1e-60))
    with pytest.raises(TypeError):
        mortar.l2_norm(x, None)


def test_an_array_of_a_library_without_writes_is_refused_as_out():
    values = np.ones(8, np.float32)
    exports = {
        "__dlpack__": lambda _, **options: values.__dlpack__(**options),
        "__dlpack_device__": lambda _: (1, 0),
    }
    array = type("ArrayImpl", (), exports | {"__module__": "jaxlib._jax"})()
    refused(
        "invalid_argument",
        ["out must be writable, got an immutable"],
        mortar.rms_norm,
        values * 3,
        eps=1,
        out=array,
    )
    assert np.array_equal(mortar.rms_norm(array, eps=0), np.ones(8))

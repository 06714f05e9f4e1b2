"""Which nodes the provider joins and which it leaves, on graphs with several."""

import numpy as np
import pytest
from onnx_models import (
    DEVICES,
    TYPES,
    assert_close,
    model,
    on_mortar_alone,
    onnx,
    ran,
    run,
    stock,
    taken,
    with_mortar,
)

pytestmark = pytest.mark.slow

WIDTH = 48
SQUARES = ["q = Pow (d, two)", "q = Mul (d, d)"]
DIVISIONS = [
    "r = Sqrt (e) n = Div (d, r)",
    "r = Sqrt (e) i = Reciprocal (r) n = Mul (d, i)",
    "r = Sqrt (e) i = Div (one, r) n = Mul (i, d)",
    "i = Pow (e, minus_half) n = Mul (d, i)",
]
MEAN = "v = ReduceMean (q, last) e = Add (v, eps)"
CENTRE = "m = ReduceMean (x, last) d = Sub (x, m)"
RMS = f"{SQUARES[0]} {MEAN} {DIVISIONS[1]}"


def built(signature, body, opset=18, kind="float"):
    rng = np.random.default_rng(0)
    numbers = {"one": 1, "two": 2, "three": 3, "minus_half": -0.5, "eps": 0.01}
    stored = {name: np.float32(number) for name, number in numbers.items()}
    stored |= {name: rng.normal(size=WIDTH).astype(TYPES[kind]) for name in ("w", "b", "c")}
    stored |= {"last": np.int64([-1]), "first": np.int64([0]), "both": np.int64([1, 2])}
    stored |= {"matrix": np.float32(rng.normal(size=(WIDTH, WIDTH)))}
    used = {name: array for name, array in stored.items() if name in body_words(body)}
    return model(signature.replace("ROWS", f"{kind}[a,s,{WIDTH}]"), body, opset, **used)


def body_words(body):
    return body.replace("(", " ").replace(")", " ").replace(",", " ").split()


def check(made, rng, shapes=None, device="cpu", ulps=16):
    """What was taken, once the results are seen to be the stock ones."""
    session = with_mortar(made, device)
    dtypes = [TYPES[given.type[7:-1]] for given in session.get_inputs()]
    shapes = shapes or [(2, 5, WIDTH)] * len(dtypes)
    arrays = [rng.normal(size=s).astype(dtype) for s, dtype in zip(shapes, dtypes, strict=True)]
    assert_close(run(session, *arrays), run(stock(made), *arrays), ulps)
    return taken(session)


def whole(made):
    return [sorted(node.op_type for node in made.graph.node)]


@pytest.mark.parametrize("division", DIVISIONS)
@pytest.mark.parametrize("square", SQUARES)
@pytest.mark.parametrize("centres", [False, True])
def test_a_decomposed_norm_is_one_call(centres, square, division, rng):
    body = f"{CENTRE * centres} {square} {MEAN} {division} t = Mul (w, n) y = Add (t, b)"
    made = built(f"(ROWS {'x' if centres else 'd'}) => (ROWS y)", body)
    assert len(check(made, rng)) == 1
    on_mortar_alone(made)  # fails if a node is left over


def test_axes_may_be_an_attribute_and_several(rng):
    mean = "ReduceMean <axes=[1, 2]>"
    body = f"m = {mean} (x) d = Sub (x, m) {SQUARES[0]} v = {mean} (q) e = Add (eps, v)"
    made = built("(ROWS x) => (ROWS n)", f"{body} {DIVISIONS[0]}", opset=11)
    assert check(made, rng) == whole(made)


@pytest.mark.parametrize("kind", ["float16", "bfloat16"])
def test_llamas_casts_keep_their_rounding(kind, rng):
    to = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(TYPES[kind]))
    body = f"d = Cast <to=1> (x) {RMS} h = Cast <to={to}> (n) y = Mul (w, h)"
    made = built("(ROWS x) => (ROWS y)", body, kind=kind)
    x = rng.normal(size=(4, 50, WIDTH)).astype(TYPES[kind])
    (weight,) = (onnx.numpy_helper.to_array(t) for t in made.graph.initializer if t.name == "w")
    normed = np.float64(x) / np.sqrt((np.float64(x) ** 2).mean(-1, keepdims=True) + 0.01)
    (got,) = run(on_mortar_alone(made), x)
    assert np.mean(got == normed.astype(x.dtype) * weight) > 0.999


@pytest.mark.parametrize(
    "body",
    [
        f"q = Pow (d, three) v = ReduceMean (q, last) e = Abs (v) {DIVISIONS[0]}",
        f"{SQUARES[0]} v = ReduceMean (q, first) e = Add (v, eps) {DIVISIONS[0]}",
        f"{SQUARES[0]} v = ReduceMean (q, last) e = Mul (v, eps) {DIVISIONS[0]}",
        f"{SQUARES[0]} {MEAN} r = Sqrt (e) n = Div (r, d)",
        f"{SQUARES[0]} {MEAN} r = Sqrt (e) n = Mul (d, r)",
        f"{SQUARES[0]} {MEAN} r = Sqrt (e) i = Div (two, r) n = Mul (d, i)",
        f"{SQUARES[0]} {MEAN} r = Sqrt (e) o = Neg (d) n = Div (o, r)",
        f"{SQUARES[0]} {MEAN} r = Sqrt (e) t = Div (d, r) n = Add (t, v)",
    ],
)
def test_what_only_resembles_a_norm_is_left(body, rng):
    assert check(built("(ROWS d) => (ROWS n)", body), rng) == []


def test_a_value_that_others_read_ends_the_pattern(rng):
    made = built("(ROWS x) => (ROWS y, ROWS n, ROWS d)", f"{CENTRE} {RMS} y = Mul (n, w)")
    assert check(made, rng) == [["Add", "Mul", "Pow", "Reciprocal", "ReduceMean", "Sqrt"]]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("keeps_sum", [False, True])
@pytest.mark.parametrize("biased", [False, True])
@pytest.mark.parametrize("norm", ["n = LayerNormalization (d, w, b)", RMS])
def test_additions_join_the_norm(norm, biased, keeps_sum, device, rng):
    additions = "t = Add (c, x) d = Add (z, t)" if biased else "d = Add (x, z)"
    made = built(f"(ROWS x, ROWS z) => (ROWS n{', ROWS d' * keeps_sum})", f"{additions} {norm}")
    shape = (3, 500 if device == "cpu" else 2, WIDTH)
    assert check(made, rng, [shape, shape], device) == whole(made)


@pytest.mark.parametrize(
    "shapes",
    [[(2, 1, WIDTH), (1, 5, WIDTH)], [(1, 1, 1), (2, 5, WIDTH)], [(0, 5, WIDTH), (1, 5, 1)]],
)
def test_a_joined_addition_broadcasts(shapes, rng):
    signature = "(float[?,?,?] x, float[?,?,?] z) => (float[?,?,?] y, float[?,?,?] d)"
    made = built(signature, "d = Add (x, z) y = LayerNormalization (d, w)")
    assert check(made, rng, shapes) == whole(made)


LAYER = "LayerNormalization"


@pytest.mark.parametrize(
    ("body", "groups"),
    [
        (f"d = Add (x, x) y = {LAYER} (d, w)", [["Add", LAYER]]),
        (f"t = Add (x, c) d = Add (t, t) y = {LAYER} (d, w)", [["Add", LAYER]]),
        (f"d = Add (x, c) g = Abs (d) y = {LAYER} (d, g)", [[LAYER]]),
        (
            f"d = Add (x, c) g = {LAYER} (d, w) h = {LAYER} (d, b) y = Mul (g, h)",
            [["Add", LAYER], [LAYER]],
        ),
        (
            f"{RMS.replace('(d', '(x')} t = Add (n, b) y = {LAYER} (t, w)",
            [["Add", "Add", "Mul", "Pow", "Reciprocal", "ReduceMean", "Sqrt"], [LAYER]],
        ),
    ],
    ids=["doubled", "bias doubled", "weight from the sum", "two norms", "a norm's bias"],
)
def test_no_node_is_taken_twice_or_into_a_cycle(body, groups, rng):
    assert check(built("(ROWS x) => (ROWS y)", body), rng) == groups


@pytest.mark.parametrize("condition", [False, True])
def test_branches_are_served_though_their_names_repeat(condition, rng):
    branch = "{0} () => (float[a,s,w] out) {{ out = {1} (x, w) }}"
    branches = branch.format("p", LAYER), branch.format("q", "RMSNormalization")
    body = f"y = If <then_branch={branches[0]}, else_branch={branches[1]}> (k)"
    made = built("(ROWS x, bool k) => (ROWS y)", body, opset=23)
    feeds = {"x": np.float32(rng.normal(1, size=(2, 5, WIDTH))), "k": np.array(condition)}
    session = with_mortar(made)
    assert taken(session) == [[LAYER], ["RMSNormalization"]]
    assert_close(session.run(None, feeds), stock(made).run(None, feeds))


def test_quantisation_and_bias_stay_with_a_fused_product(tmp_path, rng):
    body = f"""q, scale, zero = DynamicQuantizeLinear (x)
        p = MatMulInteger (q, codes, zero, none) f = Cast <to=1> (p) both = Mul (scale, step)
        t = Mul (f, both) u = Add (t, c) d = Add (u, x) y = {LAYER} (d, w)"""
    row = np.float32(rng.normal(size=WIDTH))
    codes = rng.integers(-99, 99, (WIDTH, WIDTH), np.int8)
    stored = {"codes": codes, "none": np.int8(0), "step": np.float32(0.1), "c": row, "w": -row}
    made = model(f"(float[2,5,{WIDTH}] x) => (float[2,5,{WIDTH}] y)", body, **stored)
    assert check(made, rng) == [["Add", LAYER]]
    feeds = {"x": np.ones((2, 5, WIDTH), np.float32)}
    operators = ran(made.SerializeToString(), feeds, tmp_path, with_mortar=True)
    assert (operators["DynamicQuantizeMatMul"], operators.total()) == (1, 2)


@pytest.mark.parametrize("axes", ["last", "both"])
@pytest.mark.parametrize("shape", [(2, 0, WIDTH), (0, 5, WIDTH)])
def test_no_tokens_give_the_stock_result(axes, shape):
    body = f"{CENTRE} {RMS} y = Mul (n, w)".replace("last", axes)
    made, x = built("(ROWS x) => (ROWS y)", body), np.zeros(shape, np.float32)
    session = with_mortar(made, "cpu")
    assert taken(session) == whole(made)
    assert [y.shape for y in run(session, x)] == [y.shape for y in run(stock(made), x)] == [shape]

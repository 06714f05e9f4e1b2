"""A call of each kind, on either package."""

import mortar.torch as mt
import torch
from torch.utils._pytree import tree_leaves, tree_map

import mortar
from mortar import Quant, Quantized

ROPES = {
    module.__name__: module.Rope(16, pairing="interleave_half", rotary_dim=12)
    for module in (mortar, mt)
}
GROUPS = Quant("uint8", scheme="asymmetric", group_size=8, code_sums=True)
STATIC = Quant("fp8_e4m3", scale=0.02)
SWIZZLED = Quant("fp4_e2m1", scheme="nvfp4", outer_scale=0.01, scale_layout="swizzled")
PADDED = [Quant("fp8_e4m3", scheme="mx_rceil", scale_layout=each) for each in ("columns", "packed")]
POSITIONS = torch.tensor([3, 1, 4, 1, 5])
TARGETS = torch.arange(30).view(2, 5, 3) % 16
TARGETS[0, 1] = -100


def flat(result):
    """Every tensor in a result."""
    unpacked = tree_map(
        lambda each: list(vars(each).values()) if isinstance(each, Quantized) else each, result
    )
    return [each for each in tree_leaves(unpacked) if isinstance(each, torch.Tensor)]


def cached(m, x, y, w):
    k_cache, v_cache = x.new_zeros(3, 4, 3, 16), torch.zeros(3, 4, 3, 16, dtype=torch.float8_e4m3fn)
    caches = {"v": x, "k_cache": k_cache, "v_cache": v_cache, "v_scale": 0.1}
    slots = [7, 6, 5, 4, 3, 2, 1, 0, -1, 11]
    return (
        m.qk_norm_rope(x, y, ROPES[m.__name__], POSITIONS, k_weight=w, slots=slots, **caches),
        k_cache,
        v_cache,
    )


def written(m, x, y, w):
    k_cache, v_cache = torch.zeros(3, 4, 3, 16, dtype=torch.int8), y.new_zeros(3, 4, 3, 16)
    slots = [7, 6, 5, 4, 3, 2, 1, 0, -1, 11]
    m.write_cache(x, y, k_cache=k_cache, v_cache=v_cache, slots=slots, k_scale=0.1)
    return k_cache, v_cache


def rescaled(m, x, y, w):
    codes = m.quantize(x, Quant(scheme="asymmetric", code_sums=True))
    product, sums = (y * 1024).int(), (w * 128).int()
    return m.rescale(product, codes, w, weight_sums=sums, weight_zero_point=3, bias=y)


def in_place(m, x, y, w):
    x, y = x * 1, y * 1
    m.add_rms_norm(x, y, w, out=x, residual_out=y)
    m.apply_rope(x, w, w, out=x)
    ROPES[m.__name__](y, POSITIONS, out=y)
    m.qk_norm_rope(x, y, ROPES[m.__name__], POSITIONS, out=(x, y))
    return m.add(x, y, out=y), m.l2_norm(x, out=x)


def split(m, x, y, w):
    stats = m.combine_stats([m.partial_stats(each, "layer") for each in (x, y)])
    return m.layer_norm(x, w, stats=stats), m.quantize(
        x, stats=m.partial_stats(y, "range", smooth=w)
    )


def loss(m, x, y, w):
    rows = {"reduction": "none"} if m is mt else {}
    return m.cross_entropy(x, TARGETS, label_smoothing=0.1, softcap=3.0, z_loss=0.01, **rows)


def with_floats(m, x, y, w):
    floats = torch.empty(2, *x.shape)
    codes = m.activate(x, y, quant=GROUPS, smooth=w, float_out=floats[0])
    return codes, m.rms_norm(x, w, gate=y, quant=STATIC, float_out=floats[1]), floats


# Each takes the package, two tensors of heads, and a row.
DIFFERENTIABLE = {
    "rms_norm": lambda m, x, y, w: (m.rms_norm(x, w, rounding="before_weight"), m.rms_norm(y)),
    "layer_norm": lambda m, x, y, w: m.layer_norm(x, w, y[0, 0], axis=2, out_dtype="f32"),
    "l2_norm": lambda m, x, y, w: m.l2_norm(x, 4.0, eps_mode="floor"),
    "add": lambda m, x, y, w: m.add(x, y.float()),
    "add_rms_norm": lambda m, x, y, w: m.add_rms_norm(x, y, w, weight_offset=1),
    "add_layer_norm": lambda m, x, y, w: m.add_layer_norm(x, y.float(), w, w),
    "scaled add": lambda m, x, y, w: (m.add(x, y, x_scale=w), *m.add_rms_norm(x, y, x_scale=w)),
    "gated norm": lambda m, x, y, w: (
        m.rms_norm(x, w, gate=y, rounding="before_weight"),
        m.rms_norm(x, w, gate=y, gate_kind="gelu", gate_first=True),
    ),
    "activate": lambda m, x, y, w: (
        m.activate(x, y, alpha=1.702, x_limit=1, up_limit=1, up_offset=1, rounding="each_step"),
        m.activate(x * w, kind="gelu_tanh", activation_limit=0.5),
    ),
    "softmax": lambda m, x, y, w: (m.softmax(x, scale=0.5), m.softmax(y, log=True)),
    "cross_entropy": loss,
    "apply_rope": lambda m, x, y, w: m.apply_rope(x, y[:, :, :1], w, pairing="quarter"),
    "gathered": lambda m, x, y, w: m.apply_rope(x, y[0, 0], y[1, 0], position_ids=[2, 0, 2]),
    "rope": lambda m, x, y, w: ROPES[m.__name__](x.transpose(1, 2), POSITIONS, layout="bhsd"),
    "shift": lambda m, x, y, w: ROPES[m.__name__].shift(x, -3),
    "qk_norm_rope": lambda m, x, y, w: m.qk_norm_rope(
        x, y[:, :, :1], ROPES[m.__name__], POSITIONS, q_weight=w
    ),
}
CALLS = DIFFERENTIABLE | {
    "statistics": lambda m, x, y, w: m.add_layer_norm(x, y, w, return_stats=True),
    "quantising norm": lambda m, x, y, w: m.add_rms_norm(x, y, w, quant=GROUPS),
    "quantize": lambda m, x, y, w: (m.quantize(x, smooth=w), m.quantize(y, STATIC)),
    "choose_qparams": lambda m, x, y, w: m.choose_qparams(x, GROUPS),
    "dequantize": lambda m, x, y, w: m.dequantize(m.quantize(x, GROUPS), torch.float16),
    "tables": lambda m, x, y, w: ROPES[m.__name__].tables(POSITIONS, table="pair", dtype="bf16"),
    "quantising activation": lambda m, x, y, w: m.activate(x, y, quant="int8", smooth=w),
    "float_out": with_floats,
    "block scales": lambda m, x, y, w: (
        m.rms_norm(x, w, quant="nvfp4"),
        m.activate(x, y, quant=SWIZZLED),
        [m.quantize(y, each) for each in PADDED],
        m.choose_qparams(x, "mxfp4"),
    ),
    "from block scales": lambda m, x, y, w: [
        m.dequantize(m.quantize(x, each)) for each in ("mxfp4", SWIZZLED, *PADDED)
    ],
    "rescale": rescaled,
    "write_cache": written,
    "cached": cached,
    "in place": in_place,
    "split": split,
}


def operands(requires_grad=False, dtype=torch.bfloat16):
    shapes = (2, 5, 3, 16), (2, 5, 3, 16), (16,)
    return [torch.randn(shape).to(dtype).requires_grad_(requires_grad) for shape in shapes]


def assert_same(got, want):
    assert len(flat(got)) == len(flat(want)) > 0
    for own, other in zip(flat(got), flat(want), strict=True):
        assert own.dtype == other.dtype
        assert torch.equal(own.double(), other.double())

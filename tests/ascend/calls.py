"""A valid call of each kernel, for tests that are the same for all."""

import numpy as np
from c_abi import DTYPES, FLOATS, Quant, make_rope

KERNELS = ["norm", "quantize", "apply_rope", "rope_rotate"]


def quant_for(x, **changes):
    outputs = {"values": np.zeros(x.shape, np.int8), "scale": np.zeros((*x.shape[:-1], 1), "f4")}
    return Quant(**{"dtype": DTYPES.index(np.int8)} | outputs | changes)


def call_of(operation, fmt="f32", tokens=6, width=72, rotated=40):
    """With every stage that the kernel has."""
    x = np.ones((1, tokens, 3, width), FLOATS[fmt])
    heads = {"x": x, "out": np.zeros_like(x)}
    if operation == "quantize":
        return {"x": x, "quant": quant_for(x)}
    if operation == "norm":
        add = {"residual": x.copy(), "residual_out": np.zeros_like(x)}
        return heads | add | {"weight": np.ones(width, x.dtype), "weight_offset": 1, "rounding": 1}
    if operation == "apply_rope":
        table = np.ones((tokens, 1, rotated), x.dtype)
        return heads | {"cos": table, "sin": table, "rotary_dim": rotated, "pairing": 3}
    rope = make_rope(head_dim=width, rotary_dim=rotated, base=1e4)
    return heads | {"rope": rope, "positions": np.arange(tokens, dtype=np.int32)}


def output_of(call):
    return call["out"] if "out" in call else call["quant"].given["values"]

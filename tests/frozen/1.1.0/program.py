"""Written against Mortar 1.1.0. Every later release must run it unchanged."""

import mortar.torch
import numpy as np
import torch

import mortar


def expect(got, want):
    np.testing.assert_allclose(np.ravel(got), want, atol=1e-3)


def calls(library, array):
    """Both packages have these."""
    x, up, ones = array([[1.0, 7.0]]), array([[2.0, -9.0]]), array([[1.0, 1.0]])
    expect(library.activate(x, up, rounding="before_up"), [1.462, -62.943])
    limits = {"x_limit": 5, "activation_limit": 20, "up_limit": 3, "up_offset": 1}
    expect(library.activate(x, up, kind="relu2", **limits), [3, -40])
    expect(library.activate(x, alpha=2, out_dtype="f32"), [0.881, 7])
    expect(library.rms_norm(x, gate=up, gate_kind="relu", gate_first=True), [2**0.5, 0])
    expect(library.add(x, ones, x_scale=up), [3, -62])
    expect(library.add_layer_norm(x, ones, x_scale=up)[0], [1, -1])

    floats = array([[0.0, 0.0]])
    q = library.activate(x, kind="relu", quant="int8", smooth=up, float_out=floats)
    expect([*q.values[0], *floats[0]], [4, -127, 1, 7])

    expect(library.softmax(x, scale=0.5, log=True), [-3.049, -0.049])
    options = {"ignore_index": -1, "label_smoothing": 0.5, "scale": 2, "softcap": 30, "z_loss": 0}
    expect(library.cross_entropy(ones, [1], **options), [np.log(2)])
    parts = [
        library.partial_stats(x[:, i : i + 1], "softmax", targets=[0], first_column=i)
        for i in range(2)
    ]
    stats = library.combine_stats(parts)
    expect(library.softmax(x[:, :1], stats=stats), [0.002])
    expect(library.cross_entropy(x[:, :1], [0], stats=stats), [6.002])

    row = array([[1.0, 2.0, -12.0, 8.0]])
    for quant in ("mxfp8", "mxfp4", "nvfp4"):
        expect(library.dequantize(library.quantize(row, quant)), [1, 2, -12, 8])
    for scheme in ("mx_rceil", "mx_even", "mx_ceil", "nvfp4_vllm"):
        q = library.quantize(row, library.Quant("fp4_e2m1", scheme=scheme, scale_layout="swizzled"))
        assert (q.scale_layout, tuple(q.scale.shape)) == ("swizzled", (32, 16))
    q = library.quantize(row, library.Quant("fp4_e2m1", scheme="nvfp4", outer_scale=0.25))
    expect(q.outer_scale, [0.25])

    q = library.quantize(array([[-127.0, 128.0]]), library.Quant(scheme="executorch_cpu"))
    product, sums = array([[10, 20]], "int32"), array([1, 2], "int32")
    expect(library.rescale(product, q, 0.5, weight_sums=sums, bias=ones), [6.5, 12])

    cache = array([[[[0, 0]], [[0, 0]]]], "int8")
    library.write_cache(
        x[None], None, k_cache=cache, v_cache=None, slots=[1], k_scale=0.5, layout="thd"
    )
    expect(cache, [0, 0, 2, 14])


calls(mortar, lambda values, dtype="float32": np.array(values, dtype))
calls(mortar.torch, lambda values, dtype="float32": torch.tensor(np.array(values, dtype)))

hidden, weight = torch.ones(1, 2, requires_grad=True), torch.eye(2)
mortar.torch.linear_cross_entropy(hidden, weight, [0], bias=None, reduction="sum").backward()
mortar.torch.cross_entropy(hidden * 1, [0], reduction="mean", overwrite_logits=True).backward()
expect(hidden.grad, [-1, 1])

model = torch.nn.Sequential(torch.nn.RMSNorm(2))
report = mortar.torch.patch(model, save_memory=True)
assert "0" in report.replaced
report.undo()
print("0 failures")

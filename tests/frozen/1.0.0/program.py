"""Written against Mortar 1.0.0. Every later release must run it unchanged."""

import subprocess
import sys

import numpy as np
from numpy import cos, sin

import mortar


def expect(got, want):
    np.testing.assert_allclose(np.ravel(got), want, atol=1e-3)


mortar.set_num_threads(2)
assert (mortar.get_num_threads(), mortar.devices()[0]) == (2, "cpu")
x, weight = np.float32([[1, 1, 7, 7]]), np.float16([5, 5, 5, 10])

expect(mortar.rms_norm(x, weight, 0), [1, 1, 7, 14])
options = {"weight_offset": 1.0, "rounding": "before_weight", "axis": -1, "out_dtype": "f16"}
expect(mortar.rms_norm(x, weight=weight - 1, eps=0, bias=weight, **options), [6, 6, 12, 24])
y, mean, inv_std = mortar.layer_norm(x, weight, weight, 0, return_stats=True)
expect([*y[0], mean.item(), inv_std.item()], [0, 0, 10, 20, 4, 1 / 3])
with mortar.device("cpu", isa=mortar.isas()[-1]):
    expect(mortar.l2_norm(x, eps=1e-12, eps_mode="floor", out=y), [0.1, 0.1, 0.7, 0.7])

residual = x.copy()
quant = mortar.Quant("int8", scheme="symmetric", group_size=4, code_sums=True)
q, total = mortar.add_rms_norm(x, residual, weight, quant=quant, residual_out=residual)
expect([*q.values[0, [0, 3]], q.scale.item(), total[0, 3]], [9, 127, 14 / 127, 14])
expect(mortar.add_layer_norm(x, mortar.add(x, x))[0], [-1, -1, 1, 1])

q = mortar.quantize(x - 2, mortar.Quant("uint8", scheme="asymmetric", quant_max=6))
expect([*q.values[0], q.zero_point.item()], [0, 0, 6, 6, 1])
expect(mortar.dequantize(mortar.Quantized(q.values, q.scale, q.zero_point), "f16"), [-1, -1, 5, 5])
expect(mortar.choose_qparams(x, "fp8_e4m3")[0], 7 / 448)

shards = np.split(x, 2, axis=1)
stats = mortar.combine_stats([mortar.partial_stats(shard, "rms") for shard in shards])
expect(mortar.rms_norm(shards[1], stats=stats), 1.4)

head, turned = np.float32([[[1, 1, 0, 0]]]), np.array([cos(3), cos(0.3), sin(3), sin(0.3)])
for rope in (
    mortar.Rope(4, base=100.0, pairing="half", rotary_dim=4, angles="exact"),
    mortar.Rope.from_config({"model_type": "llama", "head_dim": 4, "rope_theta": 100}),
    mortar.Rope.from_frequencies(4, [1, 0.1], gain=1.0),
    mortar.Rope.from_ggml(4, n_dims=4, mode=2, freq_base=100.0),
):
    expect(rope.frequencies, [1, 0.1])
    expect(rope.shift(rope(head, [1], layout="thd"), 2, layout="thd"), turned)
    expect(mortar.apply_rope(head, *rope.tables([3], table="pair"), table="pair"), turned)

cache = np.zeros((2, 16, 1, 4), np.float16)
q, k = mortar.qk_norm_rope(head, head, rope, [3], layout="thd", k_cache=cache, slots=[17])
expect([q[0, 0], cache[1, 1, 0]], np.tile(turned * 2**0.5, 2))

refusal = None
try:
    mortar.rms_norm(x, weight[:3])
except mortar.InvalidArgument as error:
    refusal = (error.status, isinstance(error, mortar.Error), isinstance(error, ValueError))
assert refusal == ("invalid_shape", True, True)

for words in (
    "info",
    "check --device cpu --isa portable --only N4",
    "bench --op rms_norm --dtype f32 --tokens 1 --width 128 --threads 1 --json",
):
    subprocess.check_output([sys.executable, "-m", "mortar", *words.split()])
print("0 failures")

"""Float64 reference for Mortar's row kernels. The formulas are in docs/numerics.md.

Inputs are widened exactly to float64 and results stay in float64; `round_to` then
gives the value a kernel should store. A row is the last axis. Parameters are taken
at face value, so round them to float32 first when the kernel receives float32.

Limits: an angle p*f is good to about |p*f| * 2**-51 rad, and rows are not rescaled,
so the norms cover every float32, float16 and bfloat16 input but not all of float64.
"""

# ruff: noqa: F401
from .formats import round_to, ulp, wide
from .ggml import GgmlMode, GgmlRope, ggml_spectrum, rope_ggml
from .hf import hf_spectrum
from .norms import L2Eps, l2_norm, layer_norm, rms_norm
from .quantization import QParams, Rounding, Scheme, choose_qparams, dequantize, quantize
from .rope import Spectrum, TableMode, cos_sin, pairing, rope_pairs, rope_table

"""Mortar's functions as PyTorch operators, with autograd, torch.compile and DTensor."""

from mortar._plug_ins import require_release

require_release("torch", "1.1")

from mortar import Quant, Quantized, synchronize

from . import _release_1_0  # noqa: F401 - so that its files load
from ._activations import activate
from ._add import add
from ._apply_rope import apply_rope, rotary_position_embedding
from ._dequantize import dequantize, rescale
from ._linear_loss import linear_cross_entropy
from ._loss import cross_entropy
from ._modules import LayerNorm, RMSNorm
from ._norms import add_layer_norm, add_rms_norm, l2_norm, layer_norm, rms_norm
from ._patch import PatchReport, patch
from ._qkv import qk_norm_rope, write_cache
from ._quantize import choose_qparams, quantize
from ._rope import Rope
from ._softmax import softmax
from ._stats import combine_stats, partial_stats
from ._torchao import choose_qparams_affine

__all__ = [
    "LayerNorm",
    "PatchReport",
    "Quant",
    "Quantized",
    "RMSNorm",
    "Rope",
    "activate",
    "add",
    "add_layer_norm",
    "add_rms_norm",
    "apply_rope",
    "choose_qparams",
    "choose_qparams_affine",
    "combine_stats",
    "cross_entropy",
    "dequantize",
    "l2_norm",
    "layer_norm",
    "linear_cross_entropy",
    "partial_stats",
    "patch",
    "qk_norm_rope",
    "quantize",
    "rescale",
    "rms_norm",
    "rotary_position_embedding",
    "softmax",
    "synchronize",
    "write_cache",
]

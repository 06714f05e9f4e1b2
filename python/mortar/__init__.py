"""Norms, RoPE, activations, quantisation and the loss for transformers, at memory speed.

Arrays are NumPy, PyTorch or anything with DLPack, on the CPU or on CUDA. None is copied, and
results are of the input's kind. `out=` is written and returned, and `out=x` is in place.
"""

from types import ModuleType as _Module

from mortar._activations import activate
from mortar._core import version as _version
from mortar._devices import device, devices, get_num_threads, isas, set_num_threads
from mortar._errors import Error, InvalidArgument, Status, Unsupported
from mortar._formats import Quant, Quantized
from mortar._gpus import synchronize
from mortar._norms import add, add_layer_norm, add_rms_norm, l2_norm, layer_norm, rms_norm
from mortar._plug_ins import imported as _imported
from mortar._qkv import qk_norm_rope, write_cache
from mortar._quantize import choose_qparams, dequantize, quantize, rescale
from mortar._rope import Rope, apply_rope
from mortar._softmax import cross_entropy, softmax
from mortar._stats import combine_stats, partial_stats

__version__: str = _version()

__all__ = [
    "Error",
    "InvalidArgument",
    "Quant",
    "Quantized",
    "Rope",
    "Status",
    "Unsupported",
    "activate",
    "add",
    "add_layer_norm",
    "add_rms_norm",
    "apply_rope",
    "choose_qparams",
    "combine_stats",
    "cross_entropy",
    "dequantize",
    "device",
    "devices",
    "get_num_threads",
    "isas",
    "l2_norm",
    "layer_norm",
    "partial_stats",
    "qk_norm_rope",
    "quantize",
    "rescale",
    "rms_norm",
    "set_num_threads",
    "softmax",
    "synchronize",
    "write_cache",
]


def __getattr__(name: str) -> _Module:
    """A host's plug-in is imported on first use."""
    return _imported(name)

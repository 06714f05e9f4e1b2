"""Norms, RoPE and quantisation for transformers, at memory speed.

Arrays are NumPy, PyTorch or anything with DLPack. None is copied, and results are of the input's
kind. `out=` is written and returned, and `out=x` is in place.
"""

from mortar._core import version as _version
from mortar._devices import device, devices, get_num_threads, isas, set_num_threads
from mortar._errors import Error, InvalidArgument, Status, Unsupported
from mortar._norms import l2_norm, layer_norm, rms_norm
from mortar._quantize import Quant, Quantized, choose_qparams, dequantize, quantize
from mortar._rope import Rope, apply_rope

__version__: str = _version()

__all__ = [
    "Error",
    "InvalidArgument",
    "Quant",
    "Quantized",
    "Rope",
    "Status",
    "Unsupported",
    "apply_rope",
    "choose_qparams",
    "dequantize",
    "device",
    "devices",
    "get_num_threads",
    "isas",
    "l2_norm",
    "layer_norm",
    "quantize",
    "rms_norm",
    "set_num_threads",
]

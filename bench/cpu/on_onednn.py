"""oneDNN's norms, activations and softmax, through its C API."""

import ctypes
from ctypes import byref, c_float, c_int, c_int64, c_void_p
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # the library must load before PyTorch does
    from torch import Tensor

    from .work import Contestant, Work

TYPES = {"torch.float16": 1, "torch.bfloat16": 2, "torch.float32": 3}
CPU, IN_ORDER, FORWARD_INFERENCE, UNIMPLEMENTED = 1, 1, 96, 3
USE_SCALE, USE_SHIFT, RMS_NORM = 0x2, 0x4, 0x20
SOURCE, DESTINATION, SCALE, SHIFT, FIRST_POST_OP_SOURCE = 1, 17, 51, 52, 32768 | 2
MULTIPLY, ACCURATE_SOFTMAX = 0x1FFF1, 0x30000
ACTIVATIONS = {"activate": 0x2C, "activate:gelu_tanh": 0x2B}


class Argument(ctypes.Structure):
    _fields_ = (("role", c_int), ("memory", c_void_p))


class OneDnn:
    def __init__(self, prefix: Path) -> None:
        """conda-forge's build needs that channel's libstdc++, so it must load first."""
        self.library = ctypes.CDLL(str(prefix / "lib" / "libdnnl.so"))
        self.engine = self.create("engine_create", CPU, c_int64(0))
        self.stream = self.create("stream_create", self.engine, IN_ORDER)

    def create(self, name: str, *arguments: Any) -> c_void_p:
        made = c_void_p()
        status = self.library[f"dnnl_{name}"](byref(made), *arguments)
        if status != 0:
            kind = NotImplementedError if status == UNIMPLEMENTED else RuntimeError
            raise kind(f"dnnl_{name} answered {status}")
        return made

    def version(self) -> str:
        self.library.dnnl_version.restype = ctypes.POINTER(c_int * 3)
        return ".".join(map(str, self.library.dnnl_version().contents))

    def layout(self, tensor: "Tensor") -> c_void_p:
        shape, strides = ((c_int64 * 12)(*each) for each in (tensor.shape, tensor.stride()))
        dtype = TYPES[str(tensor.dtype)]
        return self.create("memory_desc_create_with_strides", tensor.dim(), shape, dtype, strides)

    def memory(self, tensor: "Tensor") -> c_void_p:
        address = c_void_p(tensor.data_ptr())
        return self.create("memory_create", self.layout(tensor), self.engine, address)

    def describe_norm(self, work: "Work", eps: float, tensors: dict[int, "Tensor"]) -> c_void_p:
        """An L2 norm is an RMSNorm with a constant weight."""
        x, *vectors = work.inputs
        if work.operation == "l2_norm":
            vectors, eps = [x[0].float().new_full([work.width], work.width**-0.5)], 0.0
        tensors |= zip((SCALE, SHIFT), (vector.float() for vector in vectors), strict=False)
        flags = USE_SCALE | (USE_SHIFT if work.operation == "layer_norm" else RMS_NORM)
        return self.create(
            "layer_normalization_forward_primitive_desc_create",
            *(self.engine, FORWARD_INFERENCE, self.layout(x), self.layout(x), None),
            *(c_float(eps), flags, None),
        )

    def describe_activation(self, work: "Work", tensors: dict[int, "Tensor"]) -> c_void_p:
        """The product with `up` is a post-op."""
        layout = self.layout(work.inputs[0])
        steps, attributes = self.create("post_ops_create"), self.create("primitive_attr_create")
        tensors[FIRST_POST_OP_SOURCE] = work.inputs[1]
        self.library.dnnl_post_ops_append_binary(steps, MULTIPLY, layout)
        self.library.dnnl_primitive_attr_set_post_ops(attributes, steps)
        return self.create(
            "eltwise_forward_primitive_desc_create",
            *(self.engine, FORWARD_INFERENCE, ACTIVATIONS[work.operation], layout, layout),
            *(c_float(1), c_float(0), attributes),
        )

    def describe_softmax(self, work: "Work") -> c_void_p:
        layout = self.layout(work.inputs[0])
        options = FORWARD_INFERENCE, ACCURATE_SOFTMAX, layout, layout, 1, None
        return self.create("softmax_forward_primitive_desc_create", self.engine, *options)

    def contestant(self, work: "Work", eps: float) -> "Contestant | None":
        """It runs on PyTorch's OpenMP threads."""
        tensors = {SOURCE: work.inputs[0], DESTINATION: work.outputs[0]}
        try:
            if work.operation in ("rms_norm", "layer_norm", "l2_norm"):
                description = self.describe_norm(work, eps, tensors)
            elif work.operation in ACTIVATIONS:
                description = self.describe_activation(work, tensors)
            elif work.operation == "softmax":
                description = self.describe_softmax(work)
            else:
                return None
        except NotImplementedError:  # for this dtype on this CPU
            return None
        given = [Argument(role, self.memory(tensor)) for role, tensor in tensors.items()]
        call = partial(
            self.library.dnnl_primitive_execute,
            *(self.create("primitive_create", description), self.stream),
            *(len(given), (Argument * len(given))(*given)),
        )
        vars(call)["tensors"] = tensors  # keeps them alive
        return work.writer(call)

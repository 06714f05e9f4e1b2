"""ggml's CPU back end, through ctypes. Its norms are f32 only, so other dtypes are cast."""

import ctypes
import weakref
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from functools import partial
from typing import Any

import torch
from torch import Tensor

from harness.formulas import EPS
from harness.ggml import TYPES, Ggml

from .work import NORMS_AND_ROPE, ROTATED, Contestant, Work

NEOX = 2
ACTIVATIONS = {
    "activate": "swiglu_split",
    "activate:gelu_tanh": "geglu_split",
    "rms_norm:gate": "rms_norm",
    "softmax": "soft_max",
}


def describe(ggml: Ggml) -> str:
    version = ggml.call("version", returns=c_char_p).decode()
    has_avx512 = ggml.call("cpu_has_avx512", returns=c_int)
    return f"{version}, {'with' if has_avx512 else 'without'} AVX-512"


class Graph:
    def __init__(self, ggml: Ggml, threads: int) -> None:
        self.ggml, self.kept = ggml, list[Tensor]()
        self.context = ggml.new_context()
        self.graph = ggml.call("new_graph", self.context)
        self.backend = ggml.call("backend_cpu_init")
        settings = ctypes.create_string_buffer(4096)
        ggml.call("threadpool_params_init", settings, threads)
        pool = ggml.call("threadpool_new", settings)
        ggml.call("backend_cpu_set_n_threads", self.backend, threads)
        ggml.call("backend_cpu_set_threadpool", self.backend, pool)
        weakref.finalize(self, ggml.call, "threadpool_free", pool)

    def node(self, name: str, *arguments: Any) -> Any:
        return self.ggml.call(name, self.context, *arguments)

    def place(self, node: Any, tensor: Tensor) -> Any:
        self.kept.append(tensor)
        address = c_void_p(tensor.data_ptr())
        buffer = self.ggml.call("backend_cpu_buffer_from_ptr", address, c_size_t(tensor.nbytes))
        self.ggml.call("backend_tensor_alloc", buffer, node, address)
        return node

    def view(self, tensor: Tensor) -> Any:
        sizes = (c_int64 * tensor.dim())(*reversed(tensor.shape))
        dtype = TYPES[str(tensor.dtype).removeprefix("torch.")]
        return self.place(self.node("new_tensor", dtype, c_int(len(sizes)), sizes), tensor)

    def as_f32(self, tensor: Tensor) -> Any:
        node = self.view(tensor)
        return node if tensor.dtype == torch.float32 else self.node("cast", node, TYPES["float32"])

    def chain(
        self, x: Tensor, out: Tensor, steps: list[tuple[Any, ...]], dtype: torch.dtype
    ) -> None:
        """The first step writes `out`, or a tensor of `dtype`, and the others work in place."""
        node, casts = self.view(x), x.dtype != dtype
        if casts:
            node = self.node("cpy", node, self.view(torch.zeros_like(x, dtype=dtype)))
        (name, *arguments), *others = steps
        node = self.node(name, node, *arguments)
        self.place(node, torch.zeros_like(out, dtype=dtype) if casts else out)
        for name, *arguments in others:
            node = self.node(f"{name}_inplace", node, *arguments)
        last = self.node("cpy", node, self.view(out)) if casts else node
        self.ggml.call("build_forward_expand", self.graph, last)


def add_activation(graph: Graph, work: Work) -> None:
    x, *others = (graph.as_f32(tensor) for tensor in work.inputs)
    if work.operation == "rms_norm:gate":
        normed = graph.node("mul_inplace", graph.node("rms_norm", x, EPS), others[1])
        node = graph.node("swiglu_split", others[0], normed)
    else:
        node = graph.node(ACTIVATIONS[work.operation], x, *others)
    out = work.outputs[0]
    last = (
        graph.place(node, out) if work.dtype == "f32" else graph.node("cpy", node, graph.view(out))
    )
    graph.ggml.call("build_forward_expand", graph.graph, last)


def add_norm_or_rope(graph: Graph, work: Work) -> None:
    rope = ("rope", graph.view(work.positions.int()), ROTATED, NEOX)
    for index, out in enumerate(work.outputs):
        vectors = [t for t in work.inputs if t.dim() == 1 and t.is_floating_point()][index:]
        weight, bias, *_ = [*(graph.view(vector.float()) for vector in vectors), None, None]
        steps: dict[str, list[tuple[Any, ...]]] = {
            "rms_norm": [("rms_norm", EPS), ("mul", weight)],
            "layer_norm": [("norm", EPS), ("mul", weight), ("add", bias)],
            "l2_norm": [("l2_norm", EPS)],
            "qk_norm_rope": [("rms_norm", EPS), ("mul", weight), rope],
        }
        in_f16 = work.operation not in steps and work.dtype == "f16"
        dtype = torch.float16 if in_f16 else torch.float32
        graph.chain(work.inputs[index], out, steps.get(work.operation, [rope]), dtype)


def contestant(ggml: Ggml, work: Work, threads: int) -> Contestant | None:
    """It has no quantiser for whole rows, and no RoPE for an odd head. It forms its own angles."""
    is_served = work.operation in NORMS_AND_ROPE or work.operation in ACTIVATIONS
    is_odd = "rope" in work.operation and work.head != ROTATED
    if not is_served or work.outputs[0].dtype == torch.int8 or is_odd:
        return None
    graph = Graph(ggml, threads)
    (add_activation if work.operation in ACTIVATIONS else add_norm_or_rope)(graph, work)
    ggml.call("backend_alloc_ctx_tensors", graph.context, graph.backend)
    call = partial(ggml.library["ggml_backend_graph_compute"], graph.backend, graph.graph)
    vars(call)["graph"] = graph  # keeps it alive
    return work.writer(call)

"""ggml's CPU back end, through ctypes. Its norms are f32 only, so other dtypes are cast."""

import ctypes
import weakref
from ctypes import c_float, c_int, c_int64, c_size_t, c_void_p
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .work import EPS, ROTATED, Contestant, Work

TYPES = {torch.float32: 0, torch.float16: 1, torch.int32: 26, torch.bfloat16: 30}
NEOX = 2


class InitParams(ctypes.Structure):
    _fields_ = (("bytes", c_size_t), ("buffer", c_void_p), ("no_alloc", ctypes.c_bool))


class Ggml:
    """`ggml.name(...)` calls `ggml_name`, and takes what it returns for a pointer."""

    def __init__(self, library: Path) -> None:
        self._library = ctypes.CDLL(str(library))

    def __getattr__(self, name: str) -> Any:
        function = self._library[f"ggml_{name}"]
        function.restype = c_void_p
        return lambda *arguments: c_void_p(function(*arguments))

    def describe(self) -> str:
        version = ctypes.string_at(self.version()).decode()
        return f"{version}, {'with' if self.cpu_has_avx512().value else 'without'} AVX-512"

    def computer(self, backend: c_void_p, graph: c_void_p) -> Any:
        return partial(self._library["ggml_backend_graph_compute"], backend, graph)


class Graph:
    def __init__(self, ggml: Ggml, threads: int) -> None:
        self.ggml, self.kept = ggml, list[Tensor]()
        self.context = ggml.init(InitParams(1 << 20, None, True))
        self.graph, self.backend = ggml.new_graph(self.context), ggml.backend_cpu_init()
        settings = ctypes.create_string_buffer(4096)
        ggml.threadpool_params_init(settings, threads)
        pool = ggml.threadpool_new(settings)
        ggml.backend_cpu_set_n_threads(self.backend, threads)
        ggml.backend_cpu_set_threadpool(self.backend, pool)
        weakref.finalize(self, ggml.threadpool_free, pool)

    def node(self, name: str, *arguments: Any) -> Any:
        return getattr(self.ggml, name)(self.context, *arguments)

    def place(self, node: Any, tensor: Tensor) -> Any:
        self.kept.append(tensor)
        address = c_void_p(tensor.data_ptr())
        buffer = self.ggml.backend_cpu_buffer_from_ptr(address, c_size_t(tensor.nbytes))
        self.ggml.backend_tensor_alloc(buffer, node, address)
        return node

    def view(self, tensor: Tensor) -> Any:
        sizes = (c_int64 * tensor.dim())(*reversed(tensor.shape))
        return self.place(
            self.node("new_tensor", TYPES[tensor.dtype], c_int(len(sizes)), sizes), tensor
        )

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
        self.ggml.build_forward_expand(self.graph, last)


def contestant(ggml: Ggml, work: Work, threads: int) -> Contestant | None:
    """It has no quantiser for whole rows, and no RoPE for an odd head. It forms its own angles."""
    is_rope = "rope" in work.operation
    if work.outputs[0].dtype == torch.int8 or (is_rope and work.head != ROTATED):
        return None
    graph, eps = Graph(ggml, threads), c_float(EPS)
    rope = ("rope", graph.view(work.positions.int()), ROTATED, NEOX)
    for index, out in enumerate(work.outputs):
        vectors = [t for t in work.inputs if t.dim() == 1 and t.is_floating_point()][index:]
        weight, bias, *_ = [*(graph.view(vector.float()) for vector in vectors), None, None]
        steps: dict[str, list[tuple[Any, ...]]] = {
            "rms_norm": [("rms_norm", eps), ("mul", weight)],
            "layer_norm": [("norm", eps), ("mul", weight), ("add", bias)],
            "l2_norm": [("l2_norm", eps)],
            "qk_norm_rope": [("rms_norm", eps), ("mul", weight), rope],
        }
        in_f16 = work.operation not in steps and work.dtype == "f16"
        dtype = torch.float16 if in_f16 else torch.float32
        graph.chain(work.inputs[index], out, steps.get(work.operation, [rope]), dtype)
    ggml.backend_alloc_ctx_tensors(graph.context, graph.backend)  # only views are left
    call = ggml.computer(graph.backend, graph.graph)
    call.graph = graph  # keeps it alive
    return work.writer(call)

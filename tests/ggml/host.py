"""The ggml that scripts/check-ggml built, through its public API, with the plug-in loaded."""

import ctypes
import functools
import os
import re
import subprocess
from collections import Counter
from ctypes import c_bool, c_char_p, c_int, c_int32, c_int64, c_size_t, c_void_p

import numpy as np

from harness.ggml import TYPES, Ggml, Handle
from project import ROOT

WORK = ROOT / "build" / "llama.cpp"
PROGRAMS = WORK / "check" / "bin"
PLUGIN = PROGRAMS / "libggml-mortar.so"
LOG = []


class Tensor(ctypes.Structure):
    """The first fields of ggml_tensor."""

    _fields_ = (
        ("type", c_int),
        ("buffer", c_void_p),
        ("ne", c_int64 * 4),
        ("nb", c_size_t * 4),
        ("op", c_int),
        ("op_params", c_int32 * 16),
        ("flags", c_int32),
        ("src", c_void_p * 10),
    )


@ctypes.CFUNCTYPE(None, c_int, c_char_p, c_void_p)
def keep_log(level, text, user):
    LOG.append(text.decode())


@functools.cache
def library():
    ggml = Ggml(PROGRAMS / "libggml.so", ctypes.RTLD_GLOBAL)
    ggml.call("log_set", keep_log, None)
    assert ggml.call("backend_load", bytes(PLUGIN)), LOG
    return ggml


def call(name, *arguments, returns=Handle):
    return library().call(name, *arguments, returns=returns)


def fields(tensor):
    return Tensor.from_address(tensor.value)


def tally_in(log):
    """How many nodes of each kind Mortar says that it ran."""
    tally = Counter()
    for line in re.findall(r"Mortar: ran (.*)", log):
        tally += Counter({op: int(count) for count, op in map(str.split, line.split(","))})
    return tally


def run_program(name, *arguments, plugin=PLUGIN, **environment):
    inherited = {key: value for key, value in os.environ.items() if key != "GGML_BACKEND_PATH"}
    loading = {"GGML_BACKEND_PATH": str(plugin)} if plugin else {}
    # Other jobs may share the cores, and then a spinning thread holds up the one that it waits for.
    environment |= inherited | loading | {"OMP_WAIT_POLICY": "passive"}
    command = [PROGRAMS / name, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


class Graph:
    """Nodes that ggml's scheduler places and allocates, as llama.cpp's are."""

    def __init__(self, devices=("Mortar", "CPU"), threads=1):
        self.context = library().new_context()
        self.devices, self.threads, self.inputs = devices, threads, []

    def input(self, array):
        shape = (c_int64 * array.ndim)(*array.shape[::-1])
        tensor = self.node("new_tensor", TYPES[array.dtype.name], array.ndim, shape)
        call("set_input", tensor)
        self.inputs.append((tensor, array))
        return tensor

    def node(self, name, *arguments):
        return call(name, self.context, *arguments)

    def rope(self, x, positions, settings, factors=None, name="rope_multi"):
        sections = (c_int * 4)(*settings.sections)
        reals = ("freq_base", "freq_scale", "ext_factor", "attn_factor", "beta_fast", "beta_slow")
        return self.node(
            name,
            x,
            self.input(positions.reshape(-1)),
            None if factors is None else self.input(factors),
            *(settings.n_dims, sections, int(settings.mode), settings.n_ctx_orig),
            *(float(getattr(settings, real)) for real in reals),
        )

    def start(self, device):
        backend = call("backend_init_by_name", device.encode(), None)
        registry = call("backend_dev_backend_reg", call("backend_get_device", backend))
        setter = call("backend_reg_get_proc_address", registry, b"ggml_backend_set_n_threads")
        ctypes.CFUNCTYPE(None, c_void_p, c_int)(setter.value)(backend, self.threads)
        return backend

    def run(self, *outputs):
        """The outputs, each of four axes. It sets `status`, `log` and `tally`."""
        LOG.clear()
        graph = self.node("new_graph")
        for output in outputs:
            call("set_output", output)
            call("build_forward_expand", graph, output)
        backends = (Handle * len(self.devices))(*map(self.start, self.devices))
        scheduler = call("backend_sched_new", backends, None, len(backends), c_size_t(2048), 0, 1)
        assert call("backend_sched_alloc_graph", scheduler, graph, returns=c_bool)
        for tensor, array in self.inputs:
            call("backend_tensor_set", tensor, array.tobytes(), c_size_t(0), c_size_t(array.nbytes))
        self.status = call("backend_sched_graph_compute", scheduler, graph, returns=c_int)
        results = [contents(output) for output in outputs]
        call("backend_sched_free", scheduler)
        for backend in backends:
            call("backend_free", backend)
        call("free", self.context)
        self.log = "".join(LOG)
        self.tally = tally_in(self.log)
        return results


def contents(tensor):
    dtype = next(name for name, code in TYPES.items() if code == fields(tensor).type)
    array = np.empty(fields(tensor).ne[::-1], dtype)
    data = c_void_p(array.ctypes.data)
    call("backend_tensor_get", tensor, data, c_size_t(0), c_size_t(array.nbytes))
    return array


def is_taken(node):
    device = call("backend_dev_by_name", b"Mortar")
    return call("backend_dev_supports_op", device, node, returns=c_bool)

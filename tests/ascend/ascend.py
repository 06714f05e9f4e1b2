"""The kernels, through the libraries that scripts/check-ascend builds from native/."""

import ctypes as c

import numpy as np
from c_abi import ARGS, ROOT, Tensor, call

WORK = ROOT / "build" / "ascend"
HOST, SIMULATOR, TEMPLATES = (c.CDLL(WORK / f"{n}.so") for n in ("host", "simulator", "templates"))
TEMPLATES.trace.restype = TEMPLATES.trace_planted.restype = c.c_char_p
PIPES = ["scalar", "vector", "load", "store"]


class Report(c.Structure):
    _fields_ = (("loads", c.c_int32), ("overlapped_loads", c.c_int32), ("fault", c.c_char * 256))


def frequency_table(rope):
    table = np.empty(HOST.frequency_table(rope, None), np.float32)
    HOST.frequency_table(rope, c.c_void_p(table.ctypes.data))
    return table


def lower(operation, frequencies=None, args=None, **arguments):
    """A call's task, or an Error."""
    operands = [args or ARGS[operation](**arguments)]
    if operation == "rope_rotate":
        table = frequency_table(arguments["rope"]) if frequencies is None else frequencies
        operands.append(Tensor.of(table))
    task = c.create_string_buffer(HOST.task_bytes())
    call(getattr(HOST, f"lower_{operation}"), *map(c.byref, operands), task)
    task.operands = operands
    return task


def simulate(task, cores=1, only=None, broken=None):
    """`only` picks one of the cores. `broken` is two pipes that are not to wait for each other."""
    first, last = (0, cores) if only is None else (only, only + 1)
    link = broken and (c.c_int * 2)(*map(PIPES.index, broken))
    report = Report()
    SIMULATOR.simulate(task, first, last, cores, link, c.byref(report))
    return report


def run(operation, cores=3, **arguments):
    """On the simulator, with nothing for the checker to object to."""
    assert simulate(lower(operation, **arguments), cores).fault.decode() == ""


def trace(task):
    """For rows of zeros, of ones and of NaN, which take different branches."""
    return b"".join(TEMPLATES.trace(task, c.c_float(value)) for value in (0, 1, np.nan)).decode()


def faults_in(trace):
    """What the 910B's templates make of instructions that the simulator gets right."""
    faults = set()
    for instruction, *emitted in map(str.split, trace.splitlines()):
        if instruction == "TCVT" and not any(name.startswith("vconv") for name in emitted):
            faults.add("a conversion emits nothing")
        if {"vrsqrt", "vrec"} & set(emitted):
            faults.add("a result is only an estimate")
    return faults

"""ExecuTorch's Python runtime. The stock process imports this alone."""

import ctypes
from pathlib import Path

import executorch
import torch
from executorch.runtime import Runtime

WHEEL = Path(executorch.__path__[0])
ctypes.CDLL(str(WHEEL / "lib" / "libexecutorch_kernels_quantized.so"))


def execute(program: bytes, calls: list[list[torch.Tensor]]) -> list[list[torch.Tensor]]:
    """The outputs of each call, from one method."""
    method = Runtime.get().load_program(program).load_method("forward")
    return [list(method.execute(inputs)) for inputs in calls]

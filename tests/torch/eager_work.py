"""Finds the norms, RoPE and MLP activations that PyTorch ran, whatever `patch` reports."""

import re
import sys

from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

NORM = re.compile(r"rsqrt|.*(layer|rms|group|vector)_norm|var|var_mean|std|sqrt")
ACTIVATION = re.compile(r"(silu|gelu|relu|sigmoid|tanh|erf|softplus|mish|expm1)_?")
MLP = re.compile(r"mlp|expert|feed_?forward|ffn|intermediate|glu|densereludense", re.IGNORECASE)
ROTATION = re.compile(r"apply.*(rot|rope)|rotate_")


def callers():
    """The names of the running functions, and the running modules, innermost first."""
    functions, modules, frame = [], [], sys._getframe()
    while frame is not None:
        functions.append(frame.f_code.co_name)
        if frame.f_code.co_name == "_call_impl" and isinstance(frame.f_locals["self"], nn.Module):
            modules.append(frame.f_locals["self"])
        frame = frame.f_back
    return functions, modules


def is_mlp_activation(name, modules):
    # A router's or a shared expert's sigmoid weighs experts, and activates nothing.
    inner = modules[0]
    if name == "sigmoid" and re.search("moe|router|gate$", type(inner).__name__, re.IGNORECASE):
        return False
    is_leaf = not [*inner.children()] and getattr(inner, "num_experts", None) is None
    owner = modules[1] if is_leaf and len(modules) > 1 else inner
    has_own_mlp = any(hasattr(owner, each) for each in ("fc1", "up_proj", "dense_h_to_4h", "lin1"))
    return has_own_mlp or bool(MLP.search(type(owner).__name__))


class EagerWork(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.found = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__
        if function.namespace == "aten" and (
            name == "mul" or NORM.fullmatch(name) or ACTIVATION.fullmatch(name)
        ):
            functions, modules = callers()
            if name == "mul":
                is_row_work = any(map(ROTATION.search, functions))
            elif name == "sqrt":
                is_row_work = "norm" in " ".join([type(modules[0]).__name__, *functions]).lower()
            else:
                is_row_work = modules and (NORM.fullmatch(name) or is_mlp_activation(name, modules))
            if is_row_work:
                self.found.add(f"{name} in {type(modules[0]).__name__}")
        return function(*args, **(kwargs or {}))

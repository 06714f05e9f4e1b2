from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram
from torch.fx import GraphModule

import mortar

from ._gates import fuse_gates


def export(
    model: nn.Module,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any] | None = None,
    **options: Any,
) -> ExportedProgram:
    """As `torch.export.export`, but norms, RoPE and gated activations become Mortar's operators.

    So does torchao's `choose_qparams_affine` on whole rows. The model is left as it was. Lower the
    program as you would any other, and run it where the kernel library is loaded.
    """
    report = mortar.torch.patch(model)
    try:
        with torch.no_grad():  # or a region without gradients, as in torchao, would be a subgraph
            program = torch.export.export(model, args, kwargs, **options)
    finally:
        report.undo()

    from . import _patched, _torchao  # only exporting needs the PyTorch plug-in

    modules = [each for each in program.graph_module.modules() if isinstance(each, GraphModule)]
    for module in modules:
        _patched.translate(module.graph)
        _torchao.serve_choose_qparams(module.graph)
        fuse_gates(module.graph)
        module.recompile()
    formulas = _patched.formulas([module.graph for module in modules])
    return program.run_decompositions(formulas) if formulas else program

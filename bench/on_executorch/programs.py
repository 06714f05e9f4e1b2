"""Models as ExecuTorch programs, which the tests use too."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.exir.passes import MemoryPlanningPass
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
from torchao.quantization import Int8DynamicActivationIntxWeightConfig, PerAxis, quantize_

import mortar

Export = Callable[..., ExportedProgram]

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M"
PRECISIONS = ("f32", "bf16", "int8")
LAYERS, MAX_TOKENS = 30, 128

_ROOT = Path(__file__).parents[2]


class Logits(nn.Module):
    """A language model with no cache: token ids in, and each token's logits out."""

    def __init__(self, model: Any, precision: str) -> None:
        super().__init__()
        self.model = model.eval().requires_grad_(False)
        if precision == "int8":
            dynamic = Int8DynamicActivationIntxWeightConfig(torch.int8, PerAxis(0))
            quantize_(model, dynamic)

    def forward(self, ids: Tensor) -> Tensor:
        logits: Tensor = self.model(ids, use_cache=False).logits
        return logits.float()


def dtype_of(precision: str) -> torch.dtype:
    return torch.bfloat16 if precision == "bf16" else torch.float32


def lowered(program: ExportedProgram, copies_inputs: bool = True) -> bytes:
    """XNNPACK takes all that it can."""
    edge = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner(enable_bf16=True)])
    planning = MemoryPlanningPass(alloc_graph_input=copies_inputs)
    return bytes(edge.to_executorch(ExecutorchBackendConfig(memory_planning_pass=planning)).buffer)


def exported(model: Logits, export: Export, tokens: int | None = None) -> ExportedProgram:
    """For that many tokens, or else for any number."""
    dynamic = ({1: Dim("tokens", max=MAX_TOKENS)},) if tokens is None else None
    return export(model, (torch.arange(tokens or 8)[None],), dynamic_shapes=dynamic)


def smollm2(
    precision: str, with_mortar: bool, tokens: int | None = None, layers: int = LAYERS
) -> Path:
    """With fewer layers it has as much less vocabulary, so each operator keeps its share.

    An export takes minutes, so it is kept until what made it changes.
    """
    name = f"smollm2-{layers}-{tokens or 'any'}-{precision}-{'mortar' if with_mortar else 'stock'}"
    path = _ROOT / "build" / "executorch" / "programs" / f"{name}.pte"
    sources = [Path(__file__), _ROOT / "tests" / "executorch" / "requirements.txt"]
    if with_mortar:
        sources += _ROOT.glob("integrations/*torch/package/*.py")
    if not path.exists() or any(file.stat().st_mtime > path.stat().st_mtime for file in sources):
        model = transformers.AutoModelForCausalLM.from_pretrained(
            SMOLLM2,
            dtype=dtype_of(precision),
            attn_implementation="eager",
            num_hidden_layers=layers,
        )
        model.resize_token_embeddings(model.config.vocab_size * layers // LAYERS)
        export = mortar.executorch.export if with_mortar else torch.export.export
        program = lowered(exported(Logits(model, precision), export, tokens))
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(program)
    return path

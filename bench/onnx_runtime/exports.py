"""The published models that ONNX Runtime is checked and timed on."""

from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

LLAMA = "HuggingFaceTB/SmolLM2-135M"


class Logits(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.model(input_ids, use_cache=False, logits_to_keep=1).logits
        return logits


def minilm(file: str = "model") -> Path:
    """Opset 11, so its LayerNorms are decomposed."""
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx"))


def llama(folder: Path, opset: int, layers: int = 30) -> Path:
    """From opset 23 on it has RMSNormalization and RotaryEmbedding nodes."""
    import transformers

    path = folder / f"smollm2-{layers}-layers-opset-{opset}.onnx"
    if not path.exists():
        model = transformers.AutoModelForCausalLM.from_pretrained(
            LLAMA, dtype=torch.float32, num_hidden_layers=layers, attn_implementation="eager"
        )
        folder.mkdir(parents=True, exist_ok=True)
        example, shapes = (torch.zeros(1, 5, dtype=torch.long),), ({1: "tokens"},)
        torch.onnx.export(
            Logits(model).eval(),
            example,
            path,
            opset_version=opset,
            dynamic_shapes=shapes,
            verbose=False,
        )
    return path


def feeds(names: list[str], batch: int, tokens: int) -> dict[str, NDArray[np.int64]]:
    ids = np.random.default_rng(0).integers(1000, 20000, (batch, tokens))
    given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}
    return {name: given[name] for name in names}

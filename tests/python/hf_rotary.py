"""Rotates q and k with a model's own rotary module and its own function, from transformers."""

import importlib
import inspect

import numpy as np
import torch

FIXED_TABLE = {"codegen", "gptj"}
# Their attention, not their function, leaves the rest of the head aside.
SLICED_BY_ATTENTION = {*FIXED_TABLE, "persimmon", "phi", "stablelm"}


class Rotary:
    def __init__(self, config, layer_type=None, *, vision=False):
        self.config, self.layer_type, self.vision = config, layer_type, vision
        self.family = type(config).__module__.split(".")[-2]
        self.code = importlib.import_module(
            f"transformers.models.{self.family}.modeling_{self.family}"
        )
        (module,) = [
            member
            for name, member in vars(self.code).items()
            if name.endswith("RotaryEmbedding") and ("Vision" in name) == vision
        ]
        self.module = module(config)

    @property
    def head_dim(self):
        config = self.config.per_layer_config[self.layer_type] if self.layer_type else self.config
        width = getattr(config, "embed_dim", config.hidden_size)
        return getattr(config, "head_dim", None) or width // config.num_attention_heads

    @property
    def num_axes(self):
        return 2 if self.vision else 3 if hasattr(self.module, "mrope_section") else 1

    @property
    def frequencies(self):
        """Those of the last call."""
        if self.family in FIXED_TABLE:
            return torch.atan2(*self.module.embed_positions[1].chunk(2)).numpy()
        name = f"{self.layer_type}_inv_freq" if self.layer_type else "inv_freq"
        shared_by_axes = self.vision and self.family != "pixtral"
        return np.tile(getattr(self.module, name).numpy(), 2 if shared_by_axes else 1)

    def __call__(self, q, k, positions):
        """q and k are [1, S, H, D], and positions [axes, S]."""
        q, k, positions = (torch.from_numpy(array) for array in (q, k, positions))
        rotate = self._image if self.vision else self._text
        width = 2 * len(self.frequencies) if self.family in SLICED_BY_ATTENTION else q.shape[-1]
        turned = rotate(q[..., :width], k[..., :width], positions)
        return [
            torch.cat([new, old[..., width:]], -1).numpy()
            for new, old in zip(turned, (q, k), strict=True)
        ]

    def _text(self, q, k, positions):
        code = self.code
        ids = positions[:, None] if self.num_axes > 1 else positions
        tables = self.module(q, ids, *filter(None, [self.layer_type]))
        if self.family in FIXED_TABLE:
            return [code.apply_rotary_pos_emb(x, *tables) for x in (q, k)]
        if self.family == "llama4":
            return code.apply_rotary_emb(q, k, tables)
        q, k = q.transpose(1, 2), k.transpose(1, 2)
        if self.family == "deepseek_v2":
            turned = code.apply_rotary_emb(q, k, tables)
        elif getattr(self.config, "rope_interleave", False):
            turned = code.apply_rotary_pos_emb_interleave(q, k, *tables)
        elif "x" in inspect.signature(code.apply_rotary_pos_emb).parameters:
            turned = [code.apply_rotary_pos_emb(x, *tables) for x in (q, k)]
        else:
            turned = code.apply_rotary_pos_emb(q, k, *tables)
        return [x.transpose(1, 2) for x in turned]

    def _image(self, q, k, positions):
        code, ids = self.code, positions.T
        if self.family == "gemma4":
            tables = self.module(q, ids[None])
            return [code.apply_multidimensional_rope(x, *tables, ids[None]) for x in (q, k)]
        pixtral = self.family == "pixtral"
        apply = code.apply_rotary_pos_emb if pixtral else code.apply_rotary_pos_emb_vision
        return [x[None] for x in apply(q[0], k[0], *self.module(q, ids))]

"""transformers' models, built small."""

import copy

import pytest
import torch
from torch import nn

transformers = pytest.importorskip("transformers")

SMALL = {
    "vocab_size": 99,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
GROUPED = SMALL | {"num_key_value_heads": 2, "head_dim": 16}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 32}
LATENT = (
    SMALL
    | EXPERTS
    | {"num_key_value_heads": 4, "q_lora_rank": 32, "kv_lora_rank": 32, "v_head_dim": 16}
    | {"qk_rope_head_dim": 8, "qk_nope_head_dim": 16}
    | {"n_routed_experts": 4, "n_group": 1, "topk_group": 1}
)
COMPRESSED = (
    {"num_key_value_heads": 1, "head_dim": 64, "q_lora_rank": 32, "o_lora_rank": 16, "o_groups": 2}
    | {"n_routed_experts": 4, "swiglu_limit": 1.0}
    | {"index_n_heads": 2, "index_head_dim": 16}
)
LINEAR = (
    {"layer_types": ["linear_attention", "full_attention"], "head_dim": 32}
    | {"linear_key_head_dim": 16, "linear_value_head_dim": 16}
    | {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
)
VISION = {
    "depth": 2,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_heads": 2,
    "out_hidden_size": 64,
    "patch_size": 4,
}
IMAGE = {"image_token_id": 5, "vision_start_token_id": 4, "video_token_id": 6}
MROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 3, 3]}}

# The config, and how many norms and RoPE functions the model has.
FAMILIES = {
    "llama": (GROUPED, 5, 2),
    "mistral": (GROUPED, 5, 2),
    "qwen2": (GROUPED, 5, 2),
    "qwen3": (GROUPED, 9, 2),
    "gemma2": (GROUPED | {"final_logit_softcapping": 3.0}, 9, 2),
    "gemma3_text": (GROUPED | {"layer_types": ["sliding_attention", "full_attention"]}, 13, 2),
    "phi": (SMALL, 3, 2),
    "phi3": (SMALL | {"partial_rotary_factor": 0.5}, 5, 2),
    "olmo2": (SMALL, 9, 2),
    "gpt_neox": (SMALL, 5, 2),
    "gptj": (SMALL | {"rotary_dim": 8}, 3, 2),
    "glm": (GROUPED, 5, 2),
    "glm4": (GROUPED, 9, 2),
    "cohere": (SMALL | {"use_qk_norm": True}, 7, 2),
    "gpt_oss": (GROUPED | {"num_local_experts": 4, "num_experts_per_tok": 2}, 5, 2),
    "deepseek_v3": (LATENT, 9, 4),
    "deepseek_v2": (LATENT, 9, 2),
    "deepseek_v4": (GROUPED | EXPERTS | COMPRESSED, 18, 4),
    "llama4_text": (GROUPED | {"intermediate_size_mlp": 96, "num_local_experts": 2}, 9, 2),
    "mixtral": (GROUPED | {"num_local_experts": 4}, 5, 2),
    "qwen3_moe": (GROUPED | EXPERTS | {"num_experts": 4}, 9, 2),
    "qwen3_5_text": (GROUPED | LINEAR, 10, 1),
    "mamba2": (SMALL | {"num_heads": 8, "head_dim": 16, "state_size": 8, "chunk_size": 4}, 5, 0),
    "granite": (SMALL | {"logits_scaling": 3.0, "tie_word_embeddings": True}, 5, 2),
    "qwen2_5_vl": (
        {
            "text_config": GROUPED | MROPE,
            "vision_config": VISION | {"window_size": 16, "fullatt_block_indexes": [1]},
        }
        | IMAGE,
        10,
        4,
    ),
    "qwen3_vl": (
        {
            "text_config": GROUPED | MROPE,
            "vision_config": VISION
            | {"deepstack_visual_indexes": [0], "num_position_embeddings": 16},
        }
        | IMAGE,
        15,
        4,
    ),
    "bert": (SMALL, 6, 0),
    "modernbert": (SMALL | {"cls_token_id": 1, "sep_token_id": 2}, 6, 2),
}


def small_model(family, dtype=torch.float32):
    config = transformers.AutoConfig.for_model(family, **copy.deepcopy(FAMILIES[family][0]))
    maker = transformers.AutoModelForCausalLM
    if "bert" in family or "_vl" in family:
        maker = (
            transformers.AutoModelForMaskedLM
            if "bert" in family
            else transformers.AutoModelForImageTextToText
        )
    model = maker.from_config(config, dtype=dtype).eval()
    # Larger weights than a new model's, so that attention is sharp enough to show a wrong angle.
    for name, parameter in model.named_parameters():
        nn.init.normal_(
            parameter, *((0.8, 0.3) if "norm" in name.lower() or "ln_" in name else (0, 0.15))
        )
    return model


def inputs_for(family):
    ids = torch.randint(10, 99, (2, 12))
    if "_vl" not in family:
        return {"input_ids": ids}
    ids[0, 1:6] = torch.tensor([4, 5, 5, 5, 5])
    image = {"pixel_values": torch.randn(16, 96), "image_grid_thw": torch.tensor([[1, 4, 4]])}
    return {"input_ids": ids, "mm_token_type_ids": (ids == 5).int(), **image}


def logits_and_gradients(model, inputs):
    model.zero_grad()
    output = model(**inputs, labels=inputs["input_ids"])
    output.loss.backward()
    gradients = {
        name: each.grad for name, each in model.named_parameters() if each.grad is not None
    }
    return output.logits.detach(), gradients


def mortar_calls(model, inputs):
    with torch.profiler.profile() as profile, torch.no_grad():
        model(**inputs)
    names = [event.name for event in profile.events() if event.name.startswith("mortar::")]
    return sum("norm" in name for name in names), sum("rope" in name for name in names)

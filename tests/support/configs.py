"""The keys that bear on RoPE, in the older spellings that published checkpoints use."""


def sized(model_type, hidden_size, heads, longest, **rest):
    sizes = {"hidden_size": hidden_size, "num_attention_heads": heads}
    return {"model_type": model_type, **sizes, "max_position_embeddings": longest, **rest}


def llama3(factor, high_freq_factor=4.0):
    bounds = {"low_freq_factor": 1.0, "high_freq_factor": high_freq_factor}
    trained = {"original_max_position_embeddings": 8192}
    return {"rope_type": "llama3", "factor": factor, **bounds, **trained}


def yarn(factor, trained, key="rope_type", **rest):
    return {key: "yarn", "factor": factor, "original_max_position_embeddings": trained, **rest}


def phi3(name, heads=32, **rest):
    factors = {
        "short_factor": [1 + k / 25 for k in range(48)],
        "long_factor": [1.09**k for k in range(48)],
    }
    rest |= {"original_max_position_embeddings": 4096, "rope_scaling": {"type": name, **factors}}
    return sized("phi3", 3072, heads, 131072, rope_theta=1e4, **rest)


def deepseek(model_type, mscale, **rest):
    scaling = yarn(40, 4096, "type", beta_fast=32, beta_slow=1, mscale=mscale, mscale_all_dim=1.0)
    rest |= {"qk_rope_head_dim": 64, "qk_nope_head_dim": 128, "rope_scaling": scaling}
    return sized(model_type, 7168, 128, 163840, rope_theta=10000, **rest)


# fmt: off
PUBLISHED = {
    "llama-3.1": sized("llama", 4096, 32, 131072, rope_theta=5e5, rope_scaling=llama3(8.0)),
    "llama-linear": sized("llama", 4096, 32, 4096, rope_scaling={"type": "linear", "factor": 4.0}),
    "llama-dynamic": sized("llama", 4096, 32, 4096, rope_scaling={"type": "dynamic", "factor": 2}),
    "llama-4": {
        "model_type": "llama4",
        "text_config": sized("llama4_text", 5120, 40, 2**20, head_dim=128, rope_theta=5e5,
                             rope_scaling=llama3(16.0, high_freq_factor=1.0)),
    },
    "llava": {"model_type": "llava", "text_config": {"model_type": "llama"}},
    "smollm2": sized("llama", 576, 9, 8192, rope_theta=100000, rope_scaling=None,
                     rope_interleaved=False),
    "qwen3-yarn": sized("qwen3", 1024, 16, 40960, head_dim=128, rope_theta=1000000,
                        rope_scaling=yarn(4.0, 32768)),
    "qwen2-vl": sized(
        "qwen2_vl", 3584, 28, 32768, rope_theta=1e6,
        rope_scaling={"type": "mrope", "mrope_section": [16, 24, 24]},
        vision_config={"depth": 32, "embed_dim": 1280, "hidden_size": 3584, "num_heads": 16},
    ),
    "qwen2.5-vl-yarn": sized(
        "qwen2_5_vl", 2048, 16, 128000, rope_theta=1e6,
        rope_scaling=yarn(4, 32768, "type", mrope_section=[20, 30, 14]),
        vision_config={"depth": 32, "hidden_size": 1280, "num_heads": 16},
    ),
    "qwen3-vl": {
        "model_type": "qwen3_vl",
        "text_config": sized(
            "qwen3_vl_text", 2560, 32, 262144, head_dim=128, rope_theta=5000000,
            rope_scaling={"rope_type": "default", "mrope_interleaved": True,
                          "mrope_section": [24, 20, 20]},
        ),
        "vision_config": {"model_type": "qwen3_vl", "depth": 24, "hidden_size": 1024,
                          "num_heads": 16},
    },
    "gemma-3-1b": sized("gemma3_text", 1152, 4, 32768, head_dim=256, rope_theta=2e6,
                        rope_local_base_freq=2e4, rope_scaling=None),
    "gemma-3-4b": {
        "model_type": "gemma3",
        "text_config": {"model_type": "gemma3_text", "hidden_size": 2560,
                        "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    },
    "gemma-4": sized(
        "gemma4_text", 1536, 8, 131072, head_dim=128, global_head_dim=384,
        rope_parameters={
            "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.5,
                               "rope_theta": 1e6, "factor": 2.0},
            "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
        },
    ),
    "modernbert": sized("modernbert", 768, 12, 8192, global_rope_theta=8e4, local_rope_theta=2e4),
    "olmo-3": sized("olmo3", 4096, 32, 65536, rope_theta=500000,
                    rope_scaling=yarn(8.0, 8192, attention_factor=1.25, beta_fast=16, beta_slow=2)),
    "phi-3-su": phi3("su"),
    "phi-3-yarn": phi3("yarn"),
    "phi-4-mini": phi3("longrope", heads=24, partial_rotary_factor=0.75),
    "deepseek-v2": deepseek("deepseek_v2", 0.707),
    "deepseek-v3": deepseek("deepseek_v3", 1.0),
    "deepseek-v3-halves": deepseek("deepseek_v3", 1.0, rope_interleave=False),
    "gpt-oss": sized("gpt_oss", 2880, 64, 131072, head_dim=64, rope_theta=150000,
                     rope_scaling=yarn(32.0, 4096, beta_fast=32.0, beta_slow=1.0, truncate=False)),
    "pythia": sized("gpt_neox", 2048, 16, 2048, rotary_pct=0.5, rotary_emb_base=20000),
    "gpt-j": {"model_type": "gptj", "n_embd": 4096, "n_head": 16, "n_positions": 20000,
              "rotary": True, "rotary_dim": 32},
    "glm-4": sized("glm4", 6144, 48, 32768, head_dim=128, partial_rotary_factor=0.5),
    "glm-4.1v": {
        "model_type": "glm4v",
        "text_config": sized("glm4v_text", 4096, 32, 65536, partial_rotary_factor=0.5,
                             rope_scaling={"type": "default", "mrope_section": [8, 12, 12]}),
    },
    "minimax-m2": sized("minimax_m2", 3072, 48, 196608, head_dim=128, rotary_dim=64,
                        rope_theta=5000000),
}
# fmt: on

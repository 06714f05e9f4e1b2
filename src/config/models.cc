#include "config/models.h"

#include <algorithm>
#include <span>

namespace mortar::config {
namespace {

using enum Pairing;

constexpr std::string_view kNoRopeLayers = "layers with a 0 in no_rope_layers are not rotated";
constexpr std::string_view kSlidingOnly = "beside sliding layers, full_attention is not rotated";
constexpr std::string_view kLatent =
    "the head is the qk_rope_head_dim columns alone; mscale_all_dim also scales the softmax";

// docs/models.md lists these, and a test compares each with transformers.
constexpr Model kTextModels[] = {
    {"arcee dots1 falcon falcon_h1 granite granitemoe ministral olmo olmo2 olmoe qwen2 qwen2_moe "
     "qwen3_moe starcoder2",
     half},
    // LLaVA's text_config leaves out even the sizes, where they are those of the 7B models.
    {"llama mistral", half, R"("hidden_size": 4096, "num_attention_heads": 32)"},
    {"lfm2 lfm2_moe mixtral", half, R"("rope_theta": 1e6)"},
    {"bitnet mllama mllama_text_model", half, R"("rope_theta": 5e5)"},
    {"qwen3 seed_oss", half, R"("head_dim": 128)"},
    {"gemma gemma2", half, R"("head_dim": 256)"},
    {.types = "smollm3",
     .pairing = half,
     .defaults = R"("rope_theta": 2e6)",
     .note = kNoRopeLayers},
    {.types = "exaone4", .pairing = half, .note = kSlidingOnly},

    // Scaled unless the file says otherwise.
    {"apertus", half,
     R"("rope_theta": 1.2e7,
        "rope_parameters": {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1,
                            "high_freq_factor": 4, "original_max_position_embeddings": 8192})"},
    {"gpt_oss", half,
     R"("head_dim": 64, "rope_theta": 150000,
        "rope_parameters": {"rope_type": "yarn", "factor": 32, "truncate": false,
                            "original_max_position_embeddings": 4096})"},
    {.types = "ministral3",
     .pairing = half,
     .defaults = R"("head_dim": 128,
        "rope_parameters": {"rope_type": "yarn", "rope_theta": 1e6, "factor": 16, "mscale": 1,
                            "mscale_all_dim": 1, "original_max_position_embeddings": 16384})",
     .note = "llama_4_scaling_beta scales the queries by position, after RoPE",
     .unrelated_key = "llama_4_scaling_beta"},

    // Part of the head.
    {"gpt_neox stablelm", half, R"("partial_rotary_factor": 0.25)"},
    {"glm4_moe nemotron persimmon phi", half, R"("partial_rotary_factor": 0.5)"},
    {"phi3 phi4_multimodal", half,
     R"("partial_rotary_factor": 1, "original_max_position_embeddings": 4096)"},
    {"qwen3_next", half, R"("head_dim": 256, "partial_rotary_factor": 0.25)"},
    {"minimax_m2", half,
     R"("head_dim": 128, "rope_theta": 5e6, "partial_rotary_factor": 1, "rotary_dim": null)"},

    // Adjacent columns.
    {"codegen gptj", interleave, R"("rotary_dim": 64)"},
    {"cohere ernie4_5_moe", interleave, R"("rope_theta": 5e5)"},
    {.types = "cohere2", .pairing = interleave, .note = kSlidingOnly},
    {"ernie4_5", interleave, R"("head_dim": 128, "rope_theta": 5e5)"},
    {"glm glm4", interleave, R"("head_dim": 128, "partial_rotary_factor": 0.5)"},
    {"helium", interleave, R"("head_dim": 128, "rope_theta": 1e5)"},
    {.types = "llama4 llama4_text",
     .pairing = interleave,
     .defaults = R"("head_dim": 128, "rope_theta": 5e5)",
     .note = kNoRopeLayers},

    // Latent attention.
    {.types = "deepseek_v2",
     .pairing = interleave,
     .defaults = R"("qk_rope_head_dim": 64)",
     .note = kLatent},
    {.types = "deepseek_v3 glm4_moe_lite",
     .pairing = interleave_half,
     .defaults = R"("qk_rope_head_dim": 64, "rope_interleave": true)",
     .note = kLatent},

    // Settings per layer type.
    {"gemma3 gemma3_text gemma3n gemma3n_text", half,
     R"("head_dim": 256, "rope_theta": 1e6, "rope_local_base_freq": 1e4)",
     Layers::only_full_scaled},
    {"gemma4 gemma4_text", half,
     R"("head_dim": 256, "global_head_dim": 512,
        "rope_parameters": {"sliding_attention": {"rope_theta": 1e4},
                            "full_attention": {"rope_type": "proportional", "rope_theta": 1e6,
                                               "partial_rotary_factor": 0.25}})"},
    {"modernbert", half, R"("global_rope_theta": 160000, "local_rope_theta": 1e4)",
     Layers::both_scaled},
    {"olmo3", half, R"("rope_theta": 5e5)", Layers::only_full_scaled},

    // Three position axes.
    {"qwen2_vl qwen2_vl_text qwen2_5_vl qwen2_5_vl_text", half,
     R"("rope_theta": 1e6, "mrope_section": [16, 24, 24], "mrope_interleaved": false)"},
    {"qwen3_vl qwen3_vl_text", half,
     R"("head_dim": 128, "rope_theta": 5e5, "mrope_section": [24, 20, 20],
        "mrope_interleaved": true)"},
    {"qwen3_vl_moe qwen3_vl_moe_text", half,
     R"("rope_theta": 5e5, "mrope_section": [24, 20, 20], "mrope_interleaved": true)"},
    {"qwen3_5 qwen3_5_text qwen3_5_moe qwen3_5_moe_text", half,
     R"("head_dim": 256, "partial_rotary_factor": 0.25, "mrope_section": [11, 11, 10],
        "mrope_interleaved": true)"},
    {"glm4v glm4v_text", interleave,
     R"("partial_rotary_factor": 1, "mrope_section": [8, 12, 12], "mrope_interleaved": false)"},
    {"glm4v_moe glm4v_moe_text", half,
     R"("partial_rotary_factor": 0.5, "mrope_section": [8, 12, 12], "mrope_interleaved": false)"},
};

constexpr Model kVisionModels[] = {
    {"qwen2_vl_vision", half, R"("rope_type": "axial", "embed_dim": 1280, "num_heads": 16)"},
    {"qwen2_5_vl_vision qwen3_vl_vision qwen3_vl_moe_vision qwen3_5_vision qwen3_5_moe_vision",
     half, R"("rope_type": "axial", "num_heads": 16)"},
    {"glm4v_vision glm4v_moe_vision", half, R"("rope_type": "axial", "num_heads": 12)"},
    {"gemma4_vision", quarter, R"("rope_type": "axial", "head_dim": 64, "rope_theta": 100)"},
    {.types = "pixtral",
     .pairing = half,
     .defaults = R"("rope_type": "axial", "hidden_size": 1024, "num_attention_heads": 16)",
     .alternating_axes = true},
};

const Model* find_in(std::span<const Model> models, const std::string& type) {
  if (type.find(' ') != std::string::npos) return nullptr;
  const auto found = std::ranges::find_if(models, [&](const Model& model) {
    return (" " + std::string(model.types) + " ").find(" " + type + " ") != std::string::npos;
  });
  return found != models.end() ? &*found : nullptr;
}

}  // namespace

const Model* find_model(const std::string& type, bool vision) {
  if (const Model* tower = find_in(kVisionModels, type)) return tower;
  return vision ? find_in(kVisionModels, type + "_vision") : find_in(kTextModels, type);
}

}  // namespace mortar::config

// The settings of ggml's RoPE nodes as Mortar's ropes.
#pragma once

#include <ggml.h>

#include <array>
#include <span>

#include "mortar/rope.hpp"

namespace mortar::ggml {

// A node's op_params.
struct RopeParameters {
  int32_t unused;
  int32_t n_dims;
  int32_t mode;
  int32_t unrounded_ramp;  // 1: YaRN's bounds are not rounded to whole pairs
  int32_t n_ctx_orig;
  float freq_base;
  float freq_scale;
  float ext_factor;
  float attn_factor;
  float beta_fast;
  float beta_slow;
  std::array<int32_t, 4> sections;
  int32_t offset;  // of the first rotated column

  bool operator==(const RopeParameters&) const = default;
};

struct RopeSettings {
  RopeParameters parameters;
  int64_t head_dim;  // from the offset on
  bool backward;

  bool operator==(const RopeSettings&) const = default;
};

// Kept by value, `factors` included, since a tensor's contents may change between runs.
Rope rope_for(const RopeSettings& settings, std::span<const float> factors);

}  // namespace mortar::ggml

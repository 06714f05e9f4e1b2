// What each model class in transformers knows, and its config.json does not show.
#pragma once

#include <string>
#include <string_view>

#include "mortar/enums.hpp"

namespace mortar::config {

// How the older spelling, with one rope_scaling, applies to full_attention and sliding_attention.
enum class Layers { alike, only_full_scaled, both_scaled };

struct Model {
  std::string_view types;  // model_type values, separated by spaces
  Pairing pairing;
  // The members of a JSON object, which stand in for keys that a file lacks. Some keys, such as
  // partial_rotary_factor, count only for the models that list them; null lists one without a
  // default.
  std::string_view defaults;
  Layers layers = Layers::alike;
  std::string_view note;           // what the model does besides, for the explanation
  std::string_view unrelated_key;  // one among the RoPE settings that has no part in RoPE
  bool alternating_axes = false;   // axial RoPE deals one ladder of frequencies out to both axes
};

// Null for an unknown type. A vision tower may go by the whole model's type.
const Model* find_model(const std::string& type, bool vision);

}  // namespace mortar::config

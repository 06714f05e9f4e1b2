// transformers' rope types, each as frequencies, axes and a gain. docs/models.md has the formulas.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "config/settings.h"

namespace mortar::config {

struct Spectrum {
  std::vector<double> frequencies;
  std::vector<int32_t> axes;
  int64_t num_axes = 1;
  double gain = 1;
};

// What a rope type is applied to.
struct Unscaled {
  int64_t rotary_dim;
  double base;
  int64_t seq_len;  // 0: not given
};

struct RopeType {
  std::string_view name;
  void (*scale)(Settings&, const Unscaled&, Spectrum&);
  std::vector<std::string_view> keys;  // beyond those that every type may have
};

// Refuses an unknown type, and any key inside rope_parameters that the type does not read.
RopeType read_rope_type(Settings& settings);

Spectrum read_spectrum(Settings& settings, const RopeType& type, const Unscaled& unscaled);

// The share of the head that a partial_rotary_factor stands for.
double share_of(const Value& value);

}  // namespace mortar::config

// A backward pass lowers to up to two tasks of a kind, and to what they need of the workspace.
#pragma once

#include "core/gradients.h"
#include "ops/checker.h"

namespace mortar::ops {

struct Backward {
  std::array<std::optional<core::HeadTask>, 2> turns;
  std::array<std::optional<core::NormGradientTask>, 2> norms;
  std::optional<core::TableGradientTask> tables;
};

// A norm whose turned dy has no dx to lie in gets a row-major view without data, for the workspace.
bool lower(Checker& check, const mortar_norm_backward_args& args, Backward& backward);
bool lower(Checker& check, const mortar_apply_rope_backward_args& args, Backward& backward);
bool lower(Checker& check, const mortar_rope_backward_args& args, Backward& backward);
bool lower(Checker& check, const mortar_qk_norm_rope_backward_args& args, Backward& backward);

}  // namespace mortar::ops

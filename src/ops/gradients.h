// A backward pass is a short list of tasks, which run in this order.
#pragma once

#include "core/members.h"
#include "ops/checker.h"

namespace mortar::ops {

struct Backward {
  std::array<std::optional<core::HeadTask>, 2> rotations;
  std::array<std::optional<core::NormGradientTask>, 2> norms;
  std::optional<core::TableGradientTask> tables;
  std::optional<core::AddGradientTask> add;
};

MORTAR_MEMBERS(Backward, rotations, norms, tables, add)

// QK-norm's gradient reads dy after its rotation has been undone, which is written to dx. Where dx
// is not wanted, that view is left without data, and is later placed in the workspace.
bool lower(Checker& check, const mortar_norm_backward_args& args, Backward& backward);
bool lower(Checker& check, const mortar_add_backward_args& args, Backward& backward);
bool lower(Checker& check, const mortar_apply_rope_backward_args& args, Backward& backward);
bool lower(Checker& check, const mortar_rope_backward_args& args, Backward& backward);
bool lower(Checker& check, const mortar_qk_norm_rope_backward_args& args, Backward& backward);

}  // namespace mortar::ops

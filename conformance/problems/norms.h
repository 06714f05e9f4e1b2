// RMSNorm, LayerNorm and the L2 norm.
#pragma once

#include "problems/gradients.h"

namespace mortar::tools {

struct NormSpec {
  NormKind kind = NormKind::rms;
  DType weight = DType::none;
  DType bias = DType::none;
  float eps = 1e-6F;
  float weight_offset = 0;
  Rounding rounding = Rounding::once;
  bool statistics = false;
  DType out = DType::none;
};

NormSpec draw_norm(Random& random, const Array& x, NormKind kind);
NormKind draw_norm_kind(Random& random);

// x, weight, bias; y, mean, inv_std
Problem norm_problem(Random& random, const Array& x, const NormSpec& spec);
// It takes the forward problem that `spec` made.
// x, dy, weight, dsum;  dx, dresidual, dweight, dbias
Problem norm_gradient_problem(Random& random, const Problem& forward, const NormSpec& spec,
                              const GradientSpec& wanted);

void run_norm(const Context& context, NormKind kind, const NormArgs& args, const Launch& launch);

}  // namespace mortar::tools

// The backward passes. Each takes the forward problem that `spec` made, and draws a dy.
#pragma once

#include "problems/fusions.h"

namespace mortar::tools {

// Which gradients are wanted, by their dtype.
struct GradientSpec {
  DType dx = DType::none;
  DType dresidual = DType::none;
  DType dsum = DType::none;
  DType first = DType::none;   // dweight or dcos
  DType second = DType::none;  // dbias or dsin
  Shape summed = {1, 1, 1};    // their batch, token and head axes
};

// x, dy, weight, dsum;  dx, dresidual, dweight, dbias
Problem norm_gradient_problem(Random& random, const Problem& forward, const NormSpec& spec,
                              const GradientSpec& wanted);
// dy, x, cos, sin, ids;  dx, dcos, dsin
Problem table_gradient_problem(Random& random, const Problem& forward, const TableSpec& spec,
                               const GradientSpec& wanted);
// dy, positions;  dx
Problem position_gradient_problem(Random& random, const Problem& forward, const PositionSpec& spec);
// q, k, positions, q weight, k weight, dq_out, dk_out;  dq, dk, dq_weight, dk_weight
Problem qk_gradient_problem(Random& random, const Problem& forward, const QkvSpec& spec,
                            const GradientSpec& wanted);

}  // namespace mortar::tools

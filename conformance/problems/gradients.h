// The backward passes. Each takes the forward problem that `spec` made, and draws a dy.
#pragma once

#include "problems/activations.h"
#include "problems/fusions.h"
#include "problems/softmax.h"

namespace mortar::tools {

// Which gradients are wanted, by their dtype.
struct GradientSpec {
  DType dx = DType::none;
  DType dresidual = DType::none;
  DType dsum = DType::none;
  DType first = DType::none;    // dweight, dx_scale or dcos
  DType second = DType::none;   // dbias or dsin
  Shape summed = {1, 1, 1};     // their batch, token and head axes
  DType partner = DType::none;  // dup or dgate
};

// x, dy, weight, dsum;  dx, dresidual, dweight, dbias
Problem norm_gradient_problem(Random& random, const Problem& forward, const NormSpec& spec,
                              const GradientSpec& wanted);
// x, dy, gate, weight, bias;  dx, dgate, dweight, dbias
Problem gated_norm_gradient_problem(Random& random, const Problem& forward, const NormSpec& norm,
                                    const GateSpec& gate, const GradientSpec& wanted);
// dy, x, x_scale;  dx, dx_scale, none
Problem scaled_add_gradient_problem(Random& random, const Problem& forward,
                                    const GradientSpec& wanted);
// x, dy, up;  dx, dup. They are packed as x and up are.
Problem activation_gradient_problem(Random& random, const Problem& forward,
                                    const ActivationSpec& spec, const GradientSpec& wanted);
// dy, y;  dx
Problem softmax_gradient_problem(Random& random, const Problem& forward, const SoftmaxSpec& spec,
                                 DType dx);
// logits, targets, dloss;  dlogits, loss, stats. With stats it runs the forward call first.
Problem loss_gradient_problem(Random& random, const Problem& forward, const LossSpec& spec,
                              DType dlogits);
// dy, x, cos, sin, ids;  dx, dcos, dsin
Problem table_gradient_problem(Random& random, const Problem& forward, const TableSpec& spec,
                               const GradientSpec& wanted);
// dy, positions;  dx
Problem position_gradient_problem(Random& random, const Problem& forward, const PositionSpec& spec);
// q, k, positions, q weight, k weight, dq_out, dk_out;  dq, dk, dq_weight, dk_weight
Problem qk_gradient_problem(Random& random, const Problem& forward, const QkvSpec& spec,
                            const GradientSpec& wanted);

}  // namespace mortar::tools

// Softmax and the loss.
#pragma once

#include "problems/gradients.h"

namespace mortar::tools {

struct SoftmaxSpec {
  float scale = 1;
  bool log = false;
  DType out = DType::none;
};

struct LossSpec {
  CrossEntropyArgs options;  // with no tensors
  DType targets = DType::int64;
  bool ignores = false;  // some of the rows
  bool keeps_stats = false;
};

SoftmaxSpec draw_softmax(Random& random, const Array& x);
LossSpec draw_loss(Random& random);

// x; y
Problem softmax_problem(const Array& x, const SoftmaxSpec& spec);
// logits, targets; loss, stats
Problem loss_problem(Random& random, const Array& logits, const LossSpec& spec);

// The backward passes. Each takes the forward problem that its spec made, and draws a dy.

// dy, y;  dx
Problem softmax_gradient_problem(Random& random, const Problem& forward, const SoftmaxSpec& spec,
                                 DType dx);
// logits, targets, dloss;  dlogits, loss, stats. With stats it runs the forward call first.
Problem loss_gradient_problem(Random& random, const Problem& forward, const LossSpec& spec,
                              DType dlogits);

void run_loss(const Context& context, CrossEntropyArgs args, const Array& logits,
              const Array& targets, const Array& loss, const Array& stats_out,
              const Launch& launch);
CrossEntropyBackwardArgs backward_args(const CrossEntropyArgs& forward);

}  // namespace mortar::tools

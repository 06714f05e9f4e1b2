// Softmax and the loss. Their operands' order is given as inputs; outputs.
#pragma once

#include "problems/problem.h"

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

// x; y
Problem softmax_problem(const Array& x, const SoftmaxSpec& spec);
// logits, targets; loss, stats
Problem loss_problem(Random& random, const Array& logits, const LossSpec& spec);

void run_loss(const Context& context, CrossEntropyArgs args, const Array& logits,
              const Array& targets, const Array& loss, const Array& stats_out,
              const Launch& launch);
CrossEntropyBackwardArgs backward_args(const CrossEntropyArgs& forward);

}  // namespace mortar::tools

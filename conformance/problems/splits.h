// Operations on rows that are cut into shards, as if each were on a rank of its own.
#pragma once

#include "problems/norms.h"
#include "problems/quantizers.h"
#include "problems/softmax.h"

namespace mortar::tools {

// Each takes the problem that `spec` made, and keeps its operands in their places. Two more outputs
// follow them: the shards' statistics side by side, and the combined ones.

Problem split_norm_problem(Random& random, const Problem& whole, const NormSpec& spec);
// The scales and zero points are those of the last shard. There are no groups or code sums.
Problem split_quantize_problem(Random& random, const Problem& whole, const QuantSpec& spec,
                               DType rounded_to);
Problem split_softmax_problem(Random& random, const Problem& whole, const SoftmaxSpec& spec);
// The whole is a loss's, or with `backward` its gradient's.
Problem split_loss_problem(Random& random, const Problem& whole, const LossSpec& spec,
                           bool backward);

}  // namespace mortar::tools

// The fused calls, each with the separate calls that it stands for.
#pragma once

#include "problems/norms.h"
#include "problems/quantizers.h"
#include "problems/rope.h"

namespace mortar::tools {

// x, residual; sum
Problem add_problem(const Array& x, const Array& residual);

// x, residual, weight, bias, static scale, static zero point;
// y or values, scale, zero point, code sums, mean, inv_std, sum
// The residual and the quantiser are optional.
Problem fused_row_problem(Random& random, const Array& x, const Array& residual,
                          const NormSpec& norm, const std::optional<QuantSpec>& quant);
constexpr size_t kSumOutput = 6;

struct CacheSpec {
  DType k = DType::none;
  DType v = DType::none;
  int64_t scales = 0;  // for codes: none, one for all heads, or with any more one for each
  int64_t block_size = 16;
  bool pads = false;  // some tokens get slot -1
  DType slots = DType::int32;
};

struct QkvSpec {
  PositionSpec rotation;
  std::optional<NormSpec> norm;
  bool weight_per_head = false;
  CacheSpec cache;
};

// q, k, positions, q weight, k weight, v, slots, k scale, v scale;  q, k, k cache, v cache
// v is absent unless it has a cache. Blocks are handed out in a random order.
Problem qkv_problem(Random& random, const Array& q, const Array& k, const Array& v,
                    const QkvSpec& spec);

// It takes the forward problem that `spec` made.
// q, k, positions, q weight, k weight, dq_out, dk_out;  dq, dk, dq_weight, dk_weight
Problem qk_gradient_problem(Random& random, const Problem& forward, const QkvSpec& spec,
                            const GradientSpec& wanted);

// k, v, slots, k scale, v scale;  k cache, v cache
Problem cache_problem(Random& random, const Array& k, const Array& v, const CacheSpec& spec);

// The name of the separate step that moves heads to their slots, which calls nothing of Mortar's.
constexpr const char* kScatter = "scatter";

}  // namespace mortar::tools

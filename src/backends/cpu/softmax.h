// The kernels of softmax and the loss. They take any mix of dtypes, and blocks that start at
// multiples of kSumSegment.
#pragma once

#include "backends/cpu/kernels.h"

namespace mortar::cpu {

// How e = exp((u - peak) * gain) is formed.
struct Exponentials {
  core::LogitRule rule;
  // Optional: `sum` leaves e there for `write`, in whole aligned units and an order of their own.
  Tile kept;
  DType out;  // that they will be written as, which decides that order
};

struct ExpSums {
  int64_t ties;  // with the peak. Each has e = 1, which is left out of the rest
  double rest;
  double depth;  // of peak - u
};

enum class ExpResult {
  probability,  // e * weight
  logarithm,    // (u - peak) * gain - level
  gradient,     // (e * weight - level) * outer, times the cap's slope
};

// For one row. None is a NaN with a payload.
struct ExpTerms {
  float peak;
  float weight;
  float level;
  float outer;
};

struct SoftmaxKernels {
  // Raises peaks[row] to the greatest factor * x. Beside a NaN, it may become anything.
  void (*peaks)(const Tile& x, Extent extent, float factor, float* peaks);
  float (*capped)(float value);
  // Adds to sums[row].
  void (*sum)(const Tile& x, Extent extent, const Exponentials& how, bool wants_depth,
              const float* peaks, ExpSums* sums);
  void (*write)(const Tile& x, const Tile& out, Extent extent, const Exponentials& how,
                ExpResult result, const ExpTerms* terms);

  // Adds dy * y to sums[row], or without y, dy.
  void (*dot)(const Tile& dy, const Tile& y, Extent extent, double* sums);
  void (*gradient)(const Tile& dy, const Tile& y, const Tile& dx, Extent extent, float scale,
                   bool log, const float* sums);
};

}  // namespace mortar::cpu

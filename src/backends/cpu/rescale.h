// The kernels that turn an integer matrix product into floats.
#pragma once

#include "backends/cpu/kernels.h"

namespace mortar::cpu {

// What a row multiplies the weight's sums and zero points by.
struct ZeroTerms {
  double zero_point;
  double centred_sum;  // of the row's codes less their zero point
};

struct RescaleKernels {
  // The weight's two tiles are optional. The result is exact until it is stored, as f32.
  void (*subtract_zero_points)(const Tile& product, const Tile& weight_sums,
                               const Tile& weight_zero_point, const Tile& out, Extent extent,
                               const ZeroTerms* terms);
  // The product is int32 or f32, and the bias is optional.
  void (*scale)(const Tile& product, const Tile& weight_scale, const Tile& bias, const Tile& out,
                Extent extent, const float* scales);
};

}  // namespace mortar::cpu

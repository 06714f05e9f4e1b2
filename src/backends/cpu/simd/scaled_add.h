#pragma once

#include "backends/cpu/simd/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace mortar::cpu::HWY_NAMESPACE {

void add_scaled(const Tile& x, const Tile& scale, const Tile& residual, const Tile& sum,
                const Tile& copy, Extent extent);
void scale_gradient(const Tile& dy, const Tile& x, const Tile& scale, const Tile& dx, Extent extent,
                    float* dscale);

}  // namespace mortar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

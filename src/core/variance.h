// From a row's sums to what it is scaled by. There are no branches, so a band's rows vectorise.
#pragma once

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "core/normed_row.h"

namespace mortar::core {

// Of x - pivot.
struct Moments {
  double sum;
  double squares;
};

// n = (x - pivot) * scale + shift
struct RowScale {
  float pivot;
  float scale;
  float shift;
};

// Below this, squares may have underflowed, or a normalised value may be subnormal.
constexpr double kTiny = 0x1p-80;

// Above this, a centred value may overflow.
constexpr double kHuge = 0x1p160;

// Where eps leaves a row's squares below this, f32 lands on rounding ties far more often than by
// chance: the scale no longer depends on the row, and a bias swallows it.
constexpr double kMinVarianceOverEps = 0x1p-20;

// In a narrower row the bias can cancel every output at once, and f32 would then be over 4 ulp off
// (N2).
constexpr int64_t kMinWidthWithBias = 32;

// A row's mean is pivot + offset.
struct RowVariance {
  float pivot;
  double offset;
  double value;
  double count;

  // Squares that were taken about the pivot stand only if it is this close to the mean (N4).
  MORTAR_HOST_DEVICE bool is_centred() const { return !(8 * offset * offset > value); }
  MORTAR_HOST_DEVICE bool is_in_range() const { return !(value < kTiny) & (value <= kHuge); }
};

// Every kind of norm as 1 / max(sqrt(variance * min(count, max_counted) + eps), floor).
struct NormRule {
  NormRule() = default;
  NormRule(const NormStage& norm, int64_t columns)
      : width(static_cast<double>(columns)),
        inverse_width(1 / width),
        max_counted(norm.kind == NormKind::l2 || norm.kind == NormKind::l2_floor ? DBL_MAX : 1),
        eps(norm.kind == NormKind::l2_floor ? 0 : norm.eps),
        floor(norm.kind == NormKind::l2_floor ? norm.eps : 0) {}

  RowVariance variance_of(float pivot, Moments moments) const {
    const double offset = moments.sum * inverse_width;
    return {pivot, offset, moments.squares * inverse_width - offset * offset, width};
  }

  // False for a row that f32 would get wrong.
  MORTAR_HOST_DEVICE bool try_scale_in_f32(const RowVariance& variance, RowScale& scale,
                                           RowStatistics& statistics) const {
    const double size = variance.value * std::min(variance.count, max_counted);
    const double inv_std = 1 / std::max(std::sqrt(size + eps), floor);
    scale = {variance.pivot, static_cast<float>(inv_std),
             static_cast<float>(-variance.offset * inv_std)};
    statistics = {variance.pivot + variance.offset, inv_std};
    const bool eps_dominates = (size * inv_std * inv_std < kMinVarianceOverEps) & (size != 0);
    return !eps_dominates & (inv_std >= kTiny) & (inv_std <= FLT_MAX);
  }

  // The same from moments in f64.
  MORTAR_HOST_DEVICE bool try_scale_in_f32(const RowMoments& given, RowScale& scale,
                                           RowStatistics& statistics) const {
    RowVariance variance{0, given.mean, given.squares / given.count, given.count};
    const bool in_range = variance.is_in_range() || (given.squares == 0 && given.mean == 0);
    if (in_range && !variance.is_centred()) {
      variance.pivot = static_cast<float>(given.mean);
      variance.offset -= variance.pivot;
    }
    return try_scale_in_f32(variance, scale, statistics) && in_range;
  }

  double width;
  double inverse_width;
  double max_counted;
  double eps;
  double floor;
};

}  // namespace mortar::core

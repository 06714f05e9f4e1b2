// From a row's statistics to its loss, and to what its gradient is made of. With L the logarithm of
// the sum of e^z, p = e^(z - L), smoothing s and the z-loss's weight w:
//
//   loss = L - (1 - s) * z[target] - s * mean(z) + w * L^2
//   dz   = dloss * (p * (1 + 2 * w * L) - s / count - (1 - s) * [the column is the target])
#pragma once

#include "core/stats.h"

namespace mortar::core {

// Off the target, dz = dloss * (e^((u - peak) * gain) * weight - level).
struct LossGradient {
  float weight;
  float level;
  float at_target;  // the bracket there, in which p - 1 has not cancelled
};

class RowLoss {
 public:
  // The statistics are rounded as a record's are, so that it is no matter whether they were stored.
  MORTAR_HOST_DEVICE RowLoss(const RowLogits& logits, float label_smoothing, float z_loss)
      : row_(logits), smoothing_(label_smoothing), z_loss_(z_loss) {
    row_.rest = static_cast<float>(row_.rest);
    row_.depth = static_cast<float>(row_.depth);
    log_sum_ = log1p_of(row_.rest);
  }

  // A term whose weight is 0 is left out, since a masked logit makes it infinite.
  MORTAR_HOST_DEVICE double loss() const {
    double loss = log_sum_ + (1 - smoothing_) * below_peak(row_.target);
    if (smoothing_ != 0) loss += smoothing_ * row_.depth * row_.gain;
    return z_loss_ != 0 ? loss + z_loss_ * log_total() * log_total() : loss;
  }

  MORTAR_HOST_DEVICE LossGradient gradient() const {
    const double boost = z_loss_ != 0 ? 2 * z_loss_ * log_total() : 0;
    const double share = 1 / (1 + row_.rest);
    const double level = smoothing_ / row_.count;
    const double own = exp_of(-below_peak(row_.target));
    const double miss = (own - 1 - row_.rest) * share;
    return {static_cast<float>(share * (1 + boost)), static_cast<float>(level),
            static_cast<float>(miss + own * share * boost + smoothing_ - level)};
  }

 private:
  MORTAR_HOST_DEVICE double below_peak(double u) const { return (row_.peak - u) * row_.gain; }
  MORTAR_HOST_DEVICE double log_total() const { return double{row_.peak} * row_.gain + log_sum_; }

  RowLogits row_;
  double smoothing_;
  double z_loss_;
  double log_sum_;
};

}  // namespace mortar::core

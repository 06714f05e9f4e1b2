// Softmax and the loss by their textbook formulas, with the C library's functions.
#pragma once

#include <cmath>

#include "core/gradients.h"

namespace mortar::reference {

class SoftmaxRow {
 public:
  SoftmaxRow(const core::SoftmaxTask& task, int64_t row)
      : task_(task), grid_(task.grid), row_(row) {
    if (task.loss)
      target_ = core::load_index(task.loss->targets.dtype, grid_.address(task.loss->targets, row));
    task.split.combined ? read_statistics() : measure();
  }

  void run() const {
    if (task_.split.partial) store_statistics();
    const bool ignored = task_.loss && target_ == task_.loss->ignore_index;
    if (task_.loss) grid_.store(task_.loss->out, row_, 0, ignored ? 0 : loss());
    for (int64_t column = 0; task_.out && column < grid_.columns.count; ++column) {
      const double log_p = z(column) - peak_ - std::log1p(rest_);
      const double value =
          task_.loss ? gradient(column, log_p) : (task_.log ? log_p : std::exp(log_p));
      grid_.store(task_.out, row_, column, ignored ? 0 : value);
    }
  }

 private:
  double scaled(int64_t column) const {
    return task_.logits.scale * grid_.load(task_.x, row_, column);
  }
  double z(int64_t column) const {
    const double cap = task_.logits.softcap;
    return cap != 0 ? cap * std::tanh(scaled(column) / cap) : scaled(column);
  }
  bool is_target(int64_t column) const {
    return task_.loss && column + task_.loss->first_column == target_;
  }
  double log_total() const { return peak_ + std::log1p(rest_); }

  void measure() {
    count_ = static_cast<double>(grid_.columns.count);
    int64_t top = -1;
    for (int64_t column = 0; column < grid_.columns.count; ++column) {
      if (z(column) > peak_) peak_ = z(top = column);
      if (is_target(column)) at_target_ = z(column);
    }
    rest_ = top < 0 ? -1 : 0 * peak_;
    for (int64_t column = 0; column < grid_.columns.count; ++column) {
      depth_ += (z(column) == -HUGE_VAL ? HUGE_VAL : peak_ - z(column)) / count_;
      if (column != top && z(column) != -HUGE_VAL) rest_ += std::exp(z(column) - peak_);
    }
  }

  void read_statistics() {
    const core::RowLogits given = core::StatsRecord(grid_, task_.split.combined, row_).logits();
    const double gain = given.gain;
    count_ = given.count;
    peak_ = gain * given.peak;
    rest_ = given.rest;
    depth_ = gain * given.depth;
    at_target_ = gain * given.target;
  }

  void store_statistics() const {
    const float gain = task_.logits.gain;
    const auto peak = static_cast<float>(peak_ / gain);
    // The sum must be about the peak as it is stored.
    const double shift = std::isfinite(peak) ? std::expm1(peak_ - double{peak} * gain) : 0;
    core::StatsRecord(grid_, task_.split.partial, row_)
        .store(core::RowLogits{count_, gain, peak, rest_ + shift * (1 + rest_), depth_ / gain,
                               static_cast<float>(at_target_ / gain)});
  }

  double loss() const {
    const double smoothing = task_.loss->label_smoothing;
    const double z_loss = task_.loss->z_loss;
    return std::log1p(rest_) + (1 - smoothing) * (peak_ - at_target_) +
           (smoothing != 0 ? smoothing * depth_ : 0) +
           (z_loss != 0 ? z_loss * log_total() * log_total() : 0);
  }

  double gradient(int64_t column, double log_p) const {
    const core::LossStage& loss = *task_.loss;
    if (!loss.dloss) return 0;
    double dz = is_target(column) ? std::expm1(log_p) + loss.label_smoothing : std::exp(log_p);
    dz -= loss.label_smoothing / count_;
    if (loss.z_loss != 0) dz += 2 * loss.z_loss * log_total() * std::exp(log_p);
    const double cap = task_.logits.softcap;
    const double slope = cap != 0 ? std::pow(std::cosh(scaled(column) / cap), -2) : 1;
    return grid_.load(loss.dloss, row_) * dz * task_.logits.scale * slope;
  }

  const core::SoftmaxTask& task_;
  const core::Grid& grid_;
  int64_t row_;
  int64_t target_ = -1;
  // As in core::RowLogits, but of z.
  double count_ = 0;
  double peak_ = -HUGE_VAL;
  double rest_ = 0;
  double depth_ = 0;
  double at_target_ = NAN;
};

inline void write_gradients(const core::SoftmaxGradientTask& task, int64_t row) {
  const core::Grid& grid = task.grid;
  double sum = 0;
  for (int64_t column = 0; column < grid.columns.count; ++column) {
    sum += grid.load(task.dy, row, column) * (task.log ? 1 : grid.load(task.y, row, column));
  }
  grid.store(task.row_sums_out, row, 0, sum);
  if (task.row_sums) sum = grid.load(task.row_sums, row);
  for (int64_t column = 0; column < grid.columns.count; ++column) {
    const double dy = grid.load(task.dy, row, column);
    const double y = grid.load(task.y, row, column);
    grid.store(task.dx, row, column,
               task.scale * (task.log ? dy - std::exp(y) * sum : y * (dy - sum)));
  }
}

}  // namespace mortar::reference

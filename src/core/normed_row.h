// A norm in scalar f64, which holds the square of every f32. This is the reference, and also the
// CPU's path for the rare rows that f32 would get wrong.
#pragma once

#include <algorithm>
#include <cmath>

#include "core/tasks.h"

namespace mortar::core {

// What a centred row is multiplied by, from the mean and the sum of its squares.
inline double inverse_deviation(const NormStage& norm, double mean_square, double squares) {
  const double eps = norm.eps;
  switch (norm.kind) {
    case NormKind::l2: return 1 / std::sqrt(squares + eps);
    case NormKind::l2_floor: return 1 / std::max(std::sqrt(squares), eps);
    default: return 1 / std::sqrt(mean_square + eps);
  }
}

struct RowStatistics {
  double mean;
  double mean_error;  // what rounding left in the row after the first mean was taken out
  double inv_std;
};

// n = (x - mean) * inv_std;  y = n * (weight + offset) + bias
class NormedRow {
 public:
  NormedRow(const Grid& grid, const NormStage& norm, const View& x, int64_t row,
            RowStatistics statistics)
      : grid_(grid), norm_(norm), x_(x), row_(row), statistics_(statistics) {}

  // Measures the row, and stores the statistics that the stage asks for.
  NormedRow(const Grid& grid, const NormStage& norm, const View& x, int64_t row)
      : NormedRow(grid, norm, x, row, {}) {
    const auto width = static_cast<double>(grid.columns.count);
    if (norm.kind == NormKind::layer) {
      statistics_.mean = sum([](double value) { return value; }) / width;
      statistics_.mean_error = sum([](double value) { return value; }) / width;
    }
    const double squares = sum([](double value) { return value * value; });
    statistics_.inv_std = inverse_deviation(norm, squares / width, squares);
    grid.store(norm.mean, row, 0, statistics_.mean);
    grid.store(norm.inv_std, row, 0, statistics_.inv_std);
  }

  RowStatistics statistics() const { return statistics_; }

  double operator[](int64_t column) const {
    double y = rounded(centred(column) * statistics_.inv_std);
    if (norm_.weight) y *= grid_.load(norm_.weight, row_, column) + norm_.weight_offset;
    return norm_.bias ? rounded(y) + grid_.load(norm_.bias, row_, column) : y;
  }

 private:
  double centred(int64_t column) const {
    return grid_.load(x_, row_, column) - statistics_.mean - statistics_.mean_error;
  }

  double rounded(double value) const {
    return norm_.round_before_weight ? round_to(x_.dtype, value) : value;
  }

  // Over the row as it is centred so far.
  template <class Term>
  double sum(const Term& term) const {
    double total = 0;
    for (int64_t column = 0; column < grid_.columns.count; ++column) total += term(centred(column));
    return total;
  }

  const Grid& grid_;
  const NormStage& norm_;
  const View& x_;
  int64_t row_;
  RowStatistics statistics_;
};

}  // namespace mortar::core

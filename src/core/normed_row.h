// A norm in scalar f64, which holds the square of every f32. This is the reference, and also the
// CPU's path for the few rows that f32 would get wrong.
#pragma once

#include <algorithm>
#include <cmath>

#include "core/stats.h"
#include "core/tasks.h"

namespace mortar::core {

// x(column) gives the row.
template <class Row>
RowMoments moments_of(NormKind kind, int64_t width, const Row& x) {
  RowMoments moments{static_cast<double>(width), 0, 0};
  if (kind == NormKind::layer) {
    for (int64_t column = 0; column < width; ++column) moments.mean += x(column);
    moments.mean /= moments.count;
  }
  for (int64_t column = 0; column < width; ++column) {
    const double centred = x(column) - moments.mean;
    moments.squares += centred * centred;
  }
  return moments;
}

// What a centred row is multiplied by, from the mean and the sum of its squares.
inline double inverse_deviation(const NormStage& norm, double mean_square, double squares) {
  const double eps = norm.eps;
  switch (norm.kind) {
    case NormKind::l2: return 1 / std::sqrt(squares + eps);
    case NormKind::l2_floor: return 1 / std::max(std::sqrt(squares), eps);
    case NormKind::rms:
    case NormKind::layer: return 1 / std::sqrt(mean_square + eps);
  }
  __builtin_unreachable();
}

struct RowStatistics {
  double mean;
  double inv_std;

  static RowStatistics of(const NormStage& norm, const RowMoments& moments) {
    return {moments.mean,
            inverse_deviation(norm, moments.squares / moments.count, moments.squares)};
  }

  // Those that the stage asks for.
  void store(const Grid& grid, const NormStage& norm, int64_t row) const {
    grid.store(norm.mean, row, 0, mean);
    grid.store(norm.inv_std, row, 0, inv_std);
  }
};

// n = (x - mean) * inv_std;  y = n * (weight + offset) + bias
struct NormedRow {
  const Grid& grid;
  const NormStage& norm;
  DType x_dtype;
  int64_t row;
  RowStatistics statistics;

  double operator()(int64_t column, double x) const {
    double y = rounded((x - statistics.mean) * statistics.inv_std);
    if (norm.weight) y *= grid.load(norm.weight, row, column) + norm.weight_offset;
    return norm.bias ? rounded(y) + grid.load(norm.bias, row, column) : y;
  }

  double rounded(double value) const {
    return norm.round_before_weight ? round_to(x_dtype, value) : value;
  }
};

}  // namespace mortar::core

// The tasks of the backward passes, and the norms' formulas:
//
//   g = dy * (weight + offset);  dx = inv_std * (g - level - n * slope) + dsum
//   dweight = the sum of dy * n over rows;  dbias = the sum of dy
//
// The statistics are measured again from x, since a mean saved in f32 is too coarse to centre by
// (N4).
#pragma once

#include <array>

#include "core/normed_row.h"
#include "core/tasks.h"

namespace mortar::core {

// The gradients of two operands that were broadcast alike. Each of their rows is the sum of
// `summed_rows` consecutive rows of the task, which may be none.
struct ColumnSums {
  Grid grid;
  int64_t summed_rows = 0;
  std::array<View, 2> out;
  std::byte* workspace = nullptr;  // aligned to a cache line

  explicit operator bool() const { return (out[0] || out[1]) && grid.rows.count > 0; }
};

// [rotate dy back] -> measure x -> sum along the row, and down the columns -> dx
// A gate stands between the norm and x or dy. It goes with no rotation, dsum or dresidual.
struct NormGradientTask {
  static Stage stage() { return Stage::norm_gradient; }
  Grid grid;
  std::optional<HeadTask> rotation;  // writes dy, and numbers its rows the same
  View dy;                           // may be dx
  View x;
  NormStage norm;
  View dsum;
  View dx;
  View dresidual;  // only beside dx
  View row_sums;   // records of two
  View row_sums_out;
  std::optional<GateStage> gate;
  View dgate;
  ColumnSums sums;  // dweight, dbias
};

// dx = dy * x_scale;  dx_scale = the sum of dy * x over rows
struct AddGradientTask {
  static Stage stage() { return Stage::x_scale_gradient; }
  Grid grid;
  View dy;
  View x;
  View x_scale;
  View dx;
  ColumnSums sums;  // dx_scale alone
};

// A gradient is 0 where a limit holds, and on it.
struct ActivationGradientTask {
  static Stage stage() { return Stage::activation_gradient; }
  Grid grid;
  ActivationRule rule;
  View dy;
  View x;
  View up;
  View dx;
  View dup;
};

// dx = scale * y * (dy - the sum of dy * y), or for logarithms scale * (dy - e^y * the sum of dy)
struct SoftmaxGradientTask {
  static Stage stage() { return Stage::softmax_gradient; }
  Grid grid;
  View dy;
  View y;
  float scale;
  bool log;
  View row_sums;  // for a split row: that sum, and this shard's part of it
  View row_sums_out;
  View dx;
};

struct TableGradientTask {
  static Stage stage() { return Stage::table_gradient; }
  Grid grid;
  View dy;
  View x;
  Pairing pairing;
  int64_t pairs;
  Table layout;
  ColumnSums sums;  // dcos, dsin
};

// Along a row.
struct RowSums {
  double g;
  double g_times_n;
};

struct GradientMeans {
  double level;
  double slope;
};

// Exchanges a split row's sums with the other ranks', and gives what is taken out of g.
inline GradientMeans means_of(const NormGradientTask& task, int64_t row, double inv_std,
                              RowSums sums) {
  const Grid& grid = task.grid;
  const NormStage& norm = task.norm;
  if (task.row_sums_out) {
    std::byte* record = grid.address(task.row_sums_out, row);
    store(DType::f32, record, sums.g);
    store(DType::f32, record + task.row_sums_out.column_strides[0], sums.g_times_n);
  }
  auto count = static_cast<double>(grid.columns.count);
  if (task.row_sums) {
    const std::byte* record = grid.address(task.row_sums, row);
    sums = {read<float>(record), read<float>(record + task.row_sums.column_strides[0])};
    count = StatsRecord(grid, norm.split.combined, row).moments().count;
  }
  switch (norm.kind) {
    case NormKind::rms: return {0, sums.g_times_n / count};
    case NormKind::layer: return {sums.g / count, sums.g_times_n / count};
    case NormKind::l2: return {0, sums.g_times_n};
    case NormKind::l2_floor:
      return {0, inv_std < 1 / static_cast<double>(norm.eps) ? sums.g_times_n : 0};
  }
  __builtin_unreachable();
}

// One row in scalar f64: the reference, and the CPU's path for the rows that f32 would get wrong.
struct RowGradient {
  const NormGradientTask& task;
  int64_t row;
  RowStatistics statistics;

  // Adds to the column sums that are not null.
  template <class Sum>
  void run(Sum* dweight, Sum* dbias) const {
    const Grid& grid = task.grid;
    RowSums sums{};
    for (int64_t column = 0; column < grid.columns.count; ++column) {
      const double dy = grid.load(task.dy, row, column);
      sums.g += g(column);
      sums.g_times_n += g(column) * n(column);
      if (dweight != nullptr) dweight[column] += static_cast<Sum>(dy * n(column));
      if (dbias != nullptr) dbias[column] += static_cast<Sum>(dy);
    }
    const GradientMeans means = means_of(task, row, statistics.inv_std, sums);
    for (int64_t column = 0; task.dx && column < grid.columns.count; ++column) {
      double dx = statistics.inv_std * (g(column) - means.level - n(column) * means.slope);
      if (task.dsum) dx += grid.load(task.dsum, row, column);
      grid.store(task.dx, row, column, dx);
      grid.store(task.dresidual, row, column, dx);
    }
  }

  double n(int64_t column) const {
    return (task.grid.load(task.x, row, column) - statistics.mean) * statistics.inv_std;
  }

  double g(int64_t column) const {
    const NormStage& norm = task.norm;
    const double dy = task.grid.load(task.dy, row, column);
    return norm.weight ? dy * (task.grid.load(norm.weight, row, column) + norm.weight_offset) : dy;
  }
};

}  // namespace mortar::core

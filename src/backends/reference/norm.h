#pragma once

#include "core/normed_row.h"

namespace mortar::reference {

// The sum is rounded to f32 first, as it is in every host.
inline void add(const core::RowTask& task, int64_t row) {
  const core::Grid& grid = task.grid;
  for (int64_t column = 0; column < grid.columns.count; ++column) {
    const double sum = grid.load(task.x, row, column) + grid.load(task.add->residual, row, column);
    grid.store(task.add->sum, row, column, core::round_to(DType::f32, sum));
  }
}

// Measures a row of x, and stores the statistics that the stage asks for.
inline core::NormedRow measure(const core::Grid& grid, const core::NormStage& norm,
                               const core::View& x, int64_t row) {
  const core::RowMoments moments =
      norm.split.combined ? core::StatsRecord(grid, norm.split.combined, row).moments()
                          : core::moments_of(norm.kind, grid.columns.count, [&](int64_t column) {
                              return grid.load(x, row, column);
                            });
  if (norm.split.partial) {
    core::StatsRecord(grid, norm.split.partial, row)
        .store(core::tag_of(core::stats_kind(norm.kind)), moments);
  }
  const auto statistics = core::RowStatistics::of(norm, moments);
  statistics.store(grid, norm, row);
  return {grid, norm, x.dtype, row, statistics};
}

}  // namespace mortar::reference

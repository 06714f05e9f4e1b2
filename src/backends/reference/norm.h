#pragma once

#include "backends/reference/activation.h"
#include "core/normed_row.h"

namespace mortar::reference {

// The sum is rounded to f32 first, as it is in every host.
inline void add(const core::RowTask& task, int64_t row) {
  const core::Grid& grid = task.grid;
  for (int64_t column = 0; column < grid.columns.count; ++column) {
    const auto& x_scale = task.add->x_scale;
    const double x =
        grid.load(task.x, row, column) * (x_scale ? grid.load(x_scale->view, row, column) : 1);
    const double sum = x + grid.load(task.add->residual, row, column);
    grid.store(task.add->sum, row, column, core::round_to(DType::f32, sum));
  }
}

// What a norm reads: x, or with a gate that comes first their product.
struct NormInput {
  const core::Grid& grid;
  const core::View& x;
  int64_t row;
  const core::GateStage* gate = nullptr;

  double operator()(int64_t column) const {
    const double value = grid.load(x, row, column);
    return gate != nullptr && gate->first ? value * gate_at(grid, *gate, row, column).value : value;
  }
};

// Measures a row, and stores the statistics that the stage asks for.
inline core::NormedRow measure(const core::NormStage& norm, const NormInput& input) {
  const auto& [grid, x, row, gate] = input;
  const core::RowMoments moments = norm.split.combined
                                       ? core::StatsRecord(grid, norm.split.combined, row).moments()
                                       : core::moments_of(norm.kind, grid.columns.count, input);
  if (norm.split.partial) {
    core::StatsRecord(grid, norm.split.partial, row)
        .store(core::tag_of(core::stats_kind(norm.kind)), moments);
  }
  const auto statistics = core::RowStatistics::of(norm, moments);
  statistics.store(grid, norm, row);
  return {grid, norm, x.dtype, row, statistics};
}

}  // namespace mortar::reference

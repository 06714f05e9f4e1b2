#pragma once

#include <algorithm>

#include "backends/reference/norm.h"
#include "core/gradients.h"
#include "core/pairing.h"

namespace mortar::reference {

// add_row(row, first, second) adds a row to the two sums, on this thread alone.
template <class AddRow>
void sum_columns(const core::ColumnSums& sums, const AddRow& add_row) {
  const int64_t width = sums.grid.columns.count;
  auto* totals = reinterpret_cast<double*>(sums.workspace);
  for (int64_t group = 0; group < sums.grid.rows.count; ++group) {
    std::fill_n(totals, 2 * width, 0);
    for (int64_t i = 0; i < sums.summed_rows; ++i) {
      add_row(group * sums.summed_rows + i, totals, totals + width);
    }
    for (int64_t column = 0; column < width; ++column) {
      sums.grid.store(sums.out[0], group, column, totals[column]);
      sums.grid.store(sums.out[1], group, column, totals[width + column]);
    }
  }
}

// Adds to the column sums that are not null, as the next one does.
inline void add_gated_gradients(const core::NormGradientTask& task, int64_t row, double* dweight,
                                double* dbias) {
  const core::Grid& grid = task.grid;
  const core::GateStage& gate = *task.gate;
  const NormInput h{grid, task.x, row, &gate};
  const core::NormedRow normed = measure(task.norm, h);
  const double inv_std = normed.statistics.inv_std;
  const auto at_norm = [&](int64_t column) {
    return grid.load(task.dy, row, column) *
           (gate.first ? 1 : gate_at(grid, gate, row, column).value);
  };
  const auto g = [&](int64_t column) {
    const core::NormStage& norm = task.norm;
    return at_norm(column) *
           (norm.weight ? grid.load(norm.weight, row, column) + norm.weight_offset : 1);
  };
  core::RowSums sums{};
  for (int64_t column = 0; column < grid.columns.count; ++column) {
    sums = {sums.g + g(column), sums.g_times_n + g(column) * h(column) * inv_std};
    if (dweight != nullptr) dweight[column] += at_norm(column) * h(column) * inv_std;
    if (dbias != nullptr) dbias[column] += at_norm(column);
  }
  const double slope = core::means_of(task, row, inv_std, sums).slope;
  for (int64_t column = 0; column < grid.columns.count; ++column) {
    const Point f = gate_at(grid, gate, row, column);
    const double dh = inv_std * (g(column) - h(column) * inv_std * slope);
    const double df = gate.first ? dh * grid.load(task.x, row, column)
                                 : grid.load(task.dy, row, column) * normed(column, h(column));
    grid.store(task.dx, row, column, gate.first ? dh * f.value : dh);
    grid.store(task.dgate, row, column, df * f.slope);
  }
}

inline void add_gradients(const core::AddGradientTask& task, int64_t row, double* dx_scale,
                          double*) {
  const core::Grid& grid = task.grid;
  for (int64_t column = 0; column < grid.columns.count; ++column) {
    const double dy = grid.load(task.dy, row, column);
    grid.store(task.dx, row, column, dy * grid.load(task.x_scale, row, column));
    if (dx_scale != nullptr) dx_scale[column] += dy * grid.load(task.x, row, column);
  }
}

inline void add_gradients(const core::TableGradientTask& task, int64_t row, double* dcos,
                          double* dsin) {
  for (int64_t k = 0; k < task.pairs; ++k) {
    const core::ColumnPair from = core::read_columns(task.pairing, task.pairs, k);
    const core::ColumnPair to = core::written_columns(task.pairing, task.pairs, k);
    const core::ColumnPair entry = task.layout == Table::column ? to : core::ColumnPair{k, k};
    const double a = task.grid.load(task.x, row, from.a);
    const double b = task.grid.load(task.x, row, from.b);
    const double dy_a = task.grid.load(task.dy, row, to.a);
    const double dy_b = task.grid.load(task.dy, row, to.b);
    dcos[entry.a] += dy_a * a;
    dcos[entry.b] += dy_b * b;
    dsin[entry.a] -= dy_a * b;
    dsin[entry.b] += dy_b * a;
  }
}

}  // namespace mortar::reference

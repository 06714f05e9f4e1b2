#pragma once

#include <algorithm>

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

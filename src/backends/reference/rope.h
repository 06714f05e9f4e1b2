#pragma once

#include <cmath>

#include "core/pairing.h"
#include "core/tasks.h"

namespace mortar::reference {

struct CosSin {
  double cos;
  double sin;
};

inline CosSin cos_sin(const core::Grid& grid, const core::PositionAngles& angles, int64_t row,
                      int64_t k) {
  const double position = grid.load(angles.positions, row, angles.axes[k]);
  const double frequency = angles.frequencies[k];
  // The angle is high + low, exactly.
  double high = position * frequency;
  double low = std::fma(position, frequency, -high);
  if (angles.precision == Angles::f32) {
    high = static_cast<float>(position) * static_cast<float>(frequency);
    low = 0;
  }
  const double cos = std::cos(high) * std::cos(low) - std::sin(high) * std::sin(low);
  const double sin = std::sin(high) * std::cos(low) + std::cos(high) * std::sin(low);
  return {angles.gain * cos, angles.gain * sin};
}

// For the member of pair k that is written to `column`.
inline CosSin cos_sin(const core::HeadTask& task, int64_t row, int64_t k, int64_t column) {
  if (task.positions) return cos_sin(task.grid, *task.positions, row, k);
  const core::TableAngles& tables = *task.tables;
  const int64_t id = tables.ids ? static_cast<int64_t>(task.grid.load(tables.ids, row)) : 0;
  const auto entry = [&](const core::AngleTable& table) {
    const std::byte* address =
        task.grid.address(table.view, row, tables.layout == Table::column ? column : k);
    return core::load(table.view.dtype, address + id * table.entry_stride);
  };
  return {entry(tables.cos), entry(tables.sin)};
}

// y[a] = x[a] cos - x[b] sin;  y[b] = x[b] cos + x[a] sin;  later columns are copied.
template <class Head>
void rotate(const core::HeadTask& task, int64_t row, const Head& x) {
  const core::Grid& grid = task.grid;
  const auto rounded = [&](double value) {
    return task.round_each_step ? core::round_to(task.x.dtype, value) : value;
  };
  const auto rotated = [&](double own, double partner, CosSin angle) {
    return rounded(own * rounded(angle.cos)) + rounded(partner * rounded(angle.sin));
  };
  for (int64_t k = 0; k < task.pairs; ++k) {
    const core::ColumnPair from = core::read_columns(task.pairing, task.pairs, k);
    const core::ColumnPair to = core::written_columns(task.pairing, task.pairs, k);
    if (task.transposed) {
      const CosSin first = cos_sin(task, row, k, to.a);
      const CosSin second = cos_sin(task, row, k, to.b);
      grid.store(task.out, row, from.a, x(to.a) * first.cos + x(to.b) * second.sin);
      grid.store(task.out, row, from.b, x(to.b) * second.cos - x(to.a) * first.sin);
      continue;
    }
    const double a = x(from.a);
    const double b = x(from.b);
    grid.store(task.out, row, from.a, rotated(a, -b, cos_sin(task, row, k, to.a)));
    grid.store(task.out, row, from.b, rotated(b, a, cos_sin(task, row, k, to.b)));
  }
  // Each pair was written where it was read, so that this works in place.
  if (task.pairing == Pairing::interleave_half && !task.transposed)
    core::unzip(grid, task.out, row, task.pairs);
  for (int64_t column = 2 * task.pairs; column < grid.columns.count; ++column) {
    if (!task.norm && task.x.dtype == task.out.dtype) {
      std::memmove(grid.address(task.out, row, column), grid.address(task.x, row, column),
                   size_of(task.x.dtype));
    } else {
      grid.store(task.out, row, column, x(column));
    }
  }
}

inline void fill_tables(const core::TablesTask& task, int64_t row) {
  for (int64_t k = 0; k < task.pairs; ++k) {
    const CosSin angle = cos_sin(task.grid, task.angles, row, k);
    const core::ColumnPair to = task.layout == Table::column
                                    ? core::written_columns(task.pairing, task.pairs, k)
                                    : core::ColumnPair{k, k};
    for (const int64_t column : {to.a, to.b}) {
      task.grid.store(task.cos, row, column, angle.cos);
      task.grid.store(task.sin, row, column, angle.sin);
    }
  }
}

}  // namespace mortar::reference

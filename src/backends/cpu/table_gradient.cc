// The gradients of RoPE's tables.
#include "backends/cpu/angles.h"
#include "backends/cpu/pipelines.h"

namespace mortar::cpu {

void run(const Kernels& kernels, const core::TableGradientTask& task, int64_t begin, int64_t end,
         PartialSums partial) {
  Scratch<kTileElements + kSlack> dy_scratch{};
  Scratch<kTileElements + kSlack> x_scratch{};
  for_each_pair_range(task.pairing, task.pairs, [&](PairRange range) {
    const int64_t width = 2 * range.pairs;
    const Tile dy = dy_scratch.tile(DType::f32, width);
    const Tile x = x_scratch.tile(DType::f32, width);
    TableSums sums;
    for (float* row : {sums.cos[0], sums.cos[1], sums.sin[0], sums.sin[1]}) {
      std::fill_n(row, range.pairs + kSlack, 0);
    }
    for_each_band(
        task.grid, begin, end, rows_per_band(width, kTileElements), [&](const Block& band) {
          const auto load = [&](const core::View& view, core::ColumnPair start, const Tile& to) {
            range.for_each_run(start, task.pairs, [&](int64_t column, int64_t at, int64_t count) {
              Operand(kernels, task.grid, view).load(band.columns(column, count), to.from(0, at));
            });
          };
          load(task.dy, core::written_columns(task.pairing, task.pairs, range.first), dy);
          load(task.x, core::read_columns(task.pairing, task.pairs, range.first), x);
          kernels.table_sums(dy, x, {band.extent.rows, width},
                             task.pairing == Pairing::quarter ? Pairing::half : task.pairing, sums);
        });
    for (const int which : {0, 1}) {
      const auto& members = which == 0 ? sums.cos : sums.sin;
      for (int64_t i = 0, k = range.first; partial[which] != nullptr && i < range.pairs; ++i, ++k) {
        const core::ColumnPair entry = task.layout == Table::column
                                           ? core::written_columns(task.pairing, task.pairs, k)
                                           : core::ColumnPair{k, k};
        partial[which][entry.a] += members[0][i];
        partial[which][entry.b] += members[1][i];
      }
    }
  });
}

}  // namespace mortar::cpu

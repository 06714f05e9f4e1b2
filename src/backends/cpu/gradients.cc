// The backward passes that are no transposed rotation.
#include <utility>

#include "backends/cpu/angles.h"
#include "backends/cpu/norm.h"
#include "backends/cpu/panel.h"
#include "backends/cpu/pipelines.h"

namespace mortar::cpu {
namespace {

// The dtype in which a kernel reads a view: dy's own if it has that, and otherwise f32.
DType beside_dy(const core::NormGradientTask& task, const core::View& view) {
  return !view || view.dtype == task.dy.dtype ? task.dy.dtype : DType::f32;
}

// Three passes over a band: one from memory for x's statistics, and two from the cache.
class NormGradient {
 public:
  NormGradient(const Kernels& kernels, const core::NormGradientTask& task, PartialSums partial)
      : kernels_(kernels),
        task_(task),
        grid_(task.grid),
        partial_(partial),
        x_dtype_(beside_dy(task, task.dsum) == DType::f32 ? DType::f32 : beside_dy(task, task.x)),
        dy_(kernels, grid_, task.dy, task.dy.dtype),
        x_(kernels, grid_, task.x, x_dtype_),
        weight_(kernels, grid_, task.norm.weight, beside_dy(task, task.norm.weight)),
        dsum_(kernels, grid_, task.dsum, x_dtype_),
        norm_(kernels, grid_, task.norm, x_, DType::none),
        dx_(kernels, grid_, task.dx, grid_.columns.count,
            should_bypass(grid_, task.dx, {&task.dy})),
        dresidual_(kernels, grid_, task.dresidual, grid_.columns.count,
                   should_bypass(grid_, task.dresidual)),
        via_scratch_(task.dresidual || (task.dx && !writes_natively(task.dy.dtype, task.dx.dtype))),
        max_elements_(std::min({dy_.max_elements(), x_.max_elements(), weight_.max_elements(),
                                dsum_.max_elements(), task.dx ? dx_.max_elements() : kAnySize,
                                via_scratch_ ? kTileElements : kAnySize})) {}

  void run(int64_t begin, int64_t end) {
    const int64_t band_rows = rows_per_band(grid_.columns.count, max_elements_);
    for_each_band(grid_, begin, end, band_rows, [&](const Block& band) {
      norm_.begin(band);
      if (norm_.f64_rows() == 0) return run_in_f32(band, 0, false);
      for (int64_t i = 0; i < band.extent.rows; ++i) {
        const Block row = rows_of(grid_, band, i);
        const bool needs_f64 = ((norm_.f64_rows() >> i) & 1) != 0;
        const core::RowStatistics statistics = norm_.statistics()[i];
        if (!needs_f64 || (statistics.inv_std >= FLT_MIN && statistics.inv_std <= FLT_MAX)) {
          run_in_f32(row, i, needs_f64);
        } else {
          core::RowGradient{task_, row.row, statistics}.run(partial_[0], partial_[1]);
        }
      }
    });
  }

 private:
  // x and dy each take two passes to prefetch. With `statistics`, x comes normalised in f64.
  GradientTiles read(const Block& block, bool last, const core::RowStatistics* statistics) {
    GradientTiles in{dy_.read(block, last ? Pass::second : Pass::first),
                     x_.read(block, Pass::second),
                     weight_.read(block, Pass::none),
                     last ? dsum_.read(block, Pass::none) : Tile{},
                     task_.norm.weight_offset,
                     task_.norm.kind == NormKind::layer};
    if (statistics == nullptr) return in;
    const Tile x = std::exchange(in.x, normalized_.tile(DType::f32, block.extent.columns));
    kernels_.normalize_in_f64(x, in.x, block.extent, statistics, {});
    if (in.dsum.data == nullptr) return in;
    const Tile dsum = std::exchange(in.dsum, wide_dsum_.tile(DType::f32, block.extent.columns));
    kernels_.convert(dsum, in.dsum, block.extent);
    return in;
  }

  // `first` is the place of the rows' first in the band that was measured.
  void run_in_f32(const Block& rows, int64_t first, bool normalizes_in_f64) {
    static constexpr RowScale kAsItIs{0, 1, -0.0F};
    const core::RowStatistics* statistics = norm_.statistics() + first;
    const core::RowStatistics* in_f64 = normalizes_in_f64 ? statistics : nullptr;
    const RowScale* scales = normalizes_in_f64 ? &kAsItIs : norm_.scales() + first;
    const int64_t max_elements = normalizes_in_f64 ? kTileElements : max_elements_;
    std::array<core::RowSums, kTileRows> sums;
    std::fill_n(sums.begin(), rows.extent.rows, core::RowSums{});
    if (!task_.row_sums || task_.row_sums_out || task_.sums) {
      for_each_block(rows, max_elements, [&](const Block& block) {
        const auto from = [&](float* sum) { return sum != nullptr ? sum + block.column : nullptr; };
        kernels_.gradient_sums(read(block, false, in_f64), block.extent, scales, sums.data(),
                               from(partial_[0]), from(partial_[1]));
      });
    }
    std::array<GradientMeans, kTileRows> row_means;
    for (int64_t i = 0; i < rows.extent.rows; ++i) {
      const core::GradientMeans means =
          core::means_of(task_, rows.row + i, statistics[i].inv_std, sums[i]);
      row_means[i] = {canonical_f32(means.level), canonical_f32(means.slope),
                      canonical_f32(statistics[i].inv_std)};
    }
    if (!task_.dx) return;
    for_each_block(rows, max_elements, [&](const Block& block) {
      const auto produce = [&](const Tile& dx) {
        kernels_.gradient(read(block, true, in_f64), dx, block.extent, scales, row_means.data());
      };
      if (!via_scratch_) return dx_.write(block, produce);
      Scratch<> scratch;
      const Tile wide = scratch.tile(DType::f32, block.extent.columns);
      const auto store = [&](const Tile& out) { copy(kernels_, wide, out, block.extent); };
      produce(wide);
      dx_.write(block, store);
      if (task_.dresidual) dresidual_.write(block, store);
    });
  }

  // A kernel that rounds to bf16 must see no NaN with a payload.
  static float canonical_f32(double value) {
    return std::isnan(value) ? std::numeric_limits<float>::quiet_NaN() : static_cast<float>(value);
  }

  const Kernels& kernels_;
  const core::NormGradientTask& task_;
  const core::Grid& grid_;
  PartialSums partial_;
  DType x_dtype_;
  Reader dy_;
  Reader x_;
  Reader weight_;
  Reader dsum_;
  Normalizer norm_;
  Writer dx_;
  Writer dresidual_;
  bool via_scratch_;
  int64_t max_elements_;
  Scratch<> normalized_;
  Scratch<> wide_dsum_;
};

BulkViews bulk_of(core::NormGradientTask& task) {
  return {{&task.dy, &task.x, &task.dsum}, {&task.dx, &task.dresidual}};
}

[[gnu::noinline]] void run_rows(const Kernels& kernels, const core::NormGradientTask& task,
                                int64_t begin, int64_t end, PartialSums partial) {
  NormGradient(kernels, task, partial).run(begin, end);
}

// Out of line, so that its scratch and the rotation's are never on the stack together.
[[gnu::noinline]] void run_norm(const Kernels& kernels, const core::NormGradientTask& task,
                                int64_t begin, int64_t end, PartialSums partial) {
  if (!is_strided(task.dy) && !is_strided(task.x) && !is_strided(task.dsum) &&
      !is_strided(task.dx) && !is_strided(task.dresidual)) {
    return run_rows(kernels, task, begin, end, partial);
  }
  core::NormGradientTask rows = task;
  rows.rotation.reset();  // its views, and those of the column sums, have grids of their own
  for (core::View& sum : rows.sums.out) sum.data = nullptr;
  Scratch<6 << 10> scratch;  // what the promised stack has left
  run_in_panels(kernels, rows, bulk_of, begin, end, scratch.all(),
                [&](const core::NormGradientTask& part, int64_t first, int64_t last) {
                  run_rows(kernels, part, first, last, partial);
                });
}

}  // namespace

void run(const Kernels& kernels, const core::NormGradientTask& task, int64_t begin, int64_t end,
         PartialSums partial) {
  // What has been rotated back is still in the second-level cache when the norm reads it.
  constexpr int64_t kRotatedElements = int64_t{1} << 15;
  const int64_t step = task.rotation ? kRotatedElements / task.grid.columns.count + 1 : end - begin;
  for (; begin < end; begin += step) {
    const int64_t last = std::min(begin + step, end);
    if (task.rotation) run(kernels, *task.rotation, begin, last);
    run_norm(kernels, task, begin, last, partial);
  }
}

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

// The row pipeline:  load -> [add] -> [normalise] -> [quantise] -> store

#include "backends/cpu/add.h"
#include "backends/cpu/norm.h"
#include "backends/cpu/pipelines.h"
#include "backends/cpu/quantize.h"
#include "backends/cpu/stage.h"

namespace mortar::cpu {
namespace {

// Summing the next band while this one is stored measured 10-20% faster on wide rows that no near
// cache holds, and slower on narrow ones.
bool gains_by_overlap(const core::RowTask& task) {
  constexpr int64_t kLeastWidth = 2048;
  const core::Grid& grid = task.grid;
  return !task.add && grid.rows.rank == 1 && grid.columns.count >= kLeastWidth &&
         grid.columns.count % kMaxUnit == 0 && bytes_of(grid, task.x) >= kLeastColdInputBytes;
}

}  // namespace

void run(const Kernels& kernels, const core::RowTask& task, int64_t begin, int64_t end) {
  const core::Grid& grid = task.grid;
  Reader x(kernels, grid, task.input(), task.input().dtype);
  Stage<Adder> adder;
  Stage<Normalizer> norm;
  if (task.add) adder.emplace(kernels, task, task.norm ? &x : nullptr);
  if (task.norm)
    norm.emplace(kernels, grid, *task.norm, x,
                 task.quant ? task.quant->input_dtype : task.out.dtype);
  const auto run_bands = [&](int64_t band_rows, const auto& finish) {
    for_each_band(grid, begin, end, band_rows, [&](const Block& band) {
      if (adder) adder->run(band);
      if (norm) norm->measure(band);
      finish(band);
    });
  };

  if (task.quant) {
    Quantizer quantizer(kernels, task, x, norm.get());
    if (adder) quantizer.input().prefetch(adder->x());
    return run_bands(quantizer.band_rows(), [&](const Block& band) { quantizer.run(band); });
  }
  if (!norm || !task.out) {
    return run_bands(rows_per_band(grid.columns.count, x.reach()), [](const Block&) {});
  }
  Writer out(kernels, grid, task.out, grid.columns.count,
             should_bypass(grid, task.out, {&task.x, task.add ? &task.add->residual : &task.x}));
  if (!adder) x.prefetch_output_if_under(kLeastStreamedBytes, task.out);
  const int64_t reach = std::min(norm->reach(), out.reach());
  const bool looks_ahead = reach == kAnySize && gains_by_overlap(task);
  run_bands(rows_per_band(grid.columns.count, reach), [&](const Block& band) {
    if (looks_ahead && band.row + 2 * band.extent.rows <= end) {
      return out.write(band, [&](const Tile& tile) { norm->apply_and_look_ahead(band, tile); });
    }
    for_each_block(band, reach, [&](const Block& block) {
      out.write(block, [&](const Tile& tile) { norm->apply(block, tile); });
    });
  });
}

void run(const Kernels&, const core::CombineTask& task, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row) core::combine(task, row);
}

}  // namespace mortar::cpu

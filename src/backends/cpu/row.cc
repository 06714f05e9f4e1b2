// The row pipeline:  load -> [normalise] -> [quantise] -> store
#include "backends/cpu/norm.h"
#include "backends/cpu/pipelines.h"
#include "backends/cpu/quantize.h"

namespace mortar::cpu {
namespace {

void quantize(const Kernels& kernels, const core::RowTask& task, Reader& x, Normalizer* norm,
              int64_t begin, int64_t end) {
  Quantizer quantizer(kernels, task, x, norm);
  for_each_band(task.grid, begin, end, quantizer.band_rows(), [&](const Block& band) {
    if (norm != nullptr) norm->measure(band);
    quantizer.run(band);
  });
}

}  // namespace

void run(const Kernels& kernels, const core::RowTask& task, int64_t begin, int64_t end) {
  const core::Grid& grid = task.grid;
  Reader x(kernels, grid, task.x, task.x.dtype);
  if (!task.norm) return quantize(kernels, task, x, nullptr, begin, end);
  Normalizer norm(kernels, grid, *task.norm, x);
  if (task.quant) return quantize(kernels, task, x, &norm, begin, end);

  Writer out(kernels, grid, task.out, grid.columns.count, task.out.data == task.x.data);
  const int64_t reach = std::min(norm.reach(task.out.dtype), out.reach());
  for_each_band(grid, begin, end, rows_per_band(grid.columns.count, reach), [&](const Block& band) {
    norm.measure(band);
    for_each_block(band, reach, [&](const Block& block) {
      out.write(block, [&](const Tile& tile) { norm.apply(block, tile); });
    });
  });
}

}  // namespace mortar::cpu

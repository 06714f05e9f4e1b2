// The row pipeline:  load -> [normalise] -> [quantise] -> store
#include <optional>

#include "backends/cpu/norm.h"
#include "backends/cpu/pipelines.h"
#include "backends/cpu/quantize.h"

namespace mortar::cpu {

void run(const Kernels& kernels, const core::RowTask& task, int64_t begin, int64_t end) {
  const core::Grid& grid = task.grid;
  Reader x(kernels, grid, task.x, task.x.dtype);
  std::optional<Normalizer> norm;
  if (task.norm) norm.emplace(kernels, grid, *task.norm, x);

  if (task.quant) {
    Quantizer quantizer(kernels, task, x, norm ? &*norm : nullptr);
    return for_each_band(grid, begin, end, quantizer.band_rows(), [&](const Block& band) {
      if (norm) norm->measure(band);
      quantizer.run(band);
    });
  }
  Writer out(kernels, grid, task.out, task.out.data == task.x.data);
  for_each_band(grid, begin, end, rows_per_tile(grid.columns.count), [&](const Block& band) {
    norm->measure(band);
    for_each_block(band, kTileElements, [&](const Block& block) {
      out.write(block, [&](const Tile& tile) { norm->apply(block, tile); });
    });
  });
}

}  // namespace mortar::cpu

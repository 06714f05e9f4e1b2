#include "backends/cpu/rescale.h"

#include "backends/cpu/pipelines.h"
#include "backends/cpu/tiles.h"

namespace mortar::cpu {

void run(const Kernels& kernels, const core::RescaleTask& task, int64_t begin, int64_t end) {
  const core::Grid& grid = task.grid;
  const auto reader = [&](const core::View& view) {
    return Reader(kernels, grid, view, view.dtype);
  };
  Reader product = reader(task.product);
  Reader weight_scale = reader(task.weight_scale);
  Reader weight_sums = reader(task.weight_sums);
  Reader weight_zero_point = reader(task.weight_zero_point);
  Reader bias = reader(task.bias);
  Writer out(kernels, grid, task.out, grid.columns.count, should_bypass(grid, task.out));
  const bool has_zero_points = task.weight_sums || task.weight_zero_point;
  const int64_t max_elements =
      std::min({has_zero_points ? kTileElements : kAnySize, product.max_elements(),
                weight_scale.max_elements(), bias.max_elements(), out.max_elements()});

  for_each_band(
      grid, begin, end, rows_per_band(grid.columns.count, max_elements), [&](const Block& band) {
        float scales[kTileRows];
        ZeroTerms terms[kTileRows];
        for (int64_t i = 0; i < band.extent.rows; ++i) {
          const auto of = [&](const core::View& view) {
            return view ? grid.load(view, band.row + i) : 0;
          };
          scales[i] = canonical_f32(of(task.scale));
          if (!has_zero_points) continue;
          const double zero_point = of(task.zero_point);
          terms[i] = {zero_point,
                      of(task.code_sums) - static_cast<double>(task.depth) * zero_point};
        }
        for_each_block(band, max_elements, [&](const Block& block) {
          Scratch<> scratch;
          Tile steps = product.read(block, Pass::only);
          if (has_zero_points) {
            const Tile centred = scratch.tile(DType::f32, block.extent.columns);
            kernels.rescale.subtract_zero_points(steps, weight_sums.read(block, Pass::none),
                                                 weight_zero_point.read(block, Pass::none), centred,
                                                 block.extent, terms);
            steps = centred;
          }
          out.write(block, [&](const Tile& tile) {
            kernels.rescale.scale(steps, weight_scale.read(block, Pass::none),
                                  bias.read(block, Pass::none), tile, block.extent, scales);
          });
        });
      });
}

}  // namespace mortar::cpu

#include "backends/cpu/activation.h"

#include "backends/cpu/panel.h"
#include "backends/cpu/pipelines.h"
#include "core/zipped.h"

namespace mortar::cpu {
namespace {

// Out of line, so that the stack holds one pipeline.
[[gnu::noinline]] void run_rows(const Kernels& kernels, const core::ActivationGradientTask& task,
                                int64_t begin, int64_t end) {
  const core::Grid& grid = task.grid;
  const bool reads_zipped = are_zipped(grid, task.x, task.up);
  const bool writes_zipped = are_zipped(grid, task.dx, task.dup);
  const bool bypass = !writes_zipped && should_bypass(grid, task.dx, {&task.dy, &task.x, &task.up});
  Reader dy(kernels, grid, task.dy, task.dy.dtype);
  Reader x(kernels, grid, task.x, task.x.dtype, reads_zipped);
  Reader up(kernels, grid, task.up, task.up.dtype, reads_zipped);
  Writer dx(kernels, grid, task.dx, grid.columns.count, bypass);
  Writer dup(kernels, grid, task.dup, grid.columns.count, false);
  const int64_t max_elements =
      std::min({dy.max_elements(), x.max_elements(), up.max_elements(),
                writes_zipped ? kAnySize : std::min(dx.max_elements(), dup.max_elements())});
  for_each_block(grid, begin, end, max_elements, [&](const Block& block) {
    const auto produce = [&](const TilePair& out) {
      kernels.activation.gradient(
          dy.read(block, Pass::only),
          {x.read(block, Pass::only), up.read(block, Pass::only), reads_zipped}, out, block.extent,
          task.rule);
    };
    if (writes_zipped) return produce({dx.in_place(block), dup.in_place(block), true});
    dx.write(block, [&](const Tile& first) {
      dup.write(block, [&](const Tile& second) { produce({first, second}); });
    });
  });
}

BulkViews bulk_of(const core::ActivationGradientTask& task) {
  BulkViews views{{&task.dy, &task.x, &task.up}, {&task.dx, &task.dup}};
  if (are_zipped(task.grid, task.x, task.up)) views.inputs = {&task.dy};
  if (are_zipped(task.grid, task.dx, task.dup)) views.outputs = {};
  return views;
}

}  // namespace

bool are_zipped(const core::Grid& grid, const core::View& first, const core::View& second) {
  return first && !first.dense &&
         (core::zips_before(grid, first, second) || core::zips_before(grid, second, first));
}

void run(const Kernels& kernels, const core::ActivationGradientTask& task, int64_t begin,
         int64_t end) {
  Scratch<16 << 10> scratch;
  run_in_panels(
      kernels, task, bulk_of, begin, end, scratch.all(),
      [&](const auto& part, int64_t first, int64_t last) { run_rows(kernels, part, first, last); });
}

}  // namespace mortar::cpu

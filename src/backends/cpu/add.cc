#include "backends/cpu/add.h"

namespace mortar::cpu {

bool Adder::bypasses(const core::RowTask& task, bool read_later) {
  const core::View& sum = task.add->sum;
  const bool fits = sum.dense && task.grid.columns.count * size_of(sum.dtype) <= Copy::kBytes;
  return (fits || !read_later) && should_bypass(task.grid, sum, {&task.x, &task.add->residual});
}

Adder::Adder(const Kernels& kernels, const core::RowTask& task, Reader* sums)
    : kernels_(kernels),
      grid_(task.grid),
      sums_(sums),
      copies_(sums != nullptr && bypasses(task, true)),
      x_(kernels, grid_, task.x, task.x.dtype),
      residual_(kernels, grid_, task.add->residual, task.add->residual.dtype),
      out_(kernels, grid_, task.add->sum, grid_.columns.count, bypasses(task, sums != nullptr)) {
  x_.prefetch_output_if_under(kLeastColdInputBytes, task.add->sum);
  residual_.prefetch_output_if_under(kLeastColdInputBytes, task.out);
}

void Adder::run(const Block& band) {
  const Tile copy = copies_ ? copy_.tile(out_.view().dtype, band.extent.columns) : Tile{};
  const int64_t reach = std::min({x_.reach(), residual_.reach(), out_.reach()});
  for_each_tile(grid_, band, reach, [&](const Block& block) {
    out_.write(block, [&](const Tile& sum) {
      kernels_.add(x_.read(block, Pass::only), residual_.read(block), sum,
                   copy.from(block.row - band.row, block.column), block.extent);
    });
  });
  if (sums_ == nullptr) return;
  if (copies_) sums_->hold(band.row, copy);

  // This pass prefetched x. Those over the sums prefetch the residual, which has their dtype.
  sums_->lead_by(residual_.distance_to_next(band, copies_ ? copy : out_.locate(band)));
}

}  // namespace mortar::cpu

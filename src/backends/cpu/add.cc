#include "backends/cpu/add.h"

#include <new>

namespace mortar::cpu {

bool Adder::bypasses(const core::RowTask& task, bool read_later) {
  const core::View& sum = task.add->sum;
  const bool fits = sum.dense && task.grid.columns.count * size_of(sum.dtype) <= Copy::kBytes;
  return (fits || !read_later) && should_bypass(task.grid, sum, {&task.x, &task.add->residual});
}

Adder::Adder(const Kernels& kernels, const core::RowTask& task, Source& x, bool read_later)
    : Source(task.add->sum.dtype),
      kernels_(kernels),
      grid_(task.grid),
      x_(x),
      copies_(read_later && bypasses(task, true)),
      residual_(kernels, grid_, task.add->residual, dtype),
      out_(kernels, grid_, task.add->sum, grid_.columns.count, bypasses(task, read_later)) {
  if (copies_) {
    new (&copy_) Copy;
  } else {
    new (&sums_) Reader(kernels, grid_, task.add->sum, dtype);
  }
  residual_.prefetch_output_if_under(kMinColdInputBytes, task.out);
}

void Adder::begin(const Block& band) {
  x_.begin(band);
  const auto add = [&](const Block& block) {
    out_.write(block, [&](const Tile& sum) {
      kernels_.add(x_.read(block, Pass::only), residual_.read(block, Pass::none), sum,
                   copy().from(block.row - band.row, block.column), block.extent);
    });
  };
  const int64_t max_elements =
      std::min({x_.max_elements(), residual_.max_elements(), out_.max_elements()});
  if (band.extent.rows * band.extent.columns <= max_elements) {
    add(band);
  } else {
    for (int64_t i = 0; i < band.extent.rows; ++i)
      for_each_block(row_of(grid_, band, i), max_elements, add);
  }
  first_row_ = band.row;
  // This pass prefetched x. Those over the sums prefetch the residual, which has their dtype.
  lead_ = residual_.distance_to_next(band, copies_ ? copy() : out_.locate(band));
  if (!copies_) sums_.lead_by(lead_);
}

Tile Adder::read(const Block& block, Pass pass) {
  if (!copies_) return sums_.read(block, pass);
  const Tile tile = copy().from(block.row - first_row_, block.column);
  return prefetching(tile, lead_, pass, block.column, grid_.columns.count);
}

double Adder::element(int64_t row, int64_t column) {
  if (!copies_) return sums_.element(row, column);
  return core::load(dtype, copy().from(row - first_row_, column).data);
}

}  // namespace mortar::cpu

#include "backends/cpu/add.h"

#include "backends/cpu/pipelines.h"

namespace mortar::cpu {
namespace {

bool sum_bypasses(const core::RowTask& task) {
  return should_bypass(task.grid, task.add->sum, {&task.x, &task.add->residual});
}

Tile place_for_copy(const core::RowTask& task, std::span<std::byte> scratch) {
  const core::View& sum = task.add->sum;
  const int64_t row_bytes = task.grid.columns.count * size_of(sum.dtype);
  if (!sum.dense || row_bytes > std::ssize(scratch) || !sum_bypasses(task)) return {};
  return {scratch.data(), row_bytes, sum.dtype};
}

}  // namespace

Adder::Adder(const Kernels& kernels, const core::RowTask& task, Source& x, Source* x_scale,
             bool read_later, std::span<std::byte> scratch)
    : Source(task.add->sum.dtype),
      kernels_(kernels),
      grid_(task.grid),
      x_(x),
      x_scale_(x_scale),
      copy_(read_later ? place_for_copy(task, scratch) : Tile{}),
      max_copied_(copy_.data != nullptr ? std::ssize(scratch) / size_of(dtype) : kAnySize),
      residual_(kernels, grid_, task.add->residual, dtype),
      out_(kernels, grid_, task.add->sum, grid_.columns.count,
           read_later ? copy_.data != nullptr : sum_bypasses(task)),
      sums_(kernels, grid_, task.add->sum, dtype) {}

int64_t Adder::max_added() const {
  return std::min({x_.max_elements(), residual_.max_elements(), out_.max_elements(),
                   x_scale_ != nullptr ? x_scale_->max_elements() : kAnySize});
}

bool Adder::can_lend() const {
  return x_.dtype == DType::f32 && dtype == DType::f32 && max_added() == kAnySize &&
         residual_.view().dense && copy_.data == nullptr && x_scale_ == nullptr;
}

void Adder::lend(const Block& rows, RunTiles& run) const {
  run.residual = residual_.stream(rows);
  run.sum = out_.in_place(rows);
}

bool Adder::begin_and_sum(const Block& band, bool centre, Moments* moments) {
  if (x_.dtype != dtype || max_added() != kAnySize || band.extent.columns < kMinOverlappedWidth ||
      band.row < end_of_added_ || x_scale_ != nullptr)
    return Source::begin_and_sum(band, centre, moments);
  x_.begin(band);
  std::fill_n(moments, band.extent.rows, Moments{});
  out_.write(band, [&](const Tile& sum) {
    kernels_.add_and_sum(x_.read(band, Pass::only), residual_.read(band, Pass::first), sum, copy_,
                         band.extent, centre, moments);
  });
  hold(band);
  return true;
}

void Adder::begin(const Block& band) {
  if (band.row < end_of_added_) return hold(band);
  x_.begin(band);
  const auto add = [&](const Block& block) {
    out_.write(block, [&](const Tile& sum) {
      const Tile x = x_.read(block, Pass::only);
      const Tile residual = residual_.read(block, Pass::none);
      const Tile copy = copy_.from(block.row - band.row, block.column);
      if (x_scale_ == nullptr) return kernels_.add(x, residual, sum, copy, block.extent);
      kernels_.add_scaled(x, x_scale_->read(block, Pass::none), residual, sum, copy, block.extent);
    });
  };
  const int64_t max_elements = max_added();
  if (band.extent.rows * band.extent.columns <= max_elements) {
    add(band);
  } else {
    for (int64_t i = 0; i < band.extent.rows; ++i)
      for_each_block(rows_of(grid_, band, i), max_elements, add);
  }
  hold(band);
}

void Adder::hold(const Block& band) {
  first_row_ = band.row;
  // This pass prefetched x. Those over the sums prefetch the residual, which has their dtype.
  lead_ = residual_.distance_to_next(band, copy_.data != nullptr ? copy_ : out_.locate(band));
  sums_.lead_by(lead_);
}

Tile Adder::read(const Block& block, Pass pass) {
  if (copy_.data == nullptr) return sums_.read(block, pass);
  const Tile tile = copy_.from(block.row - first_row_, block.column);
  return prefetching(tile, lead_, pass, block.column, grid_.columns.count);
}

void run(const Kernels& kernels, const core::AddGradientTask& task, int64_t begin, int64_t end,
         PartialSums partial) {
  const core::Grid& grid = task.grid;
  Reader dy(kernels, grid, task.dy, task.dy.dtype);
  Reader x(kernels, grid, task.x, task.x.dtype);
  Reader scale(kernels, grid, task.x_scale, task.x_scale.dtype);
  Writer dx(kernels, grid, task.dx, grid.columns.count, should_bypass(grid, task.dx));
  const int64_t max_elements =
      std::min({dy.max_elements(), x.max_elements(), scale.max_elements(), dx.max_elements()});
  for_each_block(grid, begin, end, max_elements, [&](const Block& block) {
    float* sums = partial[0] != nullptr ? partial[0] + block.column : nullptr;
    dx.write(block, [&](const Tile& tile) {
      kernels.scale_gradient(dy.read(block, Pass::only),
                             sums != nullptr ? x.read(block, Pass::only) : Tile{},
                             scale.read(block, Pass::none), tile, block.extent, sums);
    });
  });
}

}  // namespace mortar::cpu

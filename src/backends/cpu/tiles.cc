#include "backends/cpu/tiles.h"

#include <cstring>

namespace mortar::cpu {
namespace {

// Calls move(element of the view, element of the tile) for each element of a block.
template <class Move>
void for_each_element(const core::Grid& grid, const core::View& view, const Block& block,
                      const Tile& place, const Tile& tile, const Move& move) {
  const int64_t first = grid.columns.offset(view.column_strides, block.column);
  for (int64_t row = 0; row < block.extent.rows; ++row) {
    for (int64_t i = 0; i < block.extent.columns; ++i) {
      const int64_t offset = grid.columns.offset(view.column_strides, block.column + i) - first;
      move(place.row<std::byte>(row) + offset, tile.from(row, i).data);
    }
  }
}

void copy_element(const std::byte* from, std::byte* to, int64_t bytes) {
  switch (bytes) {
    case 1: *to = *from; break;
    case 2: std::memcpy(to, from, 2); break;
    default: std::memcpy(to, from, 4);
  }
}

}  // namespace

void copy(const Kernels& kernels, const Tile& from, const Tile& to, Extent extent) {
  if (from.dtype != to.dtype) return kernels.convert(from, to, extent);
  if (from.data == to.data) return;
  const int64_t bytes = extent.columns * size_of(to.dtype);
  for (int64_t row = 0; row < extent.rows; ++row) {
    if (to.streams) {
      kernels.stream(from.row<std::byte>(row), to.row<std::byte>(row), bytes);
    } else if (extent.columns == 1) {  // what is left of an odd head
      copy_element(from.row<std::byte>(row), to.row<std::byte>(row), bytes);
    } else {
      std::memcpy(to.row<void>(row), from.row<void>(row), bytes);
    }
  }
}

Tile Operand::gather(const Block& block, Scratch<>& scratch, int64_t byte_offset) const {
  Tile place = locate(block);
  place.data += byte_offset;
  if (view_.dense) return place;
  const Tile tile = scratch.tile(view_.dtype, block.extent.columns);
  for_each_element(grid_, view_, block, place, tile,
                   [&](std::byte* element, std::byte* in_scratch) {
                     copy_element(element, in_scratch, size_of(tile.dtype));
                   });
  return tile;
}

void Operand::load(const Block& block, const Tile& to) const {
  Scratch<> scratch;
  copy(kernels_, gather(block, scratch), to, block.extent);
}

void Operand::store(const Tile& from, const Block& block) const {
  const Tile place = locate(block);
  if (view_.dense) return copy(kernels_, from, place, block.extent);
  Scratch<> scratch;
  const Tile tile = scratch.tile(view_.dtype, block.extent.columns);
  copy(kernels_, from, tile, block.extent);
  for_each_element(grid_, view_, block, place, tile,
                   [&](std::byte* element, std::byte* in_scratch) {
                     copy_element(in_scratch, element, size_of(tile.dtype));
                   });
}

Tile Reader::read_into_scratch(Block block) {
  Tile tile = scratch_.tile(dtype, block.extent.columns);
  if (locate(block).stride == 0) {
    block.extent.rows = 1;
    tile.stride = 0;
  }
  load(block, tile);
  return tile;
}

void Reader::prefetch_output_if_under(int64_t bytes, const core::View& out) {
  if (out.dense && out.row_strides == view_.row_strides && bytes_of(grid_, out) < bytes) {
    skew_ = reinterpret_cast<intptr_t>(out.data) - reinterpret_cast<intptr_t>(view_.data);
  }
}

bool should_bypass(const core::Grid& grid, const core::View& out,
                   std::initializer_list<const core::View*> inputs) {
  return bytes_of(grid, out) >= kMinStreamedBytes &&
         std::ranges::none_of(inputs, [&](const core::View* in) { return in->data == out.data; });
}

Writer::Writer(const Kernels& kernels, const core::Grid& grid, const core::View& view,
               int64_t period, bool bypass)
    : Operand(kernels, grid, view) {
  if (!bypass) return;
  uint64_t offsets = reinterpret_cast<uintptr_t>(view.data) | period * size_of(view.dtype);
  for (int axis = 0; axis < grid.rows.rank; ++axis) offsets |= view.row_strides[axis];
  method_ =
      offsets % kCacheLine == 0 && period % kMaxUnit == 0 ? Method::streamed : Method::buffered;
}

Writer::~Writer() {
  if (method_ == Method::cached) return;
  flush();
  kernels_.fence();
}

void Writer::restart(std::byte* address) {
  flush();
  skipped_ = filled_ = static_cast<int64_t>(reinterpret_cast<uintptr_t>(address) % kCacheLine);
  line_ = address - skipped_;
}

void Writer::drain(int64_t added) {
  filled_ += added;
  const int64_t whole = filled_ & -kCacheLine;
  if (whole == 0) return;
  int64_t first = 0;
  if (skipped_ > 0) {
    std::memcpy(line_ + skipped_, scratch_.bytes() + skipped_, kCacheLine - skipped_);
    first = kCacheLine;
    skipped_ = 0;
  }
  kernels_.stream(scratch_.bytes() + first, line_ + first, whole - first);
  std::memcpy(scratch_.bytes(), scratch_.bytes() + whole, kCacheLine);
  line_ += whole;
  filled_ -= whole;
}

void Writer::flush() {
  if (filled_ > skipped_) {
    std::memcpy(line_ + skipped_, scratch_.bytes() + skipped_, filled_ - skipped_);
  }
}

}  // namespace mortar::cpu

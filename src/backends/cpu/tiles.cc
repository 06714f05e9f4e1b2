#include "backends/cpu/tiles.h"

#include <cstring>
#include <utility>

namespace mortar::cpu {
namespace {

// One core of these Xeons stores more slowly past the cache than through it.
bool streaming_pays() {
#if defined(__x86_64__)
  return !__builtin_cpu_is("skylake-avx512") && !__builtin_cpu_is("cascadelake") &&
         !__builtin_cpu_is("cooperlake");
#else
  return true;
#endif
}

}  // namespace

void copy(const Kernels& kernels, const Tile& from, const Tile& to, Extent extent) {
  if (from.dtype != to.dtype) return kernels.convert(from, to, extent);
  if (from.data == to.data) return;
  if (!to.streams) return kernels.move(from.strided(), to.strided(), extent, size_of(to.dtype));
  for (int64_t row = 0; row < extent.rows; ++row) {
    kernels.stream(from.row<std::byte>(row), to.row<std::byte>(row),
                   extent.columns * size_of(to.dtype));
  }
}

// Calls move(piece of the view, piece of the tile, their extent) for pieces that cover the block.
template <class Move>
void Operand::for_each_piece(const Block& block, int64_t byte_offset, const Tile& tile,
                             const Move& move) const {
  const Tile place = locate(block);
  const int last = grid_.columns.rank - 1;
  const int64_t step = view_.column_strides[last];
  if (last == 0) {
    return move({place.data + byte_offset, place.stride, step}, tile.strided(), block.extent);
  }
  // A row of several axes is moved a matrix of the last two at a time.
  const int64_t line = grid_.columns.shape[last];
  const int64_t lines = grid_.columns.shape[last - 1];
  for (int64_t row = 0; row < block.extent.rows; ++row) {
    for (int64_t done = 0; done < block.extent.columns;) {
      const int64_t column = block.column + done;
      const int64_t left = block.extent.columns - done;
      Extent piece{1, std::min(left, line - column % line)};
      if (piece.columns == line) piece.rows = std::min(left / line, lines - column / line % lines);
      std::byte* first = grid_.address(view_, block.row, column) + row * place.stride + byte_offset;
      move({first, view_.column_strides[last - 1], step},
           {tile.from(row, done).data, line * size_of(tile.dtype), size_of(tile.dtype)}, piece);
      done += piece.rows * piece.columns;
    }
  }
}

void Operand::gather_into(const Block& block, const Tile& to, int64_t byte_offset) const {
  for_each_piece(block, byte_offset, to, [&](Strided own, Strided tile, Extent extent) {
    kernels_.move(own, tile, extent, size_of(view_.dtype));
  });
}

void Operand::scatter(const Tile& from, const Block& block) const {
  for_each_piece(block, 0, from, [&](Strided own, Strided tile, Extent extent) {
    kernels_.move(tile, own, extent, size_of(view_.dtype));
  });
}

Tile Operand::gather(const Block& block, Scratch<>& scratch, int64_t byte_offset) const {
  Tile tile = view_.dense ? locate(block) : scratch.tile(view_.dtype, block.extent.columns);
  if (view_.dense) {
    tile.data += byte_offset;
  } else {
    gather_into(block, tile, byte_offset);
  }
  return tile;
}

void Operand::load(const Block& block, const Tile& to) const {
  if (!view_.dense && to.dtype == view_.dtype) return gather_into(block, to);
  Scratch<> scratch;
  copy(kernels_, gather(block, scratch), to, block.extent);
}

void Operand::store(const Tile& from, const Block& block) const {
  if (view_.dense) return copy(kernels_, from, locate(block), block.extent);
  if (from.dtype == view_.dtype) return scatter(from, block);
  Scratch<> scratch;
  const Tile tile = scratch.tile(view_.dtype, block.extent.columns);
  kernels_.convert(from, tile, block.extent);
  scatter(tile, block);
}

bool Reader::fits_as_one_row() const {
  const std::span strides(view_.row_strides.data(), grid_.rows.rank);
  return grid_.columns.count <= kTileElements &&
         std::ranges::all_of(strides, [](int64_t stride) { return stride == 0; });
}

Tile Reader::read_into_scratch(Block block) {
  Tile tile = scratch_.tile(dtype, block.extent.columns);
  const Tile place = locate(block);
  if (place.stride == 0) {
    block.extent.rows = 1;
    tile.stride = 0;
  }
  // A second pass, or the next row of a weight, often finds its block there still.
  const Held wanted{place.data, place.stride, block.column, block.extent.rows,
                    block.extent.columns};
  if (std::exchange(held_, wanted) != wanted) load(block, tile);
  return tile;
}

bool should_bypass(const core::Grid& grid, const core::View& out,
                   std::initializer_list<const core::View*> inputs) {
  return bytes_of(grid, out) >= kMinStreamedBytes && streaming_pays() &&
         std::ranges::none_of(inputs, [&](const core::View* in) { return in->data == out.data; });
}

Writer::Writer(const Kernels& kernels, const core::Grid& grid, const core::View& view,
               int64_t period, bool bypass)
    : Operand(kernels, grid, view) {
  if (!bypass && bytes_of(grid, view) >= kMinColdBytes) lead_ = kNearLead;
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

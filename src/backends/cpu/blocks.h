// How a grid is cut up for the kernels. docs/architecture.md draws it.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>

#include "backends/cpu/kernels.h"
#include "core/grid.h"

namespace mortar::cpu {

// A tile of scratch stays in the first-level cache, and the stack stays small at any width.
constexpr int64_t kTileElements = kSumSegment;
constexpr int64_t kTileRows = kMaxGroups;
// The most elements that a block may have where no scratch is used.
constexpr int64_t kAnySize = int64_t{1} << 60;
// Narrow rows that need no scratch go in bands of this size, to spread the cost of a kernel call.
constexpr int64_t kBandElements = 8192;

// Part of a grid. Its rows step along the last row axis, or the one before it.
struct Block {
  int64_t row;
  int64_t column;
  Extent extent;
  int axis_from_end = 0;

  bool operator==(const Block&) const = default;

  Block columns(int64_t first, int64_t count) const {
    return {row, first, {extent.rows, count}, axis_from_end};
  }
};

// Rows of a block, from row i on, as a block.
inline Block rows_of(const core::Grid& grid, const Block& block, int64_t i, int64_t count = 1) {
  const int64_t step = block.axis_from_end == 0 ? 1 : grid.rows.shape[grid.rows.rank - 1];
  return {block.row + i * step, block.column, {count, block.extent.columns}, block.axis_from_end};
}

// A bit for each of `count` rows or groups.
constexpr uint64_t first_bits(int64_t count) {
  return count == 0 ? 0 : ~uint64_t{0} >> (64 - count);
}

// Calls visit(first, count) for each streak of set bits.
template <class Visit>
void for_each_streak(uint64_t bits, const Visit& visit) {
  while (bits != 0) {
    const int first = std::countr_zero(bits);
    const int count = std::countr_one(bits >> first);
    visit(first, count);
    bits &= ~first_bits(first + count);
  }
}

template <int64_t kFloats = kTileElements>
struct alignas(kCacheLine) Scratch {
  static constexpr int64_t kBytes = kFloats * int64_t{sizeof(float)};
  float floats[kFloats];

  std::byte* bytes() { return reinterpret_cast<std::byte*>(floats); }
  std::span<std::byte> all() { return {bytes(), kBytes}; }
  Tile tile(DType dtype, int64_t columns) { return {bytes(), columns * size_of(dtype), dtype}; }
};

// How many rows of this width make a band, where a block may have `max_elements`.
constexpr int64_t rows_per_band(int64_t width, int64_t max_elements) {
  return std::clamp<int64_t>(std::min(max_elements, kBandElements) / width, 1, kTileRows);
}

// Cuts rows [begin, end) into bands: blocks of whole rows.
template <class Visit>
void for_each_band(const core::Grid& grid, int64_t begin, int64_t end, int64_t max_rows,
                   const Visit& visit) {
  const int64_t run = grid.rows.shape[grid.rows.rank - 1];
  for (int64_t left = run - begin % run; begin < end;) {
    const int64_t rows = std::min({max_rows, left, end - begin});
    visit(Block{begin, 0, {rows, grid.columns.count}});
    begin += rows;
    left = left > rows ? left - rows : run;
  }
}

// Cuts a block into blocks of the same rows.
template <class Visit>
void for_each_block(const Block& whole, int64_t max_columns, const Visit& visit) {
  const int64_t end = whole.column + whole.extent.columns;
  for (int64_t column = whole.column; column < end; column += max_columns) {
    visit(whole.columns(column, std::min(max_columns, end - column)));
  }
}

// Both, for a task that makes one pass.
template <class Visit>
void for_each_block(const core::Grid& grid, int64_t begin, int64_t end, int64_t max_elements,
                    const Visit& visit) {
  for_each_band(grid, begin, end, rows_per_band(grid.columns.count, max_elements),
                [&](const Block& band) { for_each_block(band, max_elements, visit); });
}

// A kernel that rounds to bf16 must see no NaN with a payload.
inline float canonical_f32(double value) {
  return std::isnan(value) ? NAN : static_cast<float>(value);
}

// Whether a kernel that writes only f32 or `native` can write this dtype.
constexpr bool writes_natively(DType native, DType out) {
  return out == native || out == DType::f32;
}

// Such a kernel reaches any other dtype through a tile of f32.
template <class Kernel>
void write_through(const Kernels& kernels, DType native, const Tile& out, Extent extent,
                   const Kernel& kernel) {
  if (writes_natively(native, out.dtype)) return kernel(out);
  Scratch<> scratch;
  const Tile wide = scratch.tile(DType::f32, extent.columns);
  kernel(wide);
  kernels.convert(wide, out, extent);
}

// With `none`, a kernel only reads, and the hardware prefetches better by itself.
enum class Pass { none, only, first, second };

// Has a kernel prefetch its pass's share of what lies `lead` bytes past each row of this width.
// A lead of 0 asks for nothing.
inline Tile prefetching(Tile tile, int64_t lead, Pass pass, int64_t first_column, int64_t width) {
  if (pass == Pass::none || lead == 0) return tile;
  const int64_t half = size_of(tile.dtype) / 2;
  tile.prefetch_offset = lead;
  if (pass == Pass::first) tile.prefetch_offset -= first_column * half;
  if (pass == Pass::second) tile.prefetch_offset += (width - first_column) * half;
  return tile;
}

}  // namespace mortar::cpu

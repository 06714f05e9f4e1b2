// Moves blocks of a view to and from the tiles that kernels work on. A dense view of the right
// dtype is used where it lies. Any other is staged, so strides and odd dtype mixes never reach a
// kernel.
#pragma once

#include <algorithm>
#include <initializer_list>

#include "backends/cpu/kernels.h"
#include "core/view.h"

namespace mortar::cpu {

// A staged tile stays in the first-level cache, and the stack stays small at any width.
constexpr int64_t kTileElements = kSumSegment;
constexpr int64_t kTileRows = kMaxGroups;
// The most elements that a block may have where nothing is staged.
constexpr int64_t kAnySize = int64_t{1} << 60;
// Narrow rows that need no staging go in bands of this size, to spread the cost of a kernel call.
constexpr int64_t kBandElements = 8192;

// Part of a grid. Its rows step along the last row axis, or the one before it.
struct Block {
  int64_t row;
  int64_t column;
  Extent extent;
  int axis_from_end = 0;

  Block columns(int64_t first, int64_t count) const {
    return {row, first, {extent.rows, count}, axis_from_end};
  }
};

// Row i of a block, as a block.
inline Block row_of(const core::Grid& grid, const Block& block, int64_t i) {
  const int64_t step = block.axis_from_end == 0 ? 1 : grid.rows.shape[grid.rows.rank - 1];
  return {block.row + i * step, block.column, {1, block.extent.columns}, block.axis_from_end};
}

template <int64_t kFloats = kTileElements>
struct alignas(kCacheLine) Scratch {
  static constexpr int64_t kBytes = kFloats * int64_t{sizeof(float)};
  float floats[kFloats];

  std::byte* bytes() { return reinterpret_cast<std::byte*>(floats); }
  Tile tile(DType dtype, int64_t columns) { return {bytes(), columns * size_of(dtype), dtype}; }
};

// How many rows of this width make a band, where a block may have `reach` elements.
constexpr int64_t rows_per_band(int64_t width, int64_t reach) {
  return std::clamp<int64_t>(std::min(reach, kBandElements) / width, 1, kTileRows);
}

// Cuts rows [begin, end) into bands: blocks of whole rows.
template <class Visit>
void for_each_band(const core::Grid& grid, int64_t begin, int64_t end, int64_t most_rows,
                   const Visit& visit) {
  const int64_t run = grid.rows.shape[grid.rows.rank - 1];
  for (int64_t left = run - begin % run; begin < end;) {
    const int64_t rows = std::min({most_rows, left, end - begin});
    visit(Block{begin, 0, {rows, grid.columns.count}});
    begin += rows;
    left = left > rows ? left - rows : run;
  }
}

// Cuts a block into blocks of the same rows.
template <class Visit>
void for_each_block(const Block& whole, int64_t most_columns, const Visit& visit) {
  const int64_t end = whole.column + whole.extent.columns;
  for (int64_t column = whole.column; column < end; column += most_columns) {
    visit(whole.columns(column, std::min(most_columns, end - column)));
  }
}

// Cuts a band of any size into blocks of at most `reach` elements.
template <class Visit>
void for_each_tile(const core::Grid& grid, const Block& band, int64_t reach, const Visit& visit) {
  if (band.extent.rows * band.extent.columns <= reach) return visit(band);
  for (int64_t i = 0; i < band.extent.rows; ++i)
    for_each_block(row_of(grid, band, i), reach, visit);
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

// Keeps the bits where the dtypes are the same.
void copy(const Kernels& kernels, const Tile& from, const Tile& to, Extent extent);

// A view, and copies of blocks of up to kTileElements out of it and into it.
class Operand {
 public:
  Operand(const Kernels& kernels, const core::Grid& grid, const core::View& view)
      : kernels_(kernels), grid_(grid), view_(view) {}

  const core::View& view() const { return view_; }

  // Where a block starts. It is a true tile only if the view is dense.
  Tile locate(const Block& block) const {
    const int64_t stride = view_.row_strides[grid_.rows.rank - 1 - block.axis_from_end];
    return {grid_.address(view_, block.row, block.column), stride, view_.dtype};
  }

  // The block as a tile of the view's dtype, where it lies or else in `scratch`.
  Tile gather(const Block& block, Scratch<>& scratch, int64_t byte_offset = 0) const;
  void load(const Block& block, const Tile& to) const;
  void store(const Tile& from, const Block& block) const;

 protected:
  const Kernels& kernels_;
  const core::Grid& grid_;
  const core::View& view_;
};

// With `none`, a kernel only reads, and the hardware prefetches better by itself.
enum class Pass { none, only, first, second };

// Has a kernel prefetch its pass's share of what lies `lead` bytes past each row of this width.
inline Tile prefetching(Tile tile, int64_t lead, Pass pass, int64_t first_column, int64_t width) {
  if (pass == Pass::none) return tile;
  const int64_t half = size_of(tile.dtype) / 2;
  tile.ahead = lead;
  if (pass == Pass::first) tile.ahead -= first_column * half;
  if (pass == Pass::second) tile.ahead += (width - first_column) * half;
  return tile;
}

class Reader : public Operand {
 public:
  Reader(const Kernels& kernels, const core::Grid& grid, const core::View& view, DType as)
      : Operand(kernels, grid, view), as_(as), direct_(view.dense && view.dtype == as) {}

  // The most elements that one read may ask for.
  int64_t reach() const { return direct_ || !view_ ? kAnySize : kTileElements; }

  // Valid until the next read. An absent view gives a tile without data.
  Tile read(const Block& block) {
    if (held_.data != nullptr) return held_.from(block.row - held_row_, block.column);
    if (direct_) return locate(block);
    return view_ ? stage(block) : Tile{};
  }

  // The same, for a kernel that is to prefetch its share of the next band meanwhile.
  Tile read(const Block& block, Pass pass) {
    Tile tile = read(block);
    if (!direct_) return tile;
    const int64_t lead = lead_ != 0 ? lead_ : tile.stride * block.extent.rows;
    return prefetching(tile, lead + skew_, pass, block.column, grid_.columns.count);
  }

  // For the scalar paths.
  double element(int64_t row, int64_t column) const {
    if (held_.data == nullptr) return grid_.load(view_, row, column);
    return core::load(as_, held_.from(row - held_row_, column).data);
  }

  // Where the band after this one starts, for a kernel that reads `tile` to prefetch.
  int64_t distance_to_next(const Block& band, const Tile& tile) const {
    const Tile own = locate(band);
    return reinterpret_cast<intptr_t>(own.data) + skew_ + own.stride * band.extent.rows -
           reinterpret_cast<intptr_t>(tile.data);
  }

  // What comes after a band lies this many bytes past it, instead of next to it.
  void lead_by(int64_t bytes) { lead_ = bytes; }

  // Between matrix products a small input has just been written, and it is the output's lines that
  // must come from memory. So those are prefetched instead, where they lie as the input's do.
  void prefetch_output_if_under(int64_t bytes, const core::View& out);

  // Reads come from this copy of the band that starts at `row`.
  void hold(int64_t row, const Tile& band) {
    held_row_ = row;
    held_ = band;
  }

 private:
  Tile stage(Block block);

  DType as_;
  bool direct_;
  int64_t lead_ = 0;
  int64_t skew_ = 0;
  int64_t held_row_ = 0;
  Tile held_;
  Scratch<> scratch_;
};

inline int64_t bytes_of(const core::Grid& grid, const core::View& view) {
  return grid.rows.count * grid.columns.count * size_of(view.dtype);
}

// A smaller output is likely to be in the last-level cache still when the next operation reads it.
constexpr int64_t kLeastStreamedBytes = int64_t{16} << 20;
// From here on, a kernel with one pass measured faster when it prefetched its input.
constexpr int64_t kLeastColdInputBytes = int64_t{4} << 20;

// Whether an output is large, and so should bypass the cache. One that replaces an input should
// not, as its lines are there already.
bool should_bypass(const core::Grid& grid, const core::View& out,
                   std::initializer_list<const core::View*> inputs = {});

// Bypassing the cache saves reading each line before it is written, a third of all traffic. Kernels
// stream an output themselves where it is aligned. Otherwise it is staged, and copied out in whole
// lines.
class Writer : public Operand {
 public:
  // Kernels start their units at multiples of `period` columns.
  Writer(const Kernels& kernels, const core::Grid& grid, const core::View& view, int64_t period,
         bool bypass);
  ~Writer();
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;

  // The most elements that one write may have.
  int64_t reach() const {
    return view_.dense && method_ != Method::staged ? kAnySize : kTileElements;
  }

  // fill(tile) must write the whole block, in the view's dtype.
  template <class Fill>
  void write(const Block& block, const Fill& fill) {
    if (!view_.dense) {
      const Tile staged = scratch_.tile(view_.dtype, block.extent.columns);
      fill(staged);
      return store(staged, block);
    }
    Tile place = locate(block);
    place.streams = method_ == Method::streamed;
    const int64_t row_bytes = block.extent.columns * size_of(view_.dtype);
    const bool has_gaps = block.extent.rows > 1 && place.stride != row_bytes;
    if (method_ != Method::staged || has_gaps) return fill(place);
    if (place.data != line_ + filled_) restart(place.data);
    fill(Tile{scratch_.bytes() + filled_, row_bytes, view_.dtype});
    drain(block.extent.rows * row_bytes);
  }

 private:
  enum class Method { cached, streamed, staged };

  void restart(std::byte* address);
  void drain(int64_t added);
  void flush();

  Method method_ = Method::cached;
  // The scratch mirrors the output from the start of cache line `line_`. Bytes [skipped_, filled_)
  // are still to be written.
  std::byte* line_ = nullptr;
  int64_t skipped_ = 0;
  int64_t filled_ = 0;
  Scratch<kTileElements + 2 * kCacheLine / sizeof(float)> scratch_;
};

}  // namespace mortar::cpu

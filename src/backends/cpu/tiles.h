// Moves blocks of a view to and from the tiles that kernels work on. A dense view of the right
// dtype is used where it lies. Any other goes through scratch, so strides and odd dtype mixes never
// reach a kernel.
#pragma once

#include <initializer_list>

#include "backends/cpu/stage.h"

namespace mortar::cpu {

// Keeps the bits where the dtypes are the same.
void copy(const Kernels& kernels, const Tile& from, const Tile& to, Extent extent);

inline int64_t bytes_of(const core::Grid& grid, const core::View& view) {
  return grid.rows.count * grid.columns.count * size_of(view.dtype);
}

// A smaller output is likely to be in the last-level cache still when the next operation reads it.
constexpr int64_t kMinStreamedBytes = int64_t{16} << 20;
// A smaller view is likely to be near already, and prefetches would only slow its kernel down.
constexpr int64_t kMinColdBytes = int64_t{4} << 20;
// A steady stream of prefetches this far ahead covers the latency of memory.
constexpr int64_t kNearLead = 2048;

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

  // Blocks of any size, with tiles of the view's dtype.
  void gather_into(const Block& block, const Tile& to, int64_t byte_offset = 0) const;
  void scatter(const Tile& from, const Block& block) const;

 protected:
  template <class Move>
  void for_each_piece(const Block& block, int64_t byte_offset, const Tile& tile,
                      const Move& move) const;

  const Kernels& kernels_;
  const core::Grid& grid_;
  const core::View& view_;
};

// An absent view gives tiles without data.
class Reader final : public Operand, public Source {
 public:
  // `zipped`: its kernel steps over every other column itself.
  Reader(const Kernels& kernels, const core::Grid& grid, const core::View& view, DType as,
         bool zipped = false)
      : Operand(kernels, grid, view),
        Source(as),
        direct_((view.dense || zipped) && view.dtype == as),
        cold_(bytes_of(grid, view) >= kMinColdBytes) {}

  int64_t max_elements() const override {
    return direct_ || !view_ || fits_as_one_row() ? kAnySize : kTileElements;
  }

  Tile read(const Block& block, Pass pass) override {
    if (!direct_) return view_ ? read_into_scratch(block) : Tile{};
    const Tile tile = locate(block);
    if (!cold_) return tile;
    const int64_t lead = lead_ != 0 ? lead_ : tile.stride * block.extent.rows;
    return prefetching(tile, lead, pass, block.column, grid_.columns.count);
  }

  // For a kernel that reads a dense view in one steady stream.
  Tile stream(const Block& block) const {
    Tile tile = locate(block);
    tile.prefetch_offset = cold_ ? kNearLead : 0;
    return tile;
  }

  // Where the band after this one starts, for a kernel that reads `tile` to prefetch.
  int64_t distance_to_next(const Block& band, const Tile& tile) const {
    if (!cold_) return 0;
    const Tile own = locate(band);
    return reinterpret_cast<intptr_t>(own.data) + own.stride * band.extent.rows -
           reinterpret_cast<intptr_t>(tile.data);
  }

  // What comes after a band lies this many bytes past it, instead of next to it.
  void lead_by(int64_t bytes) { lead_ = bytes; }

 private:
  struct Held {
    const std::byte* data;
    int64_t stride;
    int64_t column;
    int64_t rows;
    int64_t columns;

    bool operator==(const Held&) const = default;
  };

  bool fits_as_one_row() const;
  Tile read_into_scratch(Block block);

  bool direct_;
  bool cold_;
  Held held_{};  // the block in the scratch
  int64_t lead_ = 0;
  Scratch<> scratch_;
};

// Whether an output is large, and so should bypass the cache. One that replaces an input should
// not, as its lines are there already.
bool should_bypass(const core::Grid& grid, const core::View& out,
                   std::initializer_list<const core::View*> inputs = {});

// Bypassing the cache saves reading each line before it is written, a third of all traffic. Kernels
// stream an output themselves where it is aligned. Otherwise it is buffered, and copied out in
// whole lines.
class Writer : public Operand {
 public:
  // Kernels start their units at multiples of `period` columns.
  Writer(const Kernels& kernels, const core::Grid& grid, const core::View& view, int64_t period,
         bool bypass);
  ~Writer();
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;

  // The most elements that one write may have.
  int64_t max_elements() const {
    return !view_ || (view_.dense && method_ != Method::buffered) ? kAnySize : kTileElements;
  }

  // For a kernel to write, where a write may have any size.
  Tile in_place(const Block& block) const {
    Tile place = locate(block);
    place.streams = method_ == Method::streamed;
    place.prefetch_offset = lead_;
    return place;
  }

  // fill(tile) must write the whole block, in the view's dtype. An absent view's tile has no data.
  template <class Fill>
  void write(const Block& block, const Fill& fill) {
    if (!view_) return fill(Tile{});
    if (!view_.dense) {
      const Tile in_scratch = scratch_.tile(view_.dtype, block.extent.columns);
      fill(in_scratch);
      return store(in_scratch, block);
    }
    const Tile place = in_place(block);
    const int64_t row_bytes = block.extent.columns * size_of(view_.dtype);
    const bool has_gaps = block.extent.rows > 1 && place.stride != row_bytes;
    if (method_ != Method::buffered || has_gaps) return fill(place);
    if (place.data != line_ + filled_) restart(place.data);
    fill(Tile{scratch_.bytes() + filled_, row_bytes, view_.dtype});
    drain(block.extent.rows * row_bytes);
  }

 private:
  enum class Method { cached, streamed, buffered };

  void restart(std::byte* address);
  void drain(int64_t added);
  void flush();

  Method method_ = Method::cached;
  int64_t lead_ = 0;
  // The scratch mirrors the output from the start of cache line `line_`. Bytes [skipped_, filled_)
  // are still to be written.
  std::byte* line_ = nullptr;
  int64_t skipped_ = 0;
  int64_t filled_ = 0;
  Scratch<kTileElements + 2 * kCacheLine / sizeof(float)> scratch_;
};

}  // namespace mortar::cpu

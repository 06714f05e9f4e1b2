// A pipeline is a chain of stages, run a band at a time. A stage reads sources and writes tiles,
// and a Buffer makes it a source in turn, so any stage can read any other.
#pragma once

#include <utility>

#include "backends/cpu/blocks.h"

namespace mortar::cpu {

class Source {
 public:
  // The most elements that one read may ask for, and that a band of several rows may have.
  virtual int64_t max_elements() const = 0;
  // Comes once for each band, before the reads in it.
  virtual void begin(const Block&) {}
  // The same, and sets the rows' moments about 0 if they come cheaply. Returns whether it did.
  virtual bool begin_and_sum(const Block& band, bool /*centre*/, Moments*) {
    begin(band);
    return false;
  }
  // Valid until the next read. The kernel that reads it prefetches that pass's share of the next
  // band.
  virtual Tile read(const Block& block, Pass pass) = 0;

  const DType dtype;

 protected:
  explicit Source(DType of_tiles) : dtype(of_tiles) {}
  ~Source() = default;
};

class Stage {
 public:
  // The most elements that one write may have.
  virtual int64_t max_elements() const = 0;
  // Comes once for each band, and begins the stage's own sources.
  virtual void begin(const Block& band) = 0;
  // The block has all of that band's rows.
  virtual void write(const Block& block, const Tile& out) = 0;

 protected:
  ~Stage() = default;
};

// A stage's rows, rounded to a dtype by really storing them, so that a fusion has the bits of its
// separate calls (N8). A row that is too wide for the scratch is produced again for each read.
class Buffer final : public Source {
 public:
  Buffer(const core::Grid& grid, Stage& stage, DType as, std::span<std::byte> scratch)
      : Source(as),
        stage_(stage),
        width_(grid.columns.count),
        scratch_(scratch),
        holds_band_(width_ * size_of(as) <= std::ssize(scratch)) {}

  int64_t max_elements() const override {
    const int64_t at_once =
        std::min(stage_.max_elements(), std::ssize(scratch_) / size_of(DType::f32));
    return holds_band_ ? std::max(width_, at_once) : at_once;
  }

  void begin(const Block& band) override {
    stage_.begin(band);
    if (!holds_band_) return;
    first_row_ = band.row;
    for_each_block(band, stage_.max_elements(),
                   [&](const Block& block) { stage_.write(block, held().from(0, block.column)); });
  }

  Tile read(const Block& block, Pass pass) override {
    if (holds_band_) {
      const Tile tile = held().from(block.row - first_row_, block.column);
      return prefetching(tile, lead_, pass, block.column, width_);
    }
    const Tile tile = tile_of(block.extent.columns);
    if (std::exchange(last_, block) != block) stage_.write(block, tile);
    return tile;
  }

  // Passes over a held band leave memory idle. They can prefetch what lies `bytes` past it.
  Tile held() { return tile_of(width_); }
  void lead_by(int64_t bytes) { lead_ = bytes; }

 private:
  Tile tile_of(int64_t columns) const { return {scratch_.data(), columns * size_of(dtype), dtype}; }

  Stage& stage_;
  int64_t width_;
  std::span<std::byte> scratch_;
  bool holds_band_;
  int64_t first_row_ = 0;
  int64_t lead_ = 0;
  Block last_{};  // in the scratch, where that holds no band
};

}  // namespace mortar::cpu

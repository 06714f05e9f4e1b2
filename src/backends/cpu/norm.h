#pragma once

#include <array>
#include <optional>

#include "backends/cpu/tiles.h"
#include "core/normed_row.h"
#include "core/tasks.h"

namespace mortar::cpu {

// The norm stage, a band at a time: one pass from memory for the sums, and one from the cache.
class Normalizer final : public Stage {
 public:
  Normalizer(const Kernels& kernels, const core::Grid& grid, const core::NormStage& norm, Source& x,
             DType out);

  int64_t max_elements() const override {
    if (!writes_natively(narrow_, out_)) return kTileElements;
    return std::min({x_.max_elements(), weight_.max_elements(), bias_.max_elements()});
  }

  // Finds and stores the statistics of a band's rows.
  void begin(const Block& band) override;
  // Into a tile of the dtype `out`.
  void write(const Block& block, const Tile& out) override;
  // The same for a whole band of a view, when as many rows follow it at the same stride and are
  // begun next.
  void write_and_look_ahead(const Block& band, const Tile& out);

  // Of row i of the band last begun. A row that needs f64 has no scale.
  uint64_t f64_rows() const { return f64_rows_; }
  const RowScale* scales() const { return scales_.data(); }
  core::RowStatistics statistics(int64_t i) const { return statistics_[i]; }

 private:
  void sum(const Block& band, float pivot, Moments* moments);
  bool is_zero(const Block& row);
  core::RowMoments moments_in_f64(int64_t row) const;
  // These three return false for a row that f32 would get wrong.
  bool refine(const Block& row, RowVariance& variance);
  bool try_scale_in_f32(const RowVariance& variance, int64_t i);
  bool try_scale_in_f32(const core::RowMoments& given, int64_t i);
  void scale_in_f64(const core::RowMoments& moments, int64_t i);
  void measure_here(const Block& band);
  void measure_shard(const Block& band);
  Affine affine(const Block& block);
  void write_fast_path(const Block& block, const Tile& out, const RowScale* scales);

  const Kernels& kernels_;
  const core::Grid& grid_;
  const core::NormStage& norm_;
  Source& x_;
  DType out_;
  DType narrow_;  // the kernel's one dtype beside f32
  Reader weight_;
  Reader bias_;
  NormRule rule_;
  bool may_cancel_;
  uint64_t f64_rows_ = 0;    // a bit for each row of the band that takes the f64 path
  int64_t summed_row_ = -1;  // where the band starts whose moments are known already
  std::array<Moments, kTileRows> moments_;
  std::array<RowScale, kTileRows> scales_;
  std::array<core::RowStatistics, kTileRows> statistics_;
};

}  // namespace mortar::cpu

#pragma once

#include <array>

#include "backends/cpu/tiles.h"
#include "core/normed_row.h"
#include "core/tasks.h"

namespace mortar::cpu {

// The norm stage, a band at a time: one pass from memory for the sums, and one from the cache.
class Normalizer final : public Stage {
 public:
  // With no `out`, the scales are wanted, and narrow rows get them too. It can then write f32.
  // Rows of f32 may count as another dtype, for the rounding before the weight.
  Normalizer(const Kernels& kernels, const core::Grid& grid, const core::NormStage& norm, Source& x,
             DType out, DType counts_as = DType::none);

  int64_t max_elements() const override {
    if (out_ != DType::none && !writes_natively(narrow_, out_)) return kTileElements;
    return std::min({x_.max_elements(), weight_.max_elements(), bias_.max_elements()});
  }

  // Finds and stores the statistics of a band's rows.
  void begin(const Block& band) override;
  // Into a tile of the dtype `out`.
  void write(const Block& block, const Tile& out) override;

  // A faster way for whole rows of dense views, which needs no `begin`.
  bool can_write_runs() const;
  Progress write_run(const Block& rows, RunTiles run);

  // Of row i of the band last begun. A row that needs f64 has no scale.
  uint64_t f64_rows() const { return f64_rows_; }
  const RowScale* scales() const { return scales_.data(); }
  const core::RowStatistics* statistics() const { return statistics_.data(); }

 private:
  void sum(const Block& rows, float pivot, Moments* moments);
  void sum_in_f64(const Block& rows, core::RowMoments* moments);
  bool refine(const Block& row, RowVariance& variance);
  void scale_from(const core::RowMoments* moments, int64_t first, int64_t count);
  bool measure_if_extreme(const Block& band);
  void measure_here(const Block& band, bool summed);
  void measure_shard(const Block& band);
  Affine affine(const Block& block);
  void write_fast_path(const Block& block, const Tile& out, const RowScale* scales);

  const Kernels& kernels_;
  const core::Grid& grid_;
  const core::NormStage& norm_;
  Source& x_;
  DType out_;
  DType rounds_to_;
  DType narrow_;  // the kernel's one dtype beside f32
  Reader weight_;
  Reader bias_;
  NormRule rule_;
  bool across_rows_;
  // The last band had some rows that its first sums did not settle, or only rows that need f64
  // sums.
  bool met_rare_rows_ = false;
  bool met_extremes_ = false;
  uint64_t f64_rows_ = 0;  // a bit for each row of the band that takes the f64 path
  std::array<Moments, kTileRows> moments_;
  std::array<RowScale, kTileRows> scales_;
  std::array<core::RowStatistics, kTileRows> statistics_;
};

}  // namespace mortar::cpu

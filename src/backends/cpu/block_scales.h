// The block-scaled formats: the stage that quantises to them, its inverse, and their kernels.
#pragma once

#include "backends/cpu/tiles.h"
#include "core/tasks.h"

namespace mortar::cpu {

// The most scales of one call, with slack.
constexpr int64_t kMaxBlockScales = kBandElements / core::kMinBlockSize + kTileRows + kSlack;

// A tile starts on a group, and its rows' last groups may be short. Its scales are in row-major
// order, and it has an outer scale for each row. An fp4 tile is uint8, with half the columns.
struct BlockKernels {
  // Raises peaks[row] to the largest finite magnitude.
  void (*finite_peaks)(const Tile& x, Extent extent, float* peaks);
  // The codes are optional.
  void (*encode)(const Tile& x, const Tile& codes, Extent extent, const core::QuantStage& quant,
                 const float* outer_scales, uint8_t* scales);
  void (*decode)(const Tile& codes, const Tile& out, Extent extent,
                 const core::DequantizeTask& task, const float* outer_scales,
                 const uint8_t* scales);
};

// One pass, and for a row's own outer scale one before it.
class BlockQuantizer {
 public:
  BlockQuantizer(const Kernels& kernels, const core::RowTask& task, Source& x);

  int64_t band_rows() const { return rows_per_band(task_.grid.columns.count, max_elements_); }
  // For the band that x last began.
  void run(const Block& band);

 private:
  void choose_outer_scales(const Block& band);

  const Kernels& kernels_;
  const core::RowTask& task_;
  const core::QuantStage& quant_;
  Source& x_;
  Writer out_;
  int64_t max_elements_;
  float outer_scales_[kTileRows];
};

void dequantize_blocks(const Kernels& kernels, const core::DequantizeTask& task, int64_t begin,
                       int64_t end);

// That of these rows, and with the last row that of the rows past it.
void zero_padding(const core::PaddedScales& padded, const core::View& scale, int64_t begin,
                  int64_t end);

}  // namespace mortar::cpu

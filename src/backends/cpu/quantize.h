#pragma once

#include "backends/cpu/tiles.h"
#include "core/tasks.h"

namespace mortar::cpu {

// Blocks of equal groups, whose scales are chosen together: as many as fit, or one larger group. A
// short last group is a block of its own.
struct GroupBlocks {
  GroupBlocks(int64_t width, int64_t group_size, int64_t max_elements)
      : columns(group_size * rows_per_band(group_size, max_elements)),
        band_rows(std::max<int64_t>(1, columns / width)),
        rest(width == group_size ? 0 : width % group_size) {}

  template <class Visit>
  void for_each(const Block& band, const Visit& visit) const {
    const int64_t whole = band.extent.columns - rest;
    for_each_block(band.columns(0, whole), columns, visit);
    if (rest > 0) visit(band.columns(whole, rest));
  }

  int64_t columns;
  int64_t band_rows;
  int64_t rest;
};

void encode(const Kernels& kernels, const core::QuantFormat& format, const Tile& x,
            const Tile& codes, Extent extent, int64_t group_size, const GroupParams& params,
            RareGroups rare);

// The quantising stage: one pass for each group's range, and one from the cache for its codes.
class Quantizer {
 public:
  Quantizer(const Kernels& kernels, const core::RowTask& task, Source& x);

  int64_t band_rows() const { return blocks_.band_rows; }
  // For the band that x last began.
  void run(const Block& band);

 private:
  void measure(const Block& group_block, Ranges& ranges);
  void choose(const Block& group_block, const Ranges& ranges);
  void write_codes(const Block& group_block);

  const Kernels& kernels_;
  const core::RowTask& task_;
  const core::QuantStage& quant_;
  Source& x_;
  Writer out_;
  int64_t max_elements_;
  GroupBlocks blocks_;
  RareGroups rare_{};
  GroupParams params_;
};

}  // namespace mortar::cpu

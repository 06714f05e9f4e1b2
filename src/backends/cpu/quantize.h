#pragma once

#include "backends/cpu/tiles.h"
#include "core/tasks.h"

namespace mortar::cpu {

// A span is the columns whose groups are settled together: as many as a block may hold, or one
// larger group.
struct GroupSpans {
  GroupSpans(int64_t width, int64_t group_size, int64_t reach)
      : columns(group_size * rows_per_band(group_size, reach)),
        band_rows(std::max<int64_t>(1, columns / width)) {}

  int64_t columns;
  int64_t band_rows;
};

// Codes a tile. The groups with a bit in `non_finite` hold a NaN or an infinity.
void encode(const Kernels& kernels, const core::Codebook& book, const Tile& x, const Tile& codes,
            Extent extent, int64_t group_size, const GroupParams& params, uint64_t non_finite);

// The quantising stage: one pass for each group's range, and one from the cache for its codes.
class Quantizer {
 public:
  Quantizer(const Kernels& kernels, const core::RowTask& task, Source& x);

  int64_t band_rows() const { return spans_.band_rows; }
  // For the band that x last began.
  void run(const Block& band);

 private:
  void measure(const Block& span, Ranges& ranges);
  void choose(const Block& span, const Ranges& ranges);
  void write_codes(const Block& span);

  const Kernels& kernels_;
  const core::RowTask& task_;
  const core::QuantStage& quant_;
  Source& x_;
  Writer out_;
  int64_t reach_;
  GroupSpans spans_;
  uint64_t non_finite_ = 0;  // a bit for each group of the span that holds a NaN or an infinity
  GroupParams params_;
};

}  // namespace mortar::cpu

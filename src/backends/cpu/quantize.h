#pragma once

#include "backends/cpu/norm.h"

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

// The rows that the quantiser sees: normalised, rounded by really storing them (N8), and smoothed.
class QuantizerInput {
 public:
  // `norm` may be null.
  QuantizerInput(const Kernels& kernels, const core::RowTask& task, Reader& x, Normalizer* norm);

  DType dtype() const { return dtype_; }
  // The most elements that one read may ask for, and that a band of several rows may have.
  int64_t reach() const;

  // Passes over a held band leave memory idle, so they ask again for the next band of an operand of
  // their dtype: a busy core drops some prefetches.
  void prefetch(const Reader& operand) {
    if (operand.view().dense && operand.view().dtype == dtype_) prefetched_ = &operand;
  }

  void begin(const Block& band);
  Tile read(const Block& block, Pass pass);

 private:
  int64_t production_reach() const;
  void round(const Block& block, const Tile& out);
  void produce(const Block& block, const Tile& out);

  const Kernels& kernels_;
  const core::RowTask& task_;
  Reader& x_;
  Normalizer* norm_;
  Reader smooth_;
  DType dtype_;
  bool plain_;  // x itself
  bool held_;   // a band fits in the scratch; a wider one is produced again for each pass
  const Reader* prefetched_ = nullptr;
  int64_t lead_ = 0;
  Scratch<kBandElements> scratch_;
};

// The quantising stage: one pass for each group's range, and one from the cache for its codes.
class Quantizer {
 public:
  Quantizer(const Kernels& kernels, const core::RowTask& task, Reader& x, Normalizer* norm);

  QuantizerInput& input() { return input_; }
  int64_t band_rows() const { return spans_.band_rows; }
  void run(const Block& band);

 private:
  void measure(const Block& span, Ranges& ranges);
  void choose(const Block& span, const Ranges& ranges);
  void write_codes(const Block& span);

  const Kernels& kernels_;
  const core::RowTask& task_;
  const core::QuantStage& quant_;
  QuantizerInput input_;
  Writer out_;
  int64_t reach_;
  GroupSpans spans_;
  uint64_t non_finite_ = 0;  // a bit for each group of the span that holds a NaN or an infinity
  GroupParams params_;
};

}  // namespace mortar::cpu

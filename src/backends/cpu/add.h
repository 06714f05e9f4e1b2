#pragma once

#include "backends/cpu/tiles.h"
#include "core/tasks.h"

namespace mortar::cpu {

// The residual stage. The later stages read the sums from the cache: where they were stored, or
// from a copy if that store bypasses it.
class Adder final : public Source {
 public:
  // `read_later`: another stage follows.
  Adder(const Kernels& kernels, const core::RowTask& task, Source& x, bool read_later);

  int64_t max_elements() const override {
    return std::min(x_.max_elements(), copies_ ? kAnySize : sums_.max_elements());
  }
  void begin(const Block& band) override;
  Tile read(const Block& block, Pass pass) override;
  double element(int64_t row, int64_t column) override;

 private:
  using Copy = Scratch<kBandElements>;

  static bool bypasses(const core::RowTask& task, bool read_later);
  Tile copy() { return copies_ ? copy_.tile(dtype, grid_.columns.count) : Tile{}; }

  const Kernels& kernels_;
  const core::Grid& grid_;
  Source& x_;
  bool copies_;
  int64_t first_row_ = 0;
  int64_t lead_ = 0;
  Reader residual_;
  Writer out_;
  union {  // as `copies_` says, to spare the stack
    Reader sums_;
    Copy copy_;
  };
};

}  // namespace mortar::cpu

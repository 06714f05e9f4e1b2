#pragma once

#include "backends/cpu/tiles.h"
#include "core/tasks.h"

namespace mortar::cpu {

// The residual stage. The later stages read the sums from the cache: where they were stored, or
// from a copy if that store bypasses it.
class Adder final : public Source {
 public:
  // `read_later`: another stage follows. The scratch is for the copy, and may be empty.
  // `x_scale` may be null.
  Adder(const Kernels& kernels, const core::RowTask& task, Source& x, Source* x_scale,
        bool read_later, std::span<std::byte> scratch);

  int64_t max_elements() const override {
    return std::min({x_.max_elements(), sums_.max_elements(), max_copied_});
  }
  void begin(const Block& band) override;
  bool begin_and_sum(const Block& band, bool centre, Moments* moments) override;
  Tile read(const Block& block, Pass pass) override;

  // Another kernel may do the additions in f32, and then says how far it came.
  bool can_lend() const;
  void lend(const Block& rows, RunTiles& run) const;
  void skip_until(int64_t row) { end_of_added_ = row; }

 private:
  int64_t max_added() const;
  void hold(const Block& band);

  const Kernels& kernels_;
  const core::Grid& grid_;
  Source& x_;
  Source* x_scale_;
  Tile copy_;  // without data where the sums are read back
  int64_t max_copied_;
  int64_t first_row_ = 0;
  int64_t end_of_added_ = 0;
  int64_t lead_ = 0;
  Reader residual_;
  Writer out_;
  Reader sums_;
};

}  // namespace mortar::cpu

#pragma once

#include "backends/cpu/tiles.h"
#include "core/tasks.h"

namespace mortar::cpu {

// The residual stage. The later stages read the sums from the cache: where they were stored, or
// from a copy if that store bypasses it.
class Adder {
 public:
  // `sums` is the later stages' reader, or null if there are none.
  Adder(const Kernels& kernels, const core::RowTask& task, Reader* sums);

  const Reader& x() const { return x_; }
  void run(const Block& band);

 private:
  using Copy = Scratch<kBandElements>;

  static bool bypasses(const core::RowTask& task, bool read_later);

  const Kernels& kernels_;
  const core::Grid& grid_;
  Reader* sums_;
  bool copies_;
  Reader x_;
  Reader residual_;
  Writer out_;
  Copy copy_;
};

}  // namespace mortar::cpu

#pragma once

#include "backends/cpu/tiles.h"
#include "core/tasks.h"

namespace mortar::cpu {

// x and up, or their gradients. Zipped ones are the alternate columns of one stretch of memory.
struct TilePair {
  Tile first;
  Tile second;
  bool zipped = false;
};

// In any mix of dtypes. `up` and either gradient may be absent, and an output may be any input.
// The second gradient never bypasses the cache. Large tensors start at one offset in their pages,
// and two such streams at once take AMD's Zen 3 twice as long.
struct ActivationKernels {
  void (*activate)(const TilePair& in, const Tile& out, Extent extent,
                   const core::ActivationRule& rule);
  void (*gradient)(const Tile& dy, const TilePair& in, const TilePair& out, Extent extent,
                   const core::ActivationRule& rule);
};

bool are_zipped(const core::Grid& grid, const core::View& first, const core::View& second);

// f(x) * up, in any dtype. Zipped sources must give their tiles where they lie.
class Activator final : public Stage {
 public:
  Activator(const Kernels& kernels, const core::ActivationRule& rule, Source& x, Source& up,
            bool zipped = false)
      : kernels_(kernels.activation), rule_(rule), x_(x), up_(up), zipped_(zipped) {}

  int64_t max_elements() const override { return std::min(x_.max_elements(), up_.max_elements()); }
  void begin(const Block& band) override {
    x_.begin(band);
    up_.begin(band);
  }
  void write(const Block& block, const Tile& out) override {
    kernels_.activate({x_.read(block, Pass::only), up_.read(block, Pass::only), zipped_}, out,
                      block.extent, rule_);
  }

 private:
  const ActivationKernels& kernels_;
  core::ActivationRule rule_;
  Source& x_;
  Source& up_;
  bool zipped_;
};

}  // namespace mortar::cpu

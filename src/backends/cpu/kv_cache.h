#pragma once

#include "backends/cpu/tiles.h"
#include "core/tasks.h"

namespace mortar::cpu {

// The last stage of k and v: copies a token's heads to a slot of the KV cache.
class CacheWriter {
 public:
  CacheWriter(const Kernels& kernels, const core::CacheStage& stage, bool bypass);

  void write(int64_t token, int64_t slot);

 private:
  void quantize(const Block& block, const Tile& x, const Tile& codes) const;

  const Kernels& kernels_;
  const core::CacheStage& stage_;
  Reader source_;
  Writer cache_;
  int64_t max_elements_;
  int64_t band_rows_;
};

}  // namespace mortar::cpu

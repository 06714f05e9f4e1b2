#pragma once

#include "backends/cpu/optional.h"
#include "backends/cpu/tiles.h"
#include "core/tasks.h"

namespace mortar::cpu {

// Copies a token's heads of k or of v to a slot of its cache.
class SlotWriter {
 public:
  SlotWriter(const Kernels& kernels, const core::CacheStage& stage, bool bypass);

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

// The last stage of k and v.
class CacheWriter {
 public:
  CacheWriter(const Kernels& kernels, const core::CacheTask& task, bool bypass);

  void write(int64_t token);

 private:
  const core::CacheTask& task_;
  Optional<SlotWriter> k_;
  Optional<SlotWriter> v_;
};

}  // namespace mortar::cpu

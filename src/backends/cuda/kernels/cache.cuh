// Writes a head to its slot in a KV cache, as floats or as fp8 with a static scale.
#pragma once

#include "backends/cuda/kernels/quantize.cuh"

namespace mortar::cuda {

template <class L>
class CacheWriter {
 public:
  // `source` is the head's own place, and `row` counts the cache's heads.
  MORTAR_DEVICE CacheWriter(const CacheParams<L>& cache, const Place<L>& source, int64_t row,
                            Faults faults)
      : view_(cache.view),
        at_(cache.grid, static_cast<typename L::Index>(row)),
        inverse_(cache.scale ? 1 / usable_scale(load_entry(source, cache.scale), faults) : 1) {}

  MORTAR_DEVICE void write(Span<L> span, const Chunk& chunk) const {
    if (!core::is_fp8(view_.dtype)) return at_.template store<Mixed>(view_, span, chunk);
    at_.store_codes(view_, span, to_fp8(view_.dtype, chunk * all(inverse_)));
  }

 private:
  const typename L::View& view_;
  Place<L> at_;
  float inverse_;
};

}  // namespace mortar::cuda

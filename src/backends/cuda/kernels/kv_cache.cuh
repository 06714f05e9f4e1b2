// Writes a head to its slot in a KV cache, as floats or as codes with a static scale.
#pragma once

#include "backends/cuda/kernels/coder.cuh"
#include "backends/cuda/kernels/place.cuh"

namespace mortar::cuda {

template <class L>
class CacheWriter {
 public:
  // `source` is the head's own place, and `row` counts the cache's heads.
  MORTAR_DEVICE CacheWriter(const CacheParams<L>& cache, const Place<L>& source, int64_t row,
                            Faults faults)
      : line_(Place<L>(cache.grid, static_cast<typename L::Index>(row)).output(cache.view)),
        inverse_(cache.scale ? 1 / usable_scale(load_entry(source, cache.scale), faults) : 1) {}

  MORTAR_DEVICE void write(Span<L> span, const Chunk& chunk) const {
    if (core::is_float(line_.dtype)) return line_.template store<Mixed>(span, chunk);
    const Chunk level = chunk * all(inverse_);
    // The conversion saturates, and NaN gives 0.
    const auto whole = [&](int i) { return min(max(__float2int_rn(level[i]), -128), 127); };
    line_.store_codes(span,
                      line_.dtype == DType::int8 ? low_bytes(whole) : to_fp8(line_.dtype, level));
  }

 private:
  Line<L> line_;
  float inverse_;
};

}  // namespace mortar::cuda

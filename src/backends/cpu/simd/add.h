// sum = x + residual in f32, rounded once on store. Reads both once, and writes the sum once.
#pragma once

#include "backends/cpu/simd/conversions.h"

HWY_BEFORE_NAMESPACE();
namespace mortar::cpu::HWY_NAMESPACE {

template <class X, class R>
HWY_NOINLINE void add_rows(const Tile x, const Tile residual, const Tile sum, const Tile copy,
                           Extent extent) {
  constexpr Order kOrder = kCheapOrder<X, R>;
  const auto added = [](V a, V b) MORTAR_INLINED {
    return std::is_same_v<R, BF16> && !std::is_same_v<X, BF16> ? plain_nan(hn::Add(a, b))
                                                               : hn::Add(a, b);
  };
  for (int64_t row = 0; row < extent.rows; ++row) {
    const X* first = x.row<X>(row);
    const R* second = residual.row<R>(row);
    R* to = sum.row<R>(row);
    R* kept = copy.row<R>(row);
    const Prefetcher<X, 1> prefetch(x, row);
    for_each_unit(extent.columns, sum.streams, prefetch, [&](int64_t i, auto count) MORTAR_INLINED {
      V a;
      V b;
      V residual_a;
      V residual_b;
      load<kOrder>(first + i, count, a, b);
      load<kOrder>(second + i, count, residual_a, residual_b);
      a = added(a, residual_a);
      b = added(b, residual_b);
      store<kOrder>(a, b, to + i, count);
      if (kept != nullptr) store<kOrder>(a, b, kept + i, cached(count));
    });
  }
}

inline void add(const Tile& x, const Tile& residual, const Tile& sum, const Tile& copy,
                Extent extent) {
  with_float_type(x.dtype, [&]<class X>(X) MORTAR_INLINED {
    with_float_type(residual.dtype, [&]<class R>(R) MORTAR_INLINED {
      add_rows<X, R>(x, residual, sum, copy, extent);
    });
  });
}

}  // namespace mortar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

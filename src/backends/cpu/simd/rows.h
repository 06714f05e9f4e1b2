// A row, here, is a function that gives the unit at a column: row(column, count, a, b). Rows are
// made from other rows, and all that lies between `loaded` and `stored` shares one loop.
#pragma once

#include "backends/cpu/simd/conversions.h"
#include "backends/cpu/simd/prefetch.h"

HWY_BEFORE_NAMESPACE();
namespace mortar::cpu::HWY_NAMESPACE {

template <Order kOrder, class T>
HWY_INLINE auto loaded(const T* from) {
  return [from](int64_t i, auto count, V& a, V& b)
             MORTAR_INLINED { load<kOrder>(from + i, count, a, b); };
}

// f(x)
template <class F, class X>
HWY_INLINE auto mapped(F f, X x) {
  return [=](int64_t i, auto count, V& a, V& b) MORTAR_INLINED {
    x(i, count, a, b);
    a = f(a);
    b = f(b);
  };
}

// f(x, y)
template <class F, class X, class Y>
HWY_INLINE auto mapped(F f, X x, Y y) {
  return [=](int64_t i, auto count, V& a, V& b) MORTAR_INLINED {
    V y_a;
    V y_b;
    x(i, count, a, b);
    y(i, count, y_a, y_b);
    a = f(a, y_a);
    b = f(b, y_b);
  };
}

// x, which is also stored on its way, if `to` is not null.
template <Order kOrder, class X, class T>
HWY_INLINE auto copied(X x, T* to) {
  return [=](int64_t i, auto count, V& a, V& b) MORTAR_INLINED {
    x(i, count, a, b);
    if (to != nullptr) store<kOrder>(a, b, to + i, cached(count));
  };
}

// The body of a loop over units.
template <Order kOrder, class X, class T>
HWY_INLINE auto stored(X x, T* to) {
  return [=](int64_t i, auto count) MORTAR_INLINED {
    V a;
    V b;
    x(i, count, a, b);
    store<kOrder>(a, b, to + i, count);
  };
}

// Stores make(row of x, its index) for each row, in one of kPasses passes over x.
template <Order kOrder, class X, class Out, int kPasses = 1, class Make>
HWY_INLINE void map_rows(const Tile& x, const Tile& out, Extent extent, const Make& make) {
  for (int64_t row = 0; row < extent.rows; ++row) {
    Out* to = out.row<Out>(row);
    for_each_unit(extent.columns, out.streams, Prefetcher<X, kPasses>(x, row).and_output(out, to),
                  stored<kOrder>(make(loaded<kOrder>(x.row<X>(row)), row), to));
  }
}

}  // namespace mortar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

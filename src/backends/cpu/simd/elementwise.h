// Element by element in f32, rounded once on store. Each reads its inputs once, and writes once.
#pragma once

#include "backends/cpu/simd/rows.h"

HWY_BEFORE_NAMESPACE();
namespace mortar::cpu::HWY_NAMESPACE {

template <class X, class Out>
HWY_NOINLINE void convert_rows(const Tile x, const Tile out, Extent extent) {
  map_rows<Order::natural, X, Out>(x, out, extent, [](auto from, int64_t) MORTAR_INLINED {
    return mapped([](V v) MORTAR_INLINED { return canonical_nan(v); }, from);
  });
}

inline void convert(const Tile& x, const Tile& out, Extent extent) {
  with_float_type(x.dtype, [&]<class X>(X) MORTAR_INLINED {
    with_float_type(out.dtype,
                    [&]<class Out>(Out) MORTAR_INLINED { convert_rows<X, Out>(x, out, extent); });
  });
}

// out = F(x, y), which also goes to `copy` if that has data.
template <class F, class X, class Y, class Out>
HWY_NOINLINE void binary_rows(const Tile x, const Tile y, const Tile out, const Tile copy,
                              Extent extent) {
  constexpr Order kOrder = kCheapOrder<X, Y, Out>;
  const auto f = [](V a, V b) MORTAR_INLINED {
    return std::is_same_v<Out, BF16> && kOrder == Order::natural ? canonical_nan(F::of(a, b))
                                                                 : F::of(a, b);
  };
  map_rows<kOrder, X, Out>(x, out, extent, [&](auto from, int64_t row) MORTAR_INLINED {
    return copied<kOrder>(mapped(f, from, loaded<kOrder>(y.row<Y>(row))), copy.row<Out>(row));
  });
}

// Makes a BinaryKernel of a formula.
template <class F>
void binary(const Tile& x, const Tile& y, const Tile& out, Extent extent) {
  with_float_type(x.dtype, [&]<class X>(X) MORTAR_INLINED {
    with_f32_or<X>(y.dtype, [&]<class Y>(Y) MORTAR_INLINED {
      with_f32_or<X>(out.dtype, [&]<class Out>(Out) MORTAR_INLINED {
        binary_rows<F, X, Y, Out>(x, y, out, {}, extent);
      });
    });
  });
}

struct Product {
  static HWY_INLINE V of(V x, V y) { return hn::Mul(x, y); }
};

struct Sum {
  static HWY_INLINE V of(V x, V y) { return hn::Add(x, y); }
};

inline void add(const Tile& x, const Tile& residual, const Tile& sum, const Tile& copy,
                Extent extent) {
  with_float_type(x.dtype, [&]<class X>(X) MORTAR_INLINED {
    with_float_type(residual.dtype, [&]<class R>(R) MORTAR_INLINED {
      binary_rows<Sum, X, R, R>(x, residual, sum, copy, extent);
    });
  });
}

}  // namespace mortar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

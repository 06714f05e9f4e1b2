// The norms' gradients as core/gradients.h gives them, in f32 with one rounding on store.
// Reads dy and x twice, the second time from the cache, and writes dx once.
#pragma once

#include <algorithm>

#include "backends/cpu/simd/sums.h"

HWY_BEFORE_NAMESPACE();
namespace mortar::cpu::HWY_NAMESPACE {

// One row's dy, n and g.
template <Order kOrder, class G, class X, class W>
struct Terms {
  HWY_INLINE Terms(const GradientTiles& in, int64_t row, RowScale row_scale)
      : dy(in.dy.row<G>(row)),
        x(in.x.row<X>(row)),
        weight(in.weight.row<W>(row)),
        offset(in.weight_offset),
        scale(row_scale) {}

  // Calls use(dy, n, g) for each of the unit's two vectors, through `first` and `second`.
  template <class Count, class First, class Second>
  HWY_INLINE void at(int64_t i, Count count, const First& first, const Second& second) const {
    V dy_a;
    V dy_b;
    V x_a;
    V x_b;
    load<kOrder>(dy + i, count, dy_a, dy_b);
    load<kOrder>(x + i, count, x_a, x_b);
    V g_a = dy_a;
    V g_b = dy_b;
    if (weight != nullptr) {
      load<kOrder>(weight + i, count, g_a, g_b);
      g_a = hn::Mul(dy_a, hn::Add(g_a, splat(offset)));
      g_b = hn::Mul(dy_b, hn::Add(g_b, splat(offset)));
    }
    first(dy_a, normed(x_a), g_a);
    second(dy_b, normed(x_b), g_b);
  }

  HWY_INLINE V normed(V v) const {
    return fused(hn::Sub(v, splat(scale.pivot)), splat(scale.scale), splat(scale.shift));
  }

  const G* dy;
  const X* x;
  const W* weight;
  float offset;
  RowScale scale;
};

// A tile's prefetches, and another's.
template <class A, class B>
struct BothPrefetchers {
  HWY_INLINE void at(int64_t i, size_t columns) const {
    first.at(i, columns);
    second.at(i, columns);
  }

  Prefetcher<A, 2> first;
  Prefetcher<B, 2> second;
};

// Within a block, column j goes to lane j mod 32 in f32. The rest is as for the squares.
template <class Row>
HWY_INLINE void sum_gradient_block(const Row& terms, int64_t begin, int64_t end, WideSum& gs,
                                   WideSum& products, float* dweight, float* dbias) {
  constexpr Order kOrder = Order::natural;  // that of the column sums
#pragma GCC unroll 2
  for (int64_t first = 0; first < kSumLanes / 2; first += unit()) {
    V g_a = hn::Zero(df);
    V g_b = g_a;
    V product_a = g_a;
    V product_b = g_a;
    const auto add_unit = [&](int64_t i, auto count) MORTAR_INLINED {
      // The column sums are padded to whole units, where a part adds zeros.
      const auto adder = [&](V& gs_so_far, V& products_so_far, int64_t at) MORTAR_INLINED {
        return [&, at](V dy, V n, V g) MORTAR_INLINED {
          gs_so_far = hn::Add(gs_so_far, g);
          products_so_far = fused(g, n, products_so_far);
          if (dweight != nullptr)
            hn::StoreU(fused(dy, n, hn::LoadU(df, dweight + at)), df, dweight + at);
          if (dbias != nullptr) hn::StoreU(hn::Add(dy, hn::LoadU(df, dbias + at)), df, dbias + at);
        };
      };
      terms.at(i, count, adder(g_a, product_a, i), adder(g_b, product_b, i + lanes()));
    };
    int64_t i = begin + first;
    for (; i + unit() <= end; i += kSumLanes / 2) add_unit(i, Whole{});
    if (i < end) add_unit(i, Part{end - i});
    gs.add<kOrder>(first, g_a, g_b);
    products.add<kOrder>(first, product_a, product_b);
  }
}

template <class G, class X, class W>
HWY_NOINLINE void sum_gradient_rows(const GradientTiles in, Extent extent, const RowScale* scales,
                                    core::RowSums* sums, float* dweight, float* dbias) {
  for (int64_t row = 0; row < extent.rows; ++row) {
    const Terms<Order::natural, G, X, W> terms(in, row, scales[row]);
    const BothPrefetchers<G, X> prefetch{{in.dy, row}, {in.x, row}};
    for (int64_t segment = 0; segment < extent.columns; segment += kSumSegment) {
      const int64_t end = std::min(segment + kSumSegment, extent.columns);
      WideSum gs;
      WideSum products;
      for (int64_t i = segment; i < end; i += kSumBlock) {
        prefetch.at(i, std::min(kSumBlock, end - i));
        sum_gradient_block(terms, i, std::min(i + kSumBlock, end), gs, products, dweight, dbias);
      }
      sums[row].g += gs.total();
      sums[row].g_times_n += products.total();
    }
  }
}

template <class G, class X, class W, class Out>
HWY_NOINLINE void gradient_rows(const GradientTiles in, const Tile dx, Extent extent,
                                const RowScale* scales, const RowTrend* trends) {
  constexpr Order kOrder = kCheapOrder<G, X, W, Out>;
  constexpr bool kTames = std::is_same_v<Out, BF16> && kOrder == Order::natural;
  for (int64_t row = 0; row < extent.rows; ++row) {
    const Terms<kOrder, G, X, W> terms(in, row, scales[row]);
    const Prefetcher<G, 2> prefetch(in.dy, row);
    const X* dsum = in.dsum.row<X>(row);
    Out* to = dx.row<Out>(row);
    const RowTrend trend = trends[row];
    for_each_unit(extent.columns, dx.streams, prefetch, [&](int64_t i, auto count) MORTAR_INLINED {
      V a = splat(-0.0F);
      V b = a;
      if (dsum != nullptr) load<kOrder>(dsum + i, count, a, b);
      const auto adder = [&](V& result) MORTAR_INLINED {
        return [&](V, V n, V g) MORTAR_INLINED {
          const V rest = fused(n, splat(-trend.slope), hn::Sub(g, splat(trend.level)));
          result = fused(rest, splat(terms.scale.scale), result);
          if (kTames) result = plain_nan(result);
        };
      };
      terms.at(i, count, adder(a), adder(b));
      store<kOrder>(a, b, to + i, count);
    });
  }
}

// Calls body(G{}, X{}, W{}).
template <class Body>
HWY_INLINE void with_gradient_types(const GradientTiles& in, const Body& body) {
  with_float_type(in.dy.dtype, [&]<class G>(G) MORTAR_INLINED {
    with_f32_or<G>(in.x.dtype, [&](auto x) MORTAR_INLINED {
      with_f32_or<G>(in.weight.dtype, [&](auto weight) MORTAR_INLINED { body(G{}, x, weight); });
    });
  });
}

inline void gradient_sums(const GradientTiles& in, Extent extent, const RowScale* scales,
                          core::RowSums* sums, float* dweight, float* dbias) {
  with_gradient_types(in, [&]<class G, class X, class W>(G, X, W) MORTAR_INLINED {
    sum_gradient_rows<G, X, W>(in, extent, scales, sums, dweight, dbias);
  });
}

inline void gradient(const GradientTiles& in, const Tile& dx, Extent extent, const RowScale* scales,
                     const RowTrend* trends) {
  with_gradient_types(in, [&]<class G, class X, class W>(G, X, W) MORTAR_INLINED {
    with_f32_or<G>(dx.dtype, [&]<class Out>(Out) MORTAR_INLINED {
      gradient_rows<G, X, W, Out>(in, dx, extent, scales, trends);
    });
  });
}

// dcos[a'] += dy[a'] x[a];  dsin[a'] -= dy[a'] x[b];  dcos[b'] += dy[b'] x[b];  dsin[b'] += dy[b']
// x[a]
inline void table_sums(const Tile& dy, const Tile& x, Extent extent, Pairing pairing,
                       TableSums& sums) {
  const int64_t pairs = extent.columns / 2;
  for (int64_t k = 0; k < pairs; k += lanes()) {
    const auto load_pairs = [&](const float* from, bool neighbours, V& a, V& b) MORTAR_INLINED {
      if (neighbours) return load_unit<Order::even_odd>(from + 2 * k, a, b);
      a = hn::LoadU(df, from + k);
      b = hn::LoadU(df, from + pairs + k);
    };
    V cos_a = hn::LoadU(df, sums.cos[0] + k);
    V cos_b = hn::LoadU(df, sums.cos[1] + k);
    V sin_a = hn::LoadU(df, sums.sin[0] + k);
    V sin_b = hn::LoadU(df, sums.sin[1] + k);
    for (int64_t row = 0; row < extent.rows; ++row) {
      V a;
      V b;
      V dy_a;
      V dy_b;
      load_pairs(x.row<float>(row), pairing != Pairing::half, a, b);
      load_pairs(dy.row<float>(row), pairing == Pairing::interleave, dy_a, dy_b);
      cos_a = fused(dy_a, a, cos_a);
      cos_b = fused(dy_b, b, cos_b);
      sin_a = fused(hn::Neg(dy_a), b, sin_a);
      sin_b = fused(dy_b, a, sin_b);
    }
    hn::StoreU(cos_a, df, sums.cos[0] + k);
    hn::StoreU(cos_b, df, sums.cos[1] + k);
    hn::StoreU(sin_a, df, sums.sin[0] + k);
    hn::StoreU(sin_b, df, sums.sin[1] + k);
  }
}

}  // namespace mortar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

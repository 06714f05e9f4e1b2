// The norms' gradients as core/gradients.h gives them, in f32 with one rounding on store.
// Reads dy and x twice, the second time from the cache, and writes dx once.
#pragma once

#include <algorithm>

#include "backends/cpu/simd/prefetch.h"
#include "backends/cpu/simd/sums.h"

HWY_BEFORE_NAMESPACE();
namespace mortar::cpu::HWY_NAMESPACE {

// The optional steps. As in the forward pass, the common sets get a loop of their own.
enum GradientSteps : uint32_t {
  kWeighs = 1,
  kOffsets = 2,
  kCentres = 4,
  kSumsWeight = 8,
  kSumsBias = 16,
  kAddsSum = 32,
  kAnySteps = 64
};

// One row's dy, n and g.
template <uint32_t kSteps, Order kOrder, class G, class X, class W>
struct Terms {
  static constexpr Order kColumnOrder = kOrder;

  HWY_INLINE Terms(const GradientTiles& in, int64_t row, RowScale row_scale, uint32_t wanted)
      : dy(in.dy.row<G>(row)),
        x(in.x.row<X>(row)),
        weight(in.weight.row<W>(row)),
        offset(in.weight_offset),
        scale(row_scale),
        steps(wanted) {}

  HWY_INLINE bool has(GradientSteps step) const {
    return ((kSteps == kAnySteps ? steps : kSteps) & step) != 0;
  }

  // Calls first(dy, n, g) for the unit's first vector, and likewise `second`.
  template <class Count, class First, class Second>
  HWY_INLINE void at(int64_t i, Count count, const First& first, const Second& second) const {
    V dy_a;
    V dy_b;
    V x_a;
    V x_b;
    V gain_a = splat(1);
    V gain_b = gain_a;
    load<kOrder>(dy + i, count, dy_a, dy_b);
    load<kOrder>(x + i, count, x_a, x_b);
    if (has(kWeighs)) load<kOrder>(weight + i, count, gain_a, gain_b);
    first(dy_a, normed(x_a), weighed(dy_a, gain_a));
    second(dy_b, normed(x_b), weighed(dy_b, gain_b));
  }

  HWY_INLINE V normed(V v) const {
    if (!has(kCentres)) return hn::Mul(v, splat(scale.scale));
    return fused(hn::Sub(v, splat(scale.pivot)), splat(scale.scale), splat(scale.shift));
  }

  HWY_INLINE V weighed(V v, V gain) const {
    if (has(kOffsets)) gain = hn::Add(gain, splat(offset));
    return has(kWeighs) ? hn::Mul(v, gain) : v;
  }

  const G* dy;
  const X* x;
  const W* weight;
  float offset;
  RowScale scale;
  uint32_t steps;
};

// Within a block, column j goes to lane j mod 32 in f32. The rest is as for the squares.
template <bool kFull, class Row>
HWY_INLINE void sum_gradient_block(const Row& terms, int64_t begin, int64_t end, WideSum& gs,
                                   WideSum& products, float* dweight, float* dbias) {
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
          if (terms.has(kSumsWeight))
            hn::StoreU(fused(dy, n, hn::LoadU(df, dweight + at)), df, dweight + at);
          if (terms.has(kSumsBias))
            hn::StoreU(hn::Add(dy, hn::LoadU(df, dbias + at)), df, dbias + at);
        };
      };
      terms.at(i, count, adder(g_a, product_a, i), adder(g_b, product_b, i + lanes()));
    };
    if constexpr (kFull) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < kSumBlock; i += kSumLanes / 2) add_unit(begin + first + i, Whole{});
    } else {
      int64_t i = begin + first;
      for (; i + unit() <= end; i += kSumLanes / 2) add_unit(i, Whole{});
      if (i < end) add_unit(i, Part{end - i});
    }
    if (terms.has(kCentres)) gs.add<Row::kColumnOrder>(first, g_a, g_b);
    products.add<Row::kColumnOrder>(first, product_a, product_b);
  }
}

template <uint32_t kSteps, class G, class X, class W>
HWY_NOINLINE void sum_gradient_rows(const GradientTiles in, Extent extent, const RowScale* scales,
                                    core::RowSums* sums, float* dweight, float* dbias,
                                    uint32_t steps) {
  // The column sums are in the natural order.
  constexpr Order kOrder = kSteps <= kWeighs ? kCheapOrder<G, X, W> : Order::natural;
  for (int64_t row = 0; row < extent.rows; ++row) {
    const Terms<kSteps, kOrder, G, X, W> terms(in, row, scales[row], steps);
    const auto prefetch = [&](int64_t i, int64_t columns) MORTAR_INLINED {
      Prefetcher<G, 2>(in.dy, row).at(i, columns);
      Prefetcher<X, 2>(in.x, row).at(i, columns);
    };
    for (int64_t i = 0; i < extent.columns;) {
      const int64_t end = std::min(i + kSumSegment, extent.columns);
      WideSum gs;
      WideSum products;
      for (; i + kSumBlock <= end; i += kSumBlock) {
        prefetch(i, kSumBlock);
        sum_gradient_block<kTunes>(terms, i, i + kSumBlock, gs, products, dweight, dbias);
      }
      if (i < end) {
        prefetch(i, end - i);
        sum_gradient_block<false>(terms, i, end, gs, products, dweight, dbias);
      }
      i = end;
      if (terms.has(kCentres)) sums[row].g += gs.total();
      sums[row].g_times_n += products.total();
    }
  }
}

template <uint32_t kSteps, class G, class X, class W, class Out>
HWY_NOINLINE void gradient_rows(const GradientTiles in, const Tile dx, Extent extent,
                                const RowScale* scales, const GradientMeans* row_means,
                                uint32_t steps) {
  constexpr Order kOrder = kCheapOrder<G, X, W, Out>;
  constexpr bool kCanonicalNan = std::is_same_v<Out, BF16> && kOrder == Order::natural;
  for (int64_t row = 0; row < extent.rows; ++row) {
    const Terms<kSteps, kOrder, G, X, W> terms(in, row, scales[row], steps);
    const X* dsum = in.dsum.row<X>(row);
    Out* to = dx.row<Out>(row);
    const auto prefetch = Prefetcher<G, 2>(in.dy, row).and_output(dx, to);
    const GradientMeans means = row_means[row];
    for_each_unit(extent.columns, dx.streams, prefetch, [&](int64_t i, auto count) MORTAR_INLINED {
      V a = splat(-0.0F);
      V b = a;
      if (terms.has(kAddsSum)) load<kOrder>(dsum + i, count, a, b);
      const auto adder = [&](V& result) MORTAR_INLINED {
        return [&](V, V n, V g) MORTAR_INLINED {
          if (terms.has(kCentres)) g = hn::Sub(g, splat(means.level));
          result = fused(fused(n, splat(-means.slope), g), splat(means.inv_std), result);
          if (kCanonicalNan) result = canonical_nan(result);
        };
      };
      terms.at(i, count, adder(a), adder(b));
      store<kOrder>(a, b, to + i, count);
    });
  }
}

inline uint32_t steps_of(const GradientTiles& in) {
  uint32_t steps = in.centres ? kCentres : uint32_t{0};
  if (in.weight.data != nullptr) steps |= in.weight_offset != 0 ? kWeighs | kOffsets : kWeighs;
  return steps;
}

// Calls body(integral_constant) with `steps` if they are among the common, and otherwise kAnySteps.
template <bool kTuned, uint32_t... kCommon, class Body>
HWY_INLINE void with_steps(uint32_t steps, const Body& body) {
  if constexpr (kTunes && kTuned) {
    if (((steps == kCommon && (body(std::integral_constant<uint32_t, kCommon>{}), true)) || ...))
      return;
  }
  body(std::integral_constant<uint32_t, kAnySteps>{});
}

// Calls body(G{}, X{}, W{}).
template <class Body>
HWY_INLINE void with_gradient_types(const GradientTiles& in, const Body& body) {
  with_float_type(in.dy.dtype, [&]<class G>(G) MORTAR_INLINED {
    const DType weight_dtype = in.weight.data != nullptr ? in.weight.dtype : in.dy.dtype;
    with_f32_or<G>(in.x.dtype, [&](auto x) MORTAR_INLINED {
      with_f32_or<G>(weight_dtype, [&](auto weight) MORTAR_INLINED { body(G{}, x, weight); });
    });
  });
}

inline void gradient_sums(const GradientTiles& in, Extent extent, const RowScale* scales,
                          core::RowSums* sums, float* dweight, float* dbias) {
  uint32_t steps = steps_of(in);
  if (dweight != nullptr) steps |= kSumsWeight;
  if (dbias != nullptr) steps |= kSumsBias;
  constexpr uint32_t kTrained = kWeighs | kSumsWeight;
  with_gradient_types(in, [&]<class G, class X, class W>(G, X, W) MORTAR_INLINED {
    with_steps<std::is_same_v<G, X>, 0, kWeighs, kTrained, kTrained | kCentres | kSumsBias>(
        steps, [&](auto known) MORTAR_INLINED {
          sum_gradient_rows<known(), G, X, W>(in, extent, scales, sums, dweight, dbias, steps);
        });
  });
}

inline void gradient(const GradientTiles& in, const Tile& dx, Extent extent, const RowScale* scales,
                     const GradientMeans* row_means) {
  const uint32_t steps = steps_of(in) | (in.dsum.data != nullptr ? kAddsSum : uint32_t{0});
  with_gradient_types(in, [&]<class G, class X, class W>(G, X, W) MORTAR_INLINED {
    with_f32_or<G>(dx.dtype, [&]<class Out>(Out) MORTAR_INLINED {
      constexpr bool kTuned = std::is_same_v<G, X> && std::is_same_v<G, Out>;
      with_steps<kTuned, 0, kWeighs, kWeighs | kAddsSum, kWeighs | kCentres>(
          steps, [&](auto known) MORTAR_INLINED {
            gradient_rows<known(), G, X, W, Out>(in, dx, extent, scales, row_means, steps);
          });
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

// y[a] = fma(x[a], cos, -x[b] * sin);  y[b] = fma(x[b], cos, x[a] * sin), rounded once on store.
// With round_each_step, both products are rounded to x's type instead.
// Reads x once and writes y once. The angles come from the first-level cache.
#pragma once

#include <algorithm>

#include "backends/cpu/simd/in_f64.h"
#include "backends/cpu/simd/prefetch.h"

HWY_BEFORE_NAMESPACE();
namespace mortar::cpu::HWY_NAMESPACE {

constexpr int64_t kCommonHead = 128;

// `in_f64` gives the bits of `once`, where subnormals would make that slow.
enum class Arithmetic { once, stepwise, in_f64 };

// One row's angles.
template <class X, Arithmetic kArithmetic>
struct PairRotator {
  const float* cos;
  const float* sin;
  int64_t second;      // from a pair's first entry to its second
  int64_t first_sine;  // that too where the sines trade places, and otherwise 0

  // Rotates the vector of pairs that starts with pair k.
  HWY_INLINE void operator()(int64_t k, V& a, V& b) const {
    const V cos_a = hn::LoadU(df, cos + k);
    const V cos_b = hn::LoadU(df, cos + second + k);
    const auto times = [](V x, V y) MORTAR_INLINED {
      return kArithmetic == Arithmetic::in_f64 ? product_in_f64(x, y) : hn::Mul(x, y);
    };
    const V from_b = times(b, hn::LoadU(df, sin + first_sine + k));
    const V from_a = times(a, hn::LoadU(df, sin + (second - first_sine) + k));
    if constexpr (kArithmetic == Arithmetic::in_f64) {
      a = fused_in_f64(a, cos_a, hn::Neg(from_b));
      b = fused_in_f64(b, cos_b, from_a);
    } else if constexpr (kArithmetic == Arithmetic::stepwise) {
      a = hn::Sub(round_to<X>(hn::Mul(a, cos_a)), round_to<X>(from_b));
      b = hn::Add(round_to<X>(hn::Mul(b, cos_b)), round_to<X>(from_a));
    } else {
      a = fused_minus(a, cos_a, from_b);
      b = fused(b, cos_b, from_a);
    }
  }
};

// Calls body(row, rotator) for each row of a tile.
template <class X, Arithmetic kArithmetic, class Body>
HWY_INLINE void for_each_head(Extent extent, const Rotation& rotation, const Body& body) {
  const int64_t second = rotation.layout == Table::column ? extent.columns / 2 : 0;
  PairRotator<X, kArithmetic> rotator{rotation.cos, rotation.sin, second,
                                      rotation.transposed ? second : 0};
  for (int64_t row = 0, left = rotation.heads; row < extent.rows; ++row) {
    body(row, rotator);
    if (--left > 0) continue;
    left = rotation.heads;
    rotator.cos += rotation.stride;
    rotator.sin += rotation.stride;
  }
}

// The two units of neighbours that hold one unit of pairs.
template <std::derived_from<Whole> How>
HWY_INLINE How unit_of_neighbours(How how, int) {
  return how;
}
HWY_INLINE Part unit_of_neighbours(Part pairs, int which) {
  return {std::clamp<int64_t>(2 * pairs.count - which * unit(), 0, unit())};
}

// kOrder is that of the angles. kZips undoes what interleave-half does to the columns.
template <Pairing kPairing, Arithmetic kArithmetic, class X, class Out,
          Order kOrder = Order::natural, bool kZips = false>
HWY_NOINLINE void rotate_rows(const Tile x, const Tile out, Extent extent,
                              const Rotation rotation) {
  const int64_t pairs = extent.columns / 2;
  for_each_head<X, kArithmetic>(
      extent, rotation, [&](int64_t row, const auto rotator) MORTAR_INLINED {
        const X* from = x.row<X>(row);
        Out* to = out.row<Out>(row);
        if constexpr (kPairing == Pairing::interleave) {
          const auto prefetch = Prefetcher<X, 1>(x, row).and_output(out, to);
          for_each_unit(extent.columns, out.streams, prefetch,
                        [&](int64_t i, auto count) MORTAR_INLINED {
                          V a;
                          V b;
                          load<Order::even_odd>(from + i, count, a, b);
                          rotator(i >> 1, a, b);
                          store<Order::even_odd>(a, b, to + i, count);
                        });
        } else {
          const auto prefetch = Prefetcher<X, 1, 2>(x, row).and_output(out, to);
          for_each_unit(pairs, out.streams, prefetch, [&](int64_t k, auto count) MORTAR_INLINED {
            V a0;
            V a1;
            V b0;
            V b1;
            if constexpr (kPairing == Pairing::interleave_half) {
              load<Order::even_odd>(from + 2 * k, unit_of_neighbours(count, 0), a0, b0);
              load<Order::even_odd>(from + 2 * k + unit(), unit_of_neighbours(count, 1), a1, b1);
            } else {
              load<kOrder>(from + k, count, a0, a1);
              load<kOrder>(from + pairs + k, count, b0, b1);
            }
            rotator(k, a0, b0);
            rotator(k + lanes(), a1, b1);
            if constexpr (kZips) {
              store<Order::even_odd>(a0, b0, to + 2 * k, unit_of_neighbours(count, 0));
              store<Order::even_odd>(a1, b1, to + 2 * k + unit(), unit_of_neighbours(count, 1));
            } else {
              store<kOrder>(a0, a1, to + k, count);
              store<kOrder>(b0, b1, to + pairs + k, count);
            }
          });
        }
      });
}

#if HWY_TARGET == HWY_AVX3
// The common head fits the registers, and so its lines can be written in order: a tenth faster in
// f32.
template <class X, class How>
HWY_NOINLINE void rotate_common_heads(const Tile x, const Tile out, Extent extent,
                                      const Rotation rotation) {
  constexpr int64_t kVectors = kCommonHead / kMaxLanes;
  for_each_head<X, Arithmetic::once>(
      extent, rotation, [&](int64_t row, const auto rotator) MORTAR_INLINED {
        V head[kVectors];
        Prefetcher<X, 1>(x, row).and_output(out, out.row<X>(row)).at(0, kCommonHead, How{});
        for (int64_t i = 0; i < kVectors; i += 2) {
          load<kCheapOrder<X>>(x.row<X>(row) + i * kMaxLanes, Whole{}, head[i], head[i + 1]);
        }
        for (int64_t i = 0; i < kVectors / 2; ++i)
          rotator(i * kMaxLanes, head[i], head[kVectors / 2 + i]);
        for (int64_t i = 0; i < kVectors; i += 2) {
          store<kCheapOrder<X>>(head[i], head[i + 1], out.row<X>(row) + i * kMaxLanes, How{});
        }
      });
}
#endif

template <Arithmetic kArithmetic, class X, class Out>
HWY_INLINE auto* choose_rotator(const Rotation& rotation) {
  const Pairing pairing = rotation.pairing;
  if (rotation.dealt) return rotate_rows<Pairing::half, kArithmetic, X, Out, kCheapOrder<X, Out>>;
  if (pairing == Pairing::half) return rotate_rows<Pairing::half, kArithmetic, X, Out>;
  if (pairing == Pairing::interleave) return rotate_rows<Pairing::interleave, kArithmetic, X, Out>;
  return rotate_rows<Pairing::interleave_half, kArithmetic, X, Out>;
}

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
// A guess from a head's first values. It changes only the speed.
template <class X>
HWY_INLINE bool is_slow_to_multiply(const X* head, int64_t columns) {
  const auto* values = reinterpret_cast<const hwy::UnsignedFromSize<sizeof(X)>*>(head);
  int tiny = 0;
  for (int64_t i = 0; i < std::min<int64_t>(columns, 4); ++i) {
    const uint32_t doubled = uint32_t{values[i]} << (33 - 8 * sizeof(X));  // without its sign
    tiny += doubled - 1 < 2 * std::bit_cast<uint32_t>(0x1p-118F) ? 1 : 0;
  }
  return tiny >= 2 && __builtin_cpu_is("intel");
}
#endif

inline void rotate(const Tile& x, const Tile& out, Extent extent, const Rotation& rotation) {
  if (rotation.pairing == Pairing::quarter) {
    // The half pairing, inside each half.
    const Extent half{extent.rows, extent.columns / 2};
    const int64_t entries = rotation.layout == Table::column ? half.columns : half.columns / 2;
    Rotation inner = rotation;
    inner.pairing = Pairing::half;
    rotate(x, out, half, inner);
    inner.cos += entries;
    inner.sin += entries;
    return rotate(x.from(0, half.columns), out.from(0, half.columns), half, inner);
  }
  with_float_type(x.dtype, [&]<class X>(X) MORTAR_INLINED {
    with_f32_or<X>(out.dtype, [&]<class Out>(Out) MORTAR_INLINED {
      auto* kernel = rotation.round_each_step
                         ? choose_rotator<Arithmetic::stepwise, X, Out>(rotation)
                         : choose_rotator<Arithmetic::once, X, Out>(rotation);
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
      if constexpr (std::is_same_v<X, Out> && !std::is_same_v<X, F16>) {
        if (!rotation.round_each_step && is_slow_to_multiply(x.row<X>(0), extent.columns))
          kernel = choose_rotator<Arithmetic::in_f64, X, Out>(rotation);
      }
#endif
      if (rotation.transposed && rotation.pairing == Pairing::interleave_half) {
        kernel = rotate_rows<Pairing::half, Arithmetic::once, X, Out, Order::natural, true>;
      }
#if HWY_TARGET == HWY_AVX3
      if (kernel == rotate_rows<Pairing::half, Arithmetic::once, X, X, kCheapOrder<X>> &&
          extent.columns == kCommonHead) {
        kernel = out.streams ? rotate_common_heads<X, Streamed> : rotate_common_heads<X, Whole>;
      }
#endif
      kernel(x, out, extent, rotation);
    });
  });
}

// Only positions give it angles, so a pair has one entry. kPairs is their number, or else 0.
template <int64_t kPairs, Arithmetic kArithmetic, class X, Order kOrder>
HWY_NOINLINE void normalize_and_rotate_rows(const Tile x, const Tile out, Extent extent,
                                            HeadNorm norm, const Rotation rotation) {
  const int64_t pairs = kPairs != 0 ? kPairs : extent.columns / 2;
  for_each_head<X, kArithmetic>(
      extent, rotation, [&](int64_t row, const auto given) MORTAR_INLINED {
        const decltype(given) rotator{given.cos, given.sin, 0, 0};
        const X* from = x.row<X>(row);
        X* to = out.row<X>(row);
        const V scale = splat(norm.scales[row].scale);
        const auto normalize = [&](V value, int64_t column) MORTAR_INLINED {
          const V n = hn::Mul(value, scale);
          return round_to<X>(hn::Mul(kArithmetic == Arithmetic::stepwise ? round_to<X>(n) : n,
                                     hn::LoadU(df, norm.weight + column)));
        };
        const auto prefetch = Prefetcher<X, 2, 2>(x, row).and_output(out, to);
        for_each_unit(pairs, out.streams, prefetch, [&](int64_t k, auto count) MORTAR_INLINED {
          V a0;
          V a1;
          V b0;
          V b1;
          load<kOrder>(from + k, count, a0, a1);
          load<kOrder>(from + pairs + k, count, b0, b1);
          const auto finish = [&](int64_t at, V& a, V& b) MORTAR_INLINED {
            a = normalize(a, at);
            b = normalize(b, pairs + at);
            rotator(at, a, b);
          };
          finish(k, a0, b0);
          finish(k + lanes(), a1, b1);
          store<kOrder>(a0, a1, to + k, count);
          store<kOrder>(b0, b1, to + pairs + k, count);
        });
      });
}

template <class X, Order kOrder>
HWY_INLINE auto* choose_fused(Extent extent, const Rotation& rotation) {
  if (rotation.round_each_step)
    return normalize_and_rotate_rows<0, Arithmetic::stepwise, X, kOrder>;
  if constexpr (kTunes && kOrder == kCheapOrder<X>) {
    if (extent.columns == kCommonHead)
      return normalize_and_rotate_rows<kCommonHead / 2, Arithmetic::once, X, kOrder>;
  }
  return normalize_and_rotate_rows<0, Arithmetic::once, X, kOrder>;
}

inline void normalize_and_rotate(const Tile& x, const Tile& out, Extent extent, HeadNorm norm,
                                 const Rotation& rotation) {
  with_float_type(x.dtype, [&]<class X>(X) MORTAR_INLINED {
    auto* kernel = rotation.dealt ? choose_fused<X, kCheapOrder<X>>(extent, rotation)
                                  : choose_fused<X, Order::natural>(extent, rotation);
    kernel(x, out, extent, norm, rotation);
  });
}

}  // namespace mortar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

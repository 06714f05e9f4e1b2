// y[a] = fma(x[a], cos, -x[b] * sin);  y[b] = fma(x[b], cos, x[a] * sin), rounded once on store.
// With round_each_step, both products are rounded to x's type instead.
// Reads x once and writes y once. The angles come from the first-level cache.
#pragma once

#include <algorithm>
#include <numbers>

#include "backends/cpu/simd/conversions.h"

HWY_BEFORE_NAMESPACE();
namespace mortar::cpu::HWY_NAMESPACE {

// Taylor series within an eighth of a turn of the nearest axis. The error is under 2e-7.
inline void cos_sin(const uint32_t* phases, int64_t count, float gain, float* cos, float* sin) {
  constexpr auto kRadiansPerPhase = static_cast<float>(std::numbers::pi * 0x1p-31);
  for (int64_t i = 0; i < count; i += lanes()) {
    const VU phase = hn::LoadU(du, phases + i);
    const VU axis = hn::And(hn::Add(phase, bits(1U << 29)), bits(3U << 30));
    const auto rest = hn::BitCast(hn::RebindToSigned<DF>(), hn::Sub(phase, axis));
    const V r = hn::Mul(hn::ConvertTo(df, rest), splat(kRadiansPerPhase));
    const V r2 = hn::Mul(r, r);
    V c = splat(-1.0F / 3628800);
    for (const float term : {1.0F / 40320, -1.0F / 720, 1.0F / 24, -0.5F, 1.0F}) {
      c = fused(c, r2, splat(term));
    }
    V s = splat(1.0F / 362880);
    for (const float term : {-1.0F / 5040, 1.0F / 120, -1.0F / 6}) s = fused(s, r2, splat(term));
    s = fused(hn::Mul(s, r2), r, r);

    // A quarter turn swaps the two and negates the cosine. A half turn negates both.
    const auto quarter = hn::RebindMask(df, hn::TestBit(axis, bits(1U << 30)));
    const V signed_gain = hn::Xor(splat(gain), from_bits(hn::And(axis, bits(1U << 31))));
    hn::StoreU(hn::Mul(hn::IfThenElse(quarter, hn::Neg(s), c), signed_gain), df, cos + i);
    hn::StoreU(hn::Mul(hn::IfThenElse(quarter, c, s), signed_gain), df, sin + i);
  }
}

// One vector of pairs, with the table entries of both members.
template <class X>
HWY_INLINE void turn(V& a, V& b, V cos_a, V sin_a, V cos_b, V sin_b, bool stepwise) {
  const V from_b = hn::Mul(b, sin_a);
  const V from_a = hn::Mul(a, sin_b);
  if (stepwise) {
    a = hn::Sub(round_to<X>(hn::Mul(a, cos_a)), round_to<X>(from_b));
    b = hn::Add(round_to<X>(hn::Mul(b, cos_b)), round_to<X>(from_a));
  } else {
    a = fused(a, cos_a, hn::Neg(from_b));
    b = fused(b, cos_b, from_a);
  }
}

// Pairs are neighbours, and stay so.
template <class X, class Out>
HWY_INLINE void rotate_interleaved(const X* from, Out* to, int64_t columns, int64_t ahead,
                                   const float* cos, const float* sin, const Rotation& rotation) {
  for_each_unit(columns, [&](int64_t i, auto count) MORTAR_INLINED {
    V a;
    V b;
    V cos_a;
    V cos_b;
    V sin_a;
    V sin_b;
    if (rotation.layout == Table::column) {
      load_unit<Order::even_odd>(cos + i, cos_a, cos_b);
      load_unit<Order::even_odd>(sin + i, sin_a, sin_b);
    } else {
      cos_a = cos_b = hn::LoadU(df, cos + i / 2);
      sin_a = sin_b = hn::LoadU(df, sin + i / 2);
    }
    prefetch(from + i, ahead);
    load<Order::even_odd>(from + i, count, a, b);
    turn<X>(a, b, cos_a, sin_a, cos_b, sin_b, rotation.round_each_step);
    store<Order::even_odd>(a, b, to + i, count);
  });
}

// The two units of neighbours that hold one unit of pairs.
HWY_INLINE Whole unit_of_neighbours(Whole, int) { return {}; }
HWY_INLINE Part unit_of_neighbours(Part pairs, int which) {
  return {std::clamp<int64_t>(2 * pairs.count - which * unit(), 0, unit())};
}

// Pair k is written to columns k and k + pairs. It is read from there too, or from neighbours.
template <bool kFromNeighbours, class X, class Out>
HWY_INLINE void rotate_to_halves(const X* from, Out* to, int64_t pairs, int64_t ahead,
                                 const float* cos, const float* sin, const Rotation& rotation) {
  const int64_t second_entry = rotation.layout == Table::column ? pairs : 0;
  for_each_unit(pairs, [&](int64_t k, auto count) MORTAR_INLINED {
    V a0;
    V a1;
    V b0;
    V b1;
    prefetch(from + 2 * k, ahead);
    prefetch(from + 2 * k + unit(), ahead);
    if constexpr (kFromNeighbours) {
      load<Order::even_odd>(from + 2 * k, unit_of_neighbours(count, 0), a0, b0);
      load<Order::even_odd>(from + 2 * k + unit(), unit_of_neighbours(count, 1), a1, b1);
    } else {
      load<Order::natural>(from + k, count, a0, a1);
      load<Order::natural>(from + pairs + k, count, b0, b1);
    }
    const auto turn_at = [&](int64_t entry, V& a, V& b) MORTAR_INLINED {
      turn<X>(a, b, hn::LoadU(df, cos + entry), hn::LoadU(df, sin + entry),
              hn::LoadU(df, cos + second_entry + entry), hn::LoadU(df, sin + second_entry + entry),
              rotation.round_each_step);
    };
    turn_at(k, a0, b0);
    turn_at(k + lanes(), a1, b1);
    store<Order::natural>(a0, a1, to + k, count);
    store<Order::natural>(b0, b1, to + pairs + k, count);
  });
}

template <Pairing kPairing, class X, class Out>
HWY_NOINLINE void rotate_rows(const Tile x, const Tile out, Extent extent, const Rotation rotation) {
  for (int64_t row = 0; row < extent.rows; ++row) {
    const float* cos = rotation.cos + row * rotation.stride;
    const float* sin = rotation.sin + row * rotation.stride;
    if constexpr (kPairing == Pairing::interleave) {
      rotate_interleaved(x.row<X>(row), out.row<Out>(row), extent.columns, x.ahead, cos, sin,
                         rotation);
    } else {
      rotate_to_halves<kPairing == Pairing::interleave_half>(
          x.row<X>(row), out.row<Out>(row), extent.columns / 2, x.ahead, cos, sin, rotation);
    }
  }
}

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
      auto* kernel = rotate_rows<Pairing::half, X, Out>;
      if (rotation.pairing == Pairing::interleave) kernel = rotate_rows<Pairing::interleave, X, Out>;
      if (rotation.pairing == Pairing::interleave_half) {
        kernel = rotate_rows<Pairing::interleave_half, X, Out>;
      }
      kernel(x, out, extent, rotation);
    });
  });
}

}  // namespace mortar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

// Forms RoPE's cosines and sines, and puts them in the order that a kernel reads.
#pragma once

#include <numbers>

#include "backends/cpu/simd/rows.h"
#include "core/angles.h"

HWY_BEFORE_NAMESPACE();
namespace mortar::cpu::HWY_NAMESPACE {

// The compiler vectorises this. Positions mostly count up, and then an addition gives each product.
inline void phases(const uint64_t* HWY_RESTRICT revolutions, const int64_t* positions,
                   Extent extent, uint32_t* HWY_RESTRICT phases) {
  uint64_t products[kSumSegment / 2];
  for (int64_t token = 0; token < extent.rows; ++token, phases += extent.columns) {
    const auto position = static_cast<uint64_t>(positions[token]);
    const bool follows = token > 0 && position - 1 == static_cast<uint64_t>(positions[token - 1]);
    for (int64_t k = 0; k < extent.columns; ++k) {
      products[k] = follows ? products[k] + revolutions[k] : revolutions[k] * position;
      phases[k] = core::exact_phase(products[k], 1);
    }
  }
}

// Minimax polynomials within an eighth of a revolution of the nearest axis. The error is under
// 2e-7.
inline void cos_sin(const uint32_t* phases, int64_t count, float gain, float* cos, float* sin) {
  constexpr auto kRadiansPerPhase = static_cast<float>(std::numbers::pi * 0x1p-31);
  for (int64_t i = 0; i < count; i += lanes()) {
    const VU phase = hn::LoadU(du, phases + i);
    const VU axis = hn::And(hn::Add(phase, bits(1U << 29)), bits(3U << 30));
    const auto rest = hn::BitCast(hn::RebindToSigned<DF>(), hn::Sub(phase, axis));
    const V r = hn::Mul(hn::ConvertTo(df, rest), splat(kRadiansPerPhase));
    const V r2 = hn::Mul(r, r);
    V c = splat(-0.0013597823F);
    for (const float term : {0.041656293F, -0.49999896F, 1.0F}) c = fused(c, r2, splat(term));
    V s = splat(-0.00019495636F);
    for (const float term : {0.008331979F, -0.16666651F}) s = fused(s, r2, splat(term));
    s = fused(hn::Mul(s, r2), r, r);

    // A quarter revolution swaps the two and negates the cosine. A half revolution negates both.
    const auto quarter = hn::RebindMask(df, hn::TestBit(axis, bits(1U << 30)));
    const V signed_gain = hn::Xor(splat(gain), from_bits(hn::And(axis, bits(1U << 31))));
    hn::StoreU(hn::Mul(hn::IfThenElse(quarter, hn::Neg(s), c), signed_gain), df, cos + i);
    hn::StoreU(hn::Mul(hn::IfThenElse(quarter, c, s), signed_gain), df, sin + i);
  }
}

inline void unzip(const float* from, int64_t pairs, float* to) {
  // The odd entries go last, over whatever the even ones wrote past their end.
  for (const bool odd : {false, true}) {
    for (int64_t k = 0; k < pairs; k += lanes()) {
      V a;
      V b;
      load_unit<Order::even_odd>(from + 2 * k, a, b);
      hn::StoreU(odd ? b : a, df, to + (odd ? pairs : 0) + k);
    }
  }
}

// Two bf16 values fill an f32 lane, so angles in this order spare their rows every shuffle.
inline void deal(const Tile& x, const Tile& out, Extent extent) {
  with_float_type(x.dtype, [&]<class X>(X) MORTAR_INLINED {
    for (int64_t row = 0; row < extent.rows; ++row) {
      const auto entries =
          mapped([](V v) MORTAR_INLINED { return std::is_same_v<X, BF16> ? v : canonical_nan(v); },
                 loaded<Order::even_odd>(x.row<X>(row)));
      const auto store_at = stored<Order::natural>(entries, out.row<float>(row));
      for (int64_t i = 0; i < extent.columns; i += unit()) store_at(i, Whole{});
    }
  });
}

}  // namespace mortar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

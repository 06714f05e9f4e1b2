// e^-t = (1 + excess) * 2^n, to an ulp, by the steps of core/exp.h. Its users put the two together
// in ways that lose nothing to underflow.
#pragma once

#include "backends/cpu/simd/vectors.h"
#include "core/exp.h"

HWY_BEFORE_NAMESPACE();
namespace mortar::cpu::HWY_NAMESPACE {

// The coefficients come lowest power first.
template <class... Rest>
HWY_INLINE V polynomial(V x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(first);
  } else {
    return fused(polynomial(x, rest...), x, splat(first));
  }
}

// An `exponent` is n + kBase, whose last bits are the exponent field of 2^(n + kHeadroom).
template <int kHeadroom>
struct Decay {
  static constexpr float kBase = 0x1.8p23F + 127 + kHeadroom;
  // Here `power` is exactly 0. No larger t may be given.
  static constexpr auto kEnd = static_cast<float>((127 + kHeadroom) * core::kLn2);

  static HWY_INLINE V exponent(V t) { return fused(t, splat(-core::kLog2E), splat(kBase)); }
  static HWY_INLINE V power(V exponent) { return from_bits(hn::ShiftLeft<23>(bits_of(exponent))); }

  static HWY_INLINE V excess(V exponent, V t) {
    const V n = hn::Sub(exponent, splat(kBase));
    return expm1(fused(n, splat(-core::kLn2Low), fused_minus(n, splat(-core::kLn2High), t)));
  }

  // For t = high + low. The rounding of a t near 100 would otherwise cost 50 ulp.
  static HWY_INLINE V excess(V exponent, V high, V low) {
    const V n = hn::Sub(exponent, splat(kBase));
    return expm1(hn::Add(fused_minus(n, splat(-core::kLn2High), high),
                         fused_minus(n, splat(-core::kLn2Low), low)));
  }

  // e^-t * 2^kHeadroom. One f32 serves as ln(2): its error grows with t, but is a twentieth of what
  // rounding t has cost.
  static HWY_INLINE V of(V t) {
    t = at_most(t, kEnd);
    const V n = exponent(t);
    const V r = fused_minus(hn::Sub(n, splat(kBase)), splat(-static_cast<float>(core::kLn2)), t);
    return fused(expm1(r), power(n), power(n));
  }

 private:
  static HWY_INLINE V expm1(V r) {
    return fused(polynomial(r, MORTAR_EXP_POLYNOMIAL), hn::Mul(r, r), r);
  }
};

// With room for what is subnormal once it is scaled back.
using DeepDecay = Decay<32>;
constexpr float kUndoHeadroom = 0x1p-32F;

HWY_INLINE V tanh(V x) {
  const V size = hn::Abs(x);
  const V t = at_most(hn::Add(size, size), Decay<0>::kEnd);
  const V n = Decay<0>::exponent(t);
  const V power = Decay<0>::power(n);
  const V less_one = fused(Decay<0>::excess(n, t), power, hn::Sub(power, splat(1)));
  return hn::CopySign(hn::Div(less_one, hn::Add(less_one, splat(2))), x);
}

}  // namespace mortar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

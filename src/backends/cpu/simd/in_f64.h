// Arithmetic on f32 vectors that takes place in f64. It multiplies no f32, which on some CPUs takes
// a hundred times as long for a subnormal.
#pragma once

#include "backends/cpu/simd/sums.h"

HWY_BEFORE_NAMESPACE();
namespace mortar::cpu::HWY_NAMESPACE {

constexpr hn::RebindToUnsigned<decltype(dd)> du64;

// Calls f(first lane, halves of the vectors) for each half, and rounds what it gives to f32.
template <class F, class... Vs>
HWY_INLINE V in_f64(const F& f, Vs... v) {
  const hn::Rebind<float, std::remove_const_t<decltype(dd)>> half;
#if HWY_TARGET == HWY_SCALAR
  return hn::DemoteTo(half, f(0, hn::PromoteTo(dd, v)...));
#else
  const hn::Half<DF> dh;
  return hn::Combine(
      df, hn::DemoteTo(half, f(wide_lanes(), hn::PromoteTo(dd, hn::UpperHalf(dh, v))...)),
      hn::DemoteTo(half, f(0, hn::PromoteTo(dd, hn::LowerHalf(dh, v))...)));
#endif
}

// To f32's precision, with the last bit set where that is inexact. Rounding this to 16 bits is then
// the same as rounding v.
HWY_INLINE VD round_to_odd(VD v) {
  const auto dropped = hn::Set(du64, (uint64_t{1} << 29) - 1);
  const auto all = hn::BitCast(du64, v);
  return hn::BitCast(dd, hn::AndNot(dropped, hn::Or(all, hn::Add(hn::And(all, dropped), dropped))));
}

// These two give the bits of f32's own instructions.
HWY_INLINE V product_in_f64(V a, V b) {
  return in_f64([](int64_t, VD x, VD y) MORTAR_INLINED { return hn::Mul(x, y); }, a, b);
}

// The product is exact. The sum is rounded to odd, so that rounding it again does no harm.
HWY_INLINE V fused_in_f64(V a, V b, V c) {
  const auto sum_to_odd = [](int64_t, VD x, VD y, VD z) MORTAR_INLINED {
    const VD product = hn::Mul(x, y);
    const VD sum = hn::Add(product, z);
    const VD of_z = hn::Sub(sum, product);
    const VD error = hn::Add(hn::Sub(product, hn::Sub(sum, of_z)), hn::Sub(z, of_z));
    const auto overshot = hn::ShiftRight<63>(hn::BitCast(du64, hn::Xor(sum, error)));
    const auto odd = hn::Or(hn::Sub(hn::BitCast(du64, sum), overshot), hn::Set(du64, 1));
    return hn::IfThenElse(hn::Gt(hn::Abs(error), hn::Zero(dd)), hn::BitCast(dd, odd), sum);
  };
  return in_f64(sum_to_odd, a, b, c);
}

}  // namespace mortar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

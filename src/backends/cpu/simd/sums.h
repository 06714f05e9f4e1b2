// Sums along a row.
#pragma once

#include "backends/cpu/simd/conversions.h"

HWY_BEFORE_NAMESPACE();
namespace mortar::cpu::HWY_NAMESPACE {

// The order of a sum comes from the column numbers alone (N6, N7). Within a block, column j goes to
// lane j mod 64 in f32. The lanes fold to 16, which add up over a segment in f64, and a fixed tree
// ends the segment. No square passes through more than six f32 roundings, which N2 needs for a row
// with one outlier.
constexpr int64_t kSumLanes = 64;
constexpr int64_t kSumBlock = 256;
constexpr int64_t kWideLanes = 16;

class WideSum {
 public:
  // GCC would clear the array with a string instruction, which takes as long as a short row's sum.
  HWY_INLINE WideSum() {
    for (size_t i = 0; i < kWideLanes; i += hn::Lanes(kWide)) {
      hn::Store(hn::Zero(kWide), kWide, lanes_ + i);
    }
  }

  // Adds the sum of each pair of neighbouring lanes, for the unit that starts at lane `first`.
  template <Order kOrder>
  HWY_INLINE void add(int64_t first, V a, V b) {
    if constexpr (kOrder == Order::natural) deal_even_odd(df, a, b);
    alignas(kCacheLine) float folded[kMaxLanes];
    hn::Store(hn::Add(a, b), df, folded);
    constexpr auto dd = kWide;
    const hn::Rebind<float, std::remove_const_t<decltype(kWide)>> half;
    for (int64_t i = 0; i < lanes(); i += static_cast<int64_t>(hn::Lanes(dd))) {
      double* sums = lanes_ + first / 2 + i;
      hn::Store(hn::Add(hn::Load(dd, sums), hn::PromoteTo(dd, hn::Load(half, folded + i))), dd,
                sums);
    }
  }

  HWY_INLINE double total() const {
    const hn::CappedTag<double, 4> d;
    alignas(kCacheLine) double four[4];
    for (size_t i = 0; i < 4; i += hn::Lanes(d)) {
      const auto at = [&](size_t lane) MORTAR_INLINED { return hn::Load(d, lanes_ + lane + i); };
      hn::Store(hn::Add(hn::Add(at(0), at(8)), hn::Add(at(4), at(12))), d, four + i);
    }
    return (four[0] + four[2]) + (four[1] + four[3]);
  }

 private:
  static constexpr hn::CappedTag<double, kMaxLanes / 2> kWide{};
  alignas(kCacheLine) double lanes_[kWideLanes];
};

}  // namespace mortar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

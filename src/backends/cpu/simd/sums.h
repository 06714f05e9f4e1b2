// Sums along a row.
#pragma once

#include "backends/cpu/simd/conversions.h"

HWY_BEFORE_NAMESPACE();
namespace mortar::cpu::HWY_NAMESPACE {

// The order of a sum comes from the column numbers alone, whatever the batch (N6) or the
// instruction set (N7). Within a block, column j goes to
// lane j mod 64 in f32. The lanes fold to 16, which add up over a segment in f64, and a fixed tree
// ends the segment. No square passes through more than six f32 roundings, which keeps a row with
// one outlier within 4 ulp (N2).
constexpr int64_t kSumLanes = 64;
constexpr int64_t kSumBlock = 256;
constexpr int64_t kWideLanes = 16;

constexpr hn::CappedTag<double, kMaxLanes / 2> dd;
using VD = hn::Vec<std::remove_const_t<decltype(dd)>>;
HWY_INLINE int64_t wide_lanes() { return static_cast<int64_t>(hn::Lanes(dd)); }

// A bit for each.
HWY_INLINE uint64_t zeros_among(const double* flags, int64_t count) {
  uint64_t zeros = 0;
  for (int64_t i = 0; i < count; ++i) zeros |= uint64_t{flags[i] == 0} << i;
  return zeros;
}

class WideSum {
 public:
  // Adding to -0 changes nothing, so the compiler can leave a first addition out.
  HWY_INLINE WideSum() {
    for (int64_t i = 0; i < kWideLanes; i += wide_lanes())
      hn::Store(hn::Set(dd, -0.0), dd, lanes_ + i);
  }

  // Adds the sum of each pair of neighbouring lanes, for the unit that starts at lane `first`.
  template <Order kOrder>
  HWY_INLINE void add(int64_t first, V a, V b) {
    if constexpr (kOrder == Order::natural) deal_even_odd(df, a, b);
    alignas(kCacheLine) float folded[kMaxLanes];
    hn::Store(hn::Add(a, b), df, folded);
    const hn::Rebind<float, std::remove_const_t<decltype(dd)>> half;
    for (int64_t i = 0; i < lanes(); i += wide_lanes()) {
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

  // The first step of another tree, which `Trees` ends.
  HWY_INLINE void fold(double* eight) const {
    for (int64_t i = 0; i < kWideLanes / 2; i += wide_lanes()) {
      const VD sum = hn::Add(hn::Load(dd, lanes_ + i), hn::Load(dd, lanes_ + kWideLanes / 2 + i));
      hn::Store(sum, dd, eight + i);
    }
  }

 private:
  alignas(kCacheLine) double lanes_[kWideLanes];
};

// Ends the sums of several segments at once. One tree alone is a chain of shuffles that takes
// longer than a head's squares.
class Trees {
 public:
  static constexpr int64_t kCapacity = 32;

  HWY_INLINE void put(int64_t segment, const WideSum& sum) {
    sum.fold(leaves_ + segment * kLeaves);
  }

  // Adds the totals of the first `count` segments to a member of their owners.
  HWY_NOINLINE void add_totals(int64_t count, Moments* const* owners, double Moments::* member) {
    for (int64_t i = 0; i < count; i += wide_lanes()) {
      hn::Store(add_neighbours<kLeaves>(leaves_ + i * kLeaves), dd, totals_ + i);
    }
    for (int64_t i = 0; i < count; ++i) owners[i]->*member += totals_[i];
  }

 private:
  static constexpr int64_t kLeaves = kWideLanes / 2;

  // Each lane is the sum of kRun adjacent numbers.
  template <int64_t kRun>
  static HWY_INLINE VD add_neighbours(const double* from) {
    if constexpr (kRun == 1) {
      return hn::Load(dd, from);
    } else {
      VD a = add_neighbours<kRun / 2>(from);
      VD b = add_neighbours<kRun / 2>(from + kRun / 2 * wide_lanes());
      deal_even_odd(dd, a, b);
      return hn::Add(a, b);
    }
  }

  alignas(kCacheLine) double leaves_[kCapacity * kLeaves];
  alignas(kCacheLine) double totals_[kCapacity];
};

}  // namespace mortar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

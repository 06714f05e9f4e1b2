// Largest magnitudes. As integers, the bits of magnitudes are in order, with NaN last, so 16-bit
// values are compared as they are stored.
#pragma once

#include "backends/cpu/simd/rows.h"

HWY_BEFORE_NAMESPACE();
namespace mortar::cpu::HWY_NAMESPACE {

// A vector of candidates: magnitudes of X, in the order of their columns.
template <class X>
struct Candidates {
  static constexpr bool kPacked = sizeof(X) == 2 && HWY_TARGET != HWY_SCALAR;
  using Bits = std::conditional_t<kPacked, uint16_t, uint32_t>;
  using D = hn::Repartition<Bits, DF>;

  HWY_INLINE static VU larger(VU a, VU b) {
    return hn::BitCast(du, hn::Max(hn::BitCast(D(), a), hn::BitCast(D(), b)));
  }

  // Of a unit. change(magnitudes) comes before they are compared.
  template <class Count, class Change>
  HWY_INLINE static VU of(const X* from, Count count, bool in_order, const Change& change) {
    if constexpr (kPacked) {
      VU both;
      with_source(from, count, [&](const X* whole) MORTAR_INLINED {
        both = hn::BitCast(du, hn::LoadU(D(), &whole->bits));
      });
      return change(hn::And(both, bits(0x7FFF7FFF)));
    } else {
      V a;
      V b;
      load<Order::natural>(from, count, a, b);
      if (in_order) deal_even_odd(df, a, b);
      return larger(change(bits_of(hn::Abs(a))), change(bits_of(hn::Abs(b))));
    }
  }

  // Turns the vector there into f32 bits.
  HWY_INLINE static VU widened(const uint32_t* stored) {
    if constexpr (kPacked) {
      V a;
      V b;
      load_unit<Order::even_odd>(reinterpret_cast<const X*>(stored), a, b);
      return hn::Max(bits_of(a), bits_of(b));
    } else {
      return hn::Load(du, stored);
    }
  }
};

// Brings together two vectors' neighbouring candidates, of which each group has `each`.
HWY_INLINE void pair_up(VU& a, VU& b, [[maybe_unused]] int64_t each) {
#if HWY_TARGET == HWY_AVX2  // where only the last step need cross the vector
  const __m256 first = from_bits(a).raw;
  const __m256 second = from_bits(b).raw;
  a = bits_of(V{each > 2 ? _mm256_shuffle_ps(first, second, 0b10'00'10'00)
                         : _mm256_permute2f128_ps(first, second, 0x20)});
  b = bits_of(V{each > 2 ? _mm256_shuffle_ps(first, second, 0b11'01'11'01)
                         : _mm256_permute2f128_ps(first, second, 0x31)});
#else
  deal_even_odd(du, a, b);
#endif
}

// Leaves the f32 bits of each group's largest magnitude at the start of `found`, which has a vector
// for each group and two more. The size is a power of two, and at least half a unit.
template <class X>
HWY_NOINLINE void find_peaks(const X* from, int64_t columns, int64_t group_size, uint32_t* found) {
  using Peaks = Candidates<X>;
  const bool shares_units = unit() > core::kMinBlockSize && group_size < unit();
  const int64_t slice = std::max(group_size, unit());  // gives one vector of candidates
  const auto peaks_of = [&](int64_t i, auto count) MORTAR_INLINED {
    return Peaks::of(from + i, count, shares_units, [](VU v) MORTAR_INLINED { return v; });
  };
  int64_t first = 0;
  int64_t count = 0;
  const auto whole_slices = [&](int64_t size) MORTAR_INLINED {
    for (; first + size <= columns; first += size, count += lanes()) {
      VU peak = peaks_of(first, Whole{});
      for (int64_t i = unit(); i < size; i += unit())
        peak = Peaks::larger(peak, peaks_of(first + i, Whole{}));
      hn::Store(peak, du, found + count);
    }
  };
  // With the usual sizes known, the inner loop goes.
  if (kTunes && slice == unit()) whole_slices(unit());
  if (kTunes && slice == 2 * unit()) whole_slices(2 * unit());
  whole_slices(slice);
  if (first < columns) {
    VU peak = hn::Zero(du);
    for (int64_t i = first; i < columns; i += unit())
      peak = Peaks::larger(peak, peaks_of(i, Part{std::min(unit(), columns - i)}));
    hn::Store(peak, du, found + count);
    count += lanes();
  }
  // Halving all the groups together takes far fewer shuffles than reducing each.
#pragma GCC unroll 4
  for (int64_t each = shares_units ? lanes() / 2 : lanes(); each > 1; each /= 2, count /= 2) {
    for (int64_t i = 0; i < count; i += 2 * lanes()) {
      VU a = hn::Load(du, found + i);
      VU b = hn::Load(du, found + i + lanes());
      pair_up(a, b, each);
      hn::Store(Peaks::larger(a, b), du, found + (i >> 1));
    }
  }
  for (int64_t i = 0; Peaks::kPacked && i < count; i += lanes())
    hn::Store(Peaks::widened(found + i), du, found + i);
}

// Raises peaks[row] to the largest finite magnitude.
inline void finite_peaks(const Tile& x, Extent extent, float* peaks) {
  with_float_type(x.dtype, [&]<class X>(X) MORTAR_INLINED {
    using Peaks = Candidates<X>;
    const hn::RebindToSigned<typename Peaks::D> di;
    const auto infinity =
        hn::Set(di, !Peaks::kPacked ? 0x7F800000 : (std::is_same_v<X, F16> ? 0x7C00 : 0x7F80));
    const auto finite = [&](VU sizes) MORTAR_INLINED {
      const auto all = hn::BitCast(di, sizes);
      return hn::BitCast(du, hn::IfThenElseZero(hn::Lt(all, infinity), all));
    };
    for (int64_t row = 0; row < extent.rows; ++row) {
      VU peak = hn::Zero(du);
      for_each_unit(extent.columns, false, Prefetcher<X, 1>(x, row),
                    [&](int64_t i, auto count) MORTAR_INLINED {
                      peak =
                          Peaks::larger(peak, Peaks::of(x.row<X>(row) + i, count, false, finite));
                    });
      alignas(kCacheLine) uint32_t stored[kMaxLanes];
      hn::Store(peak, du, stored);
      const uint32_t most = hn::GetLane(hn::MaxOfLanes(du, Peaks::widened(stored)));
      peaks[row] = std::max(peaks[row], std::bit_cast<float>(most));
    }
  });
}

}  // namespace mortar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

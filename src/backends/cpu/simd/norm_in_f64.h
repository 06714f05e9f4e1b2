// y = (x - mean) * inv_std * (weight + offset) + bias in f64, rounded once on store: for the rows
// that f32 would get wrong, and for narrow ones.
#pragma once

#include <algorithm>

#include "backends/cpu/simd/in_f64.h"
#include "backends/cpu/simd/norm.h"

HWY_BEFORE_NAMESPACE();
namespace mortar::cpu::HWY_NAMESPACE {

// kMaxUnit values as f32, where they lie or else in `floats`.
template <class X>
HWY_INLINE const float* as_floats(const X* x, float* floats) {
  if constexpr (std::is_same_v<X, float>) return x;
  for (int64_t i = 0; i < kMaxUnit; i += unit())
    stored<Order::natural>(loaded<Order::natural>(x), floats)(i, Whole{});
  return floats;
}

template <class X>
HWY_INLINE X as_stored(double value) {
  if constexpr (std::is_same_v<X, float>) {
    return static_cast<float>(value);
  } else {
    return X::from(value);
  }
}

// Within a segment, column j goes to lane j mod kMaxUnit. The compiler vectorises over the lanes.
template <bool kCentres, class X>
HWY_NOINLINE void sum_segment_in_f64(const X* x, int64_t count, PivotedSums& total) {
  double sums[kMaxUnit] = {};
  double squares[kMaxUnit] = {};
  const double pivot = total.pivot;
  for (int64_t first = 0; first < count; first += kMaxUnit) {
    alignas(kCacheLine) X last[kMaxUnit];
    alignas(kCacheLine) float floats[kMaxUnit];
    const bool whole = first + kMaxUnit <= count;
    if (!whole) {  // the pivot adds nothing
      std::fill_n(last, kMaxUnit, as_stored<X>(pivot));
      std::copy(x + first, x + count, last);
    }
    const float* values = as_floats(whole ? x + first : last, floats);
    for (int64_t i = 0; i < kMaxUnit; ++i) {
      const double centred = kCentres ? values[i] - pivot : values[i];
      if (kCentres) sums[i] += centred;
      squares[i] += centred * centred;
    }
  }
#pragma GCC unroll 5
  for (int64_t half = kMaxUnit / 2; half > 0; half /= 2) {
    for (int64_t i = 0; i < half; ++i) {
      if (kCentres) sums[i] += sums[half + i];
      squares[i] += squares[half + i];
    }
  }
  total.sum += sums[0];
  total.squares += squares[0];
}

inline void sum_in_f64(const Tile& x, Extent extent, bool centre, PivotedSums* sums) {
  with_float_type(x.dtype, [&]<class X>(X) MORTAR_INLINED {
    auto* add = centre ? sum_segment_in_f64<true, X> : sum_segment_in_f64<false, X>;
    for (int64_t row = 0; row < extent.rows; ++row) {
      for (int64_t i = 0; i < extent.columns; i += kSumSegment)
        add(x.row<X>(row) + i, std::min(kSumSegment, extent.columns - i), sums[row]);
    }
  });
}

// The compiler vectorises this over the rows.
[[gnu::flatten]] inline uint64_t scale_from_f64(NormRule rule,
                                                const core::RowMoments* HWY_RESTRICT moments,
                                                int64_t rows, RowScale* HWY_RESTRICT scales,
                                                core::RowStatistics* HWY_RESTRICT statistics) {
  double fast_path[kMaxGroups];
  for (int64_t i = 0; i < rows; ++i) {
    const auto [count, mean, squares] = moments[i];
    const bool finite = squares <= DBL_MAX;
    // A NaN's payload must not reach a kernel that rounds to bf16.
    RowVariance variance{0, mean == mean ? mean : NAN, squares == squares ? squares / count : NAN,
                         count};
    const bool fits = variance.is_in_range() | (squares == 0);
    variance.pivot = static_cast<float>((fits & !variance.is_centred()) ? mean : 0);
    variance.offset -= variance.pivot;
    const bool scaled = rule.try_scale_in_f32(variance, scales[i], statistics[i]);
    fast_path[i] = ((scaled & fits) | !finite) ? 1 : 0;
  }
  return zeros_among(fast_path, rows);
}

// Padded with zeros to whole units.
struct StatisticsArrays {
  HWY_INLINE StatisticsArrays(const core::RowStatistics* statistics, int64_t count) {
    std::fill_n(means + (count & -kMaxUnit), count % kMaxUnit != 0 ? kMaxUnit : 0, 0);
    std::fill_n(inv_stds + (count & -kMaxUnit), count % kMaxUnit != 0 ? kMaxUnit : 0, 0);
    for (int64_t i = 0; i < count; ++i) {
      means[i] = statistics[i].mean;
      inv_stds[i] = statistics[i].inv_std;
    }
  }

  double means[kMaxGroups];
  double inv_stds[kMaxGroups];
};

// With kAny, the steps and the dtypes are looked at on the way. Otherwise every tile holds T, in
// whole units. With kAcross, the statistics go with the columns.
template <uint32_t kSteps, class T, bool kAcross>
HWY_NOINLINE void rows_in_f64(const Tile x, const Tile out, Extent extent,
                              const StatisticsArrays& statistics, const Affine affine) {
  static constexpr Order kOrder = kAcross || kSteps == kAny ? Order::natural : kCheapOrder<T>;
  const uint32_t steps = kSteps == kAny ? steps_of(affine) : kSteps;
  const auto with_type = []([[maybe_unused]] const Tile& tile, const auto& body) MORTAR_INLINED {
    if constexpr (kSteps == kAny) return with_float_type(tile.dtype, body);
    body(T{});
  };
  const auto ready_for = []([[maybe_unused]] DType dtype, VD y) MORTAR_INLINED {
    const bool is_f32 = kSteps == kAny ? dtype == DType::f32 : std::is_same_v<T, float>;
    return is_f32 ? y : round_to_odd(y);
  };
  const auto canonical = [](V v) MORTAR_INLINED { return kSteps == kAny ? canonical_nan(v) : v; };
  const DType step = affine.rounds_to;
  for (int64_t row = 0; row < extent.rows; ++row) {
    const double mean = kAcross ? 0 : statistics.means[row];
    const double inv_std = kAcross ? 0 : statistics.inv_stds[row];
    const auto normalize = [&](int64_t column, V value, V gain, V bias) MORTAR_INLINED {
      const auto centred = [&](int64_t lane, VD v) MORTAR_INLINED {
        if constexpr (!kAcross) return hn::Mul(hn::Sub(v, hn::Set(dd, mean)), hn::Set(dd, inv_std));
        return hn::Mul(hn::Sub(v, hn::LoadU(dd, statistics.means + column + lane)),
                       hn::LoadU(dd, statistics.inv_stds + column + lane));
      };
      const auto weighed = [&](VD n, VD w) MORTAR_INLINED {
        if ((steps & kOffset) != 0) w = hn::Add(w, hn::Set(dd, affine.weight_offset));
        return (steps & kWeight) != 0 ? hn::Mul(n, w) : n;
      };
      const bool shifts = (steps & kBias) != 0;
      const auto at_once = [&](int64_t lane, VD v, VD w, VD b) MORTAR_INLINED {
        const VD y = weighed(centred(lane, v), w);
        return ready_for(out.dtype, shifts ? hn::Add(y, b) : y);
      };
      if ((steps & kStepwise) == 0) return in_f64(at_once, value, gain, bias);
      const auto first = [&](int64_t lane, VD v)
                             MORTAR_INLINED { return ready_for(step, centred(lane, v)); };
      const auto second = [&](int64_t, VD n, VD w) MORTAR_INLINED {
        return ready_for(shifts ? step : out.dtype, weighed(n, w));
      };
      const auto third = [&](int64_t, VD y, VD b)
                             MORTAR_INLINED { return ready_for(out.dtype, hn::Add(y, b)); };
      const V y = in_f64(second, round_to(step, in_f64(first, value)), gain);
      return shifts ? in_f64(third, round_to(step, y), bias) : y;
    };
    const auto at = [&](int64_t i, auto count) MORTAR_INLINED {
      const auto load_from = [&](const Tile& tile, V& a, V& b) MORTAR_INLINED {
        with_type(tile, [&]<class X>(X)
                            MORTAR_INLINED { load<kOrder>(tile.row<X>(row) + i, count, a, b); });
      };
      V a;
      V b;
      V gain_a = splat(1);
      V gain_b = gain_a;
      V bias_a = gain_a;
      V bias_b = gain_a;
      load_from(x, a, b);
      if ((steps & kWeight) != 0) load_from(affine.weight, gain_a, gain_b);
      if ((steps & kBias) != 0) load_from(affine.bias, bias_a, bias_b);
      a = canonical(normalize(i, a, gain_a, bias_a));
      b = canonical(normalize(i + lanes(), b, gain_b, bias_b));
      with_type(out, [&]<class Out>(Out)
                         MORTAR_INLINED { store<kOrder>(a, b, out.row<Out>(row) + i, count); });
    };
    int64_t i = 0;
    for (; i + unit() <= extent.columns; i += unit()) at(i, Whole{});
    if constexpr (kSteps == kAny && !kAcross) {
      if (i < extent.columns) at(i, Part{extent.columns - i});
    }
  }
}

template <bool kAcross>
HWY_INLINE auto* choose_in_f64(const Tile& x, const Tile& out, const Affine& affine) {
  auto* loop = rows_in_f64<kAny, float, kAcross>;
  const auto fits = [&](const Tile& tile) { return tile.data == nullptr || tile.dtype == x.dtype; };
  if constexpr (kTunes) {
    if (!fits(out) || !fits(affine.weight) || !fits(affine.bias)) return loop;
    with_float_type(x.dtype, [&]<class T>(T) MORTAR_INLINED {
      const uint32_t steps = steps_of(affine);
      if (steps == 0) loop = rows_in_f64<0, T, kAcross>;
      if (steps == kWeight) loop = rows_in_f64<kWeight, T, kAcross>;
      if (steps == (kWeight | kBias)) loop = rows_in_f64<(kWeight | kBias), T, kAcross>;
    });
  }
  return loop;
}

inline void normalize_in_f64(const Tile& x, const Tile& out, Extent extent,
                             const core::RowStatistics* statistics, const Affine& affine) {
  const StatisticsArrays arrays(statistics, extent.rows);
  const int64_t whole = extent.columns & -kMaxUnit;
  choose_in_f64<false>(x, out, affine)(x, out, {extent.rows, whole}, arrays, affine);
  if (whole == extent.columns) return;
  rows_in_f64<kAny, float, false>(x.from(0, whole), out.from(0, whole),
                                  {extent.rows, extent.columns - whole}, arrays,
                                  affine.from(0, whole));
}

}  // namespace mortar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

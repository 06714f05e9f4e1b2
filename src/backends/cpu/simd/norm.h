// n = fma(x - pivot, scale, shift);  y = fma(n, weight + offset, bias), rounded once on store.
// With `rounds_to`, n and n * weight are each rounded to that as well.
// Reads x twice, the second time from the cache, and writes y once.
#pragma once

#include <algorithm>

#include "backends/cpu/simd/rows.h"
#include "backends/cpu/simd/sums.h"

HWY_BEFORE_NAMESPACE();
namespace mortar::cpu::HWY_NAMESPACE {

// Scales a row by its moments about 0. False for one that needs another pivot, or f64.
HWY_INLINE bool try_scale_row(const NormRule& rule, Moments moments, RowScale& scale,
                              core::RowStatistics& statistics) {
  const RowVariance variance = rule.variance_of(0, moments);
  const bool scaled = rule.try_scale_in_f32(variance, scale, statistics);
  return scaled & variance.is_centred() & variance.is_in_range();
}

// The compiler vectorises this over the rows.
[[gnu::flatten]] inline uint64_t try_scale_in_f32(NormRule rule,
                                                  const Moments* HWY_RESTRICT moments, int64_t rows,
                                                  RowScale* HWY_RESTRICT scales,
                                                  core::RowStatistics* HWY_RESTRICT statistics) {
  double fast_path[kMaxGroups];
  for (int64_t i = 0; i < rows; ++i)
    fast_path[i] = try_scale_row(rule, moments[i], scales[i], statistics[i]) ? 1 : 0;
  return zeros_among(fast_path, rows);
}

// The optional steps. The common sets get a loop of their own, without branches.
enum Steps : uint32_t {
  kWeight = 1,
  kOffset = 2,
  kBias = 4,
  kStepwise = 8,
  kPivot = 16,
  kAny = 32
};

// Row `row` of a tile, normalised. Its values are X's, and will be stored as Out.
template <uint32_t kSteps, class X, class W, class Out, class Row>
HWY_INLINE auto normalized(Row x, int64_t row, RowScale scale, const Affine& affine,
                           uint32_t steps) {
  return [x, weight = affine.weight.row<W>(row), bias = affine.bias.row<W>(row), scale,
          offset = affine.weight_offset, rounds_to = affine.rounds_to,
          steps](int64_t i, auto count, V& a, V& b) MORTAR_INLINED {
    constexpr Order kOrder = kCheapOrder<X, W, Out>;
    const auto has = [&](Steps step) { return ((kSteps == kAny ? steps : kSteps) & step) != 0; };
    const auto canonical = [](V y) MORTAR_INLINED {
      constexpr bool kToBf16 = std::is_same_v<X, BF16> || std::is_same_v<Out, BF16>;
      return kToBf16 && kCheapOrder<X, W> == Order::natural ? canonical_nan(y) : y;
    };
    const auto rounded = [&](V y) MORTAR_INLINED {
      return std::is_same_v<X, float> ? round_to(rounds_to, y) : round_to<X>(y);
    };
    const auto finish = [&](V n, V gain, V shift) MORTAR_INLINED {
      if (has(kPivot)) n = hn::Sub(n, splat(scale.pivot));
      n = fused(n, splat(scale.scale), splat(scale.shift));
      if (has(kOffset)) gain = hn::Add(gain, splat(offset));
      if (has(kStepwise)) n = rounded(n);
      if (!has(kBias)) return has(kWeight) ? hn::Mul(n, gain) : n;
      if (!has(kStepwise)) return fused(n, gain, shift);
      return hn::Add(rounded(canonical(hn::Mul(n, gain))), shift);
    };
    V gain_a = splat(1);
    V gain_b = gain_a;
    V bias_a = gain_a;
    V bias_b = gain_a;
    x(i, count, a, b);
    if (has(kWeight)) load<kOrder>(weight + i, count, gain_a, gain_b);
    if (has(kBias)) load<kOrder>(bias + i, count, bias_a, bias_b);
    a = canonical(finish(a, gain_a, bias_a));
    b = canonical(finish(b, gain_b, bias_b));
  };
}

template <uint32_t kSteps, class X, class W, class Out>
HWY_NOINLINE void normalize_rows(const Tile x, const Tile out, Extent extent,
                                 const RowScale* scales, const Affine affine, uint32_t steps) {
  map_rows<kCheapOrder<X, W, Out>, X, Out, 2>(
      x, out, extent, [&](auto from, int64_t row) MORTAR_INLINED {
        return normalized<kSteps, X, W, Out>(from, row, scales[row], affine, steps);
      });
}

template <class X, class W, class Out>
HWY_INLINE auto* choose_loop(uint32_t steps) {
  if constexpr (kTunes && sizeof(Out) <= sizeof(X)) {
    if (steps == 0) return normalize_rows<0, X, X, Out>;
    if (steps == kWeight) return normalize_rows<kWeight, X, W, Out>;
    if (steps == (kWeight | kBias)) return normalize_rows<(kWeight | kBias), X, W, Out>;
    if constexpr (std::is_same_v<X, Out>) {
      if (steps == (kWeight | kBias | kPivot))
        return normalize_rows<(kWeight | kBias | kPivot), X, W, Out>;
    }
    if (steps == (kWeight | kOffset)) return normalize_rows<(kWeight | kOffset), X, W, Out>;
    if (steps == (kWeight | kStepwise)) return normalize_rows<(kWeight | kStepwise), X, W, Out>;
  }
  if constexpr (kTunes && sizeof(Out) > sizeof(X) && std::is_same_v<X, W>) {  // ahead of a gate
    if (steps == kWeight) return normalize_rows<kWeight, X, W, Out>;
  }
  return normalize_rows<kAny, X, W, Out>;
}

inline uint32_t steps_of(const Affine& affine) {
  uint32_t steps = 0;
  if (affine.weight.data != nullptr)
    steps |= affine.weight_offset != 0 ? kWeight | kOffset : kWeight;
  if (affine.bias.data != nullptr) steps |= kBias;
  if (affine.rounds_to != DType::none) steps |= kStepwise;
  return steps;
}

inline void normalize(const Tile& x, const Tile& out, Extent extent, const RowScale* scales,
                      const Affine& affine) {
  uint32_t steps = steps_of(affine);
  for (int64_t row = 0; row < extent.rows; ++row) {
    if (scales[row].pivot != 0) steps |= kPivot;
  }
  const DType weight = affine.weight.data != nullptr ? affine.weight.dtype : affine.bias.dtype;
  with_float_type(narrow_dtype({x.dtype, out.dtype, weight}), [&]<class T>(T) MORTAR_INLINED {
    with_f32_or<T>(x.dtype, [&]<class X>(X) MORTAR_INLINED {
      with_f32_or<T>(weight, [&]<class W>(W) MORTAR_INLINED {
        with_f32_or<T>(out.dtype, [&]<class Out>(Out) MORTAR_INLINED {
          choose_loop<X, W, Out>(steps)(x, out, extent, scales, affine, steps);
        });
      });
    });
  });
}

}  // namespace mortar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

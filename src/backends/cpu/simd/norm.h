// n = fma(x - pivot, scale, shift);  y = fma(n, weight + offset, bias), rounded once on store.
// With round_before_weight, n and n * weight are each rounded to x's type as well.
// Reads x twice, the second time from the cache, and writes y once.
#pragma once

#include <algorithm>

#include "backends/cpu/simd/rows.h"
#include "backends/cpu/simd/sums.h"

HWY_BEFORE_NAMESPACE();
namespace mortar::cpu::HWY_NAMESPACE {

enum class Centre { none, zero, pivot };

template <Order kOrder>
HWY_INLINE void zero_past(Part part, V& a, V& b) {
  const int64_t in_a =
      kOrder == Order::natural ? std::min(part.count, lanes()) : (part.count + 1) / 2;
  a = hn::IfThenElseZero(hn::FirstN(df, in_a), a);
  b = hn::IfThenElseZero(hn::FirstN(df, part.count - in_a), b);
}

// kColumns is the block's width where that is a known multiple of kSumLanes, and otherwise 0.
// Calls beside(column) with each whole unit.
template <Centre kCentre, int64_t kColumns, class X, class Beside>
HWY_INLINE void sum_block(const X* x, int64_t columns, float pivot, WideSum& sums, WideSum& squares,
                          const Beside& beside) {
  constexpr Order kOrder = kCheapOrder<X>;
#pragma GCC unroll 2
  for (int64_t first = 0; first < kSumLanes / 2; first += unit()) {
    V sum_a = splat(-0.0F);
    V sum_b = sum_a;
    const auto add_unit = [&](int64_t i, V& square_a, V& square_b) MORTAR_INLINED {
      V a;
      V b;
      const Part part{columns - i};
      const bool whole = kColumns != 0 || part.count >= unit();
      if (whole) {
        load<kOrder>(x + i, Whole{}, a, b);
        beside(i);
      } else if (part.count > 0) {
        load<kOrder>(x + i, part, a, b);
      } else {
        return;
      }
      if constexpr (kCentre == Centre::pivot) {
        a = hn::Sub(a, splat(pivot));
        b = hn::Sub(b, splat(pivot));
        if (!whole) zero_past<kOrder>(part, a, b);
      }
      sum_a = hn::Add(sum_a, a);
      sum_b = hn::Add(sum_b, b);
      square_a = fused(a, a, square_a);
      square_b = fused(b, b, square_b);
    };
    V low_a = sum_a;
    V low_b = sum_a;
    V high_a = sum_a;
    V high_b = sum_a;
    const auto add_lanes = [&](int64_t i) MORTAR_INLINED {
      add_unit(first + i, low_a, low_b);
      add_unit(first + i + kSumLanes / 2, high_a, high_b);
    };
    if constexpr (kColumns != 0) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < kColumns; i += kSumLanes) add_lanes(i);
    } else {
      for (int64_t i = 0; i < columns; i += kSumLanes) add_lanes(i);
    }
    squares.add<kOrder>(first, hn::Add(low_a, high_a), hn::Add(low_b, high_b));
    if constexpr (kCentre != Centre::none) sums.add<kOrder>(first, sum_a, sum_b);
  }
}

// kColumns is the width of a common head, whose sums then need no branch, and otherwise 0.
// work_for(row) gives what else is done at each whole unit of a row.
template <Centre kCentre, int64_t kColumns, class X, class WorkFor>
HWY_INLINE void sum_rows_beside(const Tile& x, Extent extent, float pivot, Moments* moments,
                                const WorkFor& work_for) {
  const int64_t columns = kColumns != 0 ? kColumns : extent.columns;
  Trees all_sums;
  Trees all_squares;
  Moments* owners[Trees::kCapacity];
  int64_t segments = 0;
  const auto finish = [&]() MORTAR_INLINED {
    const double* squares = all_squares.finish(segments);
    const double* sums = all_sums.finish(kCentre != Centre::none ? segments : 0);
    for (int64_t i = 0; i < segments; ++i) {
      owners[i]->squares += squares[i];
      if constexpr (kCentre != Centre::none) owners[i]->sum += sums[i];
    }
    segments = 0;
  };
  for (int64_t row = 0; row < extent.rows; ++row) {
    const X* from = x.row<X>(row);
    const Prefetcher<X, 2> prefetch(x, row);
    const auto work = work_for(row);
    for (int64_t i = 0; i < columns;) {
      const auto beside = [&](int64_t column) MORTAR_INLINED { work(i + column); };
      if (segments == Trees::kCapacity) finish();
      const int64_t end = std::min(i + kSumSegment, columns);
      WideSum sums;
      WideSum squares;
      for (; i + kSumBlock <= end; i += kSumBlock) {
        prefetch.at(i, kSumBlock);
        sum_block<kCentre, kSumBlock>(from + i, kSumBlock, pivot, sums, squares, beside);
      }
      if (i < end) {
        prefetch.at(i, end - i);
        sum_block<kCentre, kColumns>(from + i, end - i, pivot, sums, squares, beside);
      }
      i = end;
      all_squares.put(segments, squares);
      if constexpr (kCentre != Centre::none) all_sums.put(segments, sums);
      owners[segments++] = moments + row;
    }
  }
  finish();
}

template <Centre kCentre, int64_t kColumns, class X>
HWY_NOINLINE void sum_rows(const Tile x, Extent extent, float pivot, Moments* moments) {
  sum_rows_beside<kCentre, kColumns, X>(x, extent, pivot, moments, [](int64_t) MORTAR_INLINED {
    return [](int64_t) MORTAR_INLINED {};
  });
}

template <Centre kCentre, class X>
HWY_INLINE auto* choose_summer(int64_t columns) {
  if constexpr (kTunes) {
    if (columns == 64) return sum_rows<kCentre, 64, X>;
    if (columns == 128) return sum_rows<kCentre, 128, X>;
  }
  return sum_rows<kCentre, 0, X>;
}

inline void moments(const Tile& x, Extent extent, bool centre, float pivot, Moments* moments) {
  with_float_type(x.dtype, [&]<class X>(X) MORTAR_INLINED {
    if (!centre) return choose_summer<Centre::none, X>(extent.columns)(x, extent, 0, moments);
    if (pivot == 0) return choose_summer<Centre::zero, X>(extent.columns)(x, extent, 0, moments);
    sum_rows<Centre::pivot, 0, X>(x, extent, pivot, moments);
  });
}

// The compiler vectorises this over the rows.
[[gnu::flatten]] inline uint64_t try_scale_in_f32(NormRule rule,
                                                  const Moments* HWY_RESTRICT moments, int64_t rows,
                                                  RowScale* HWY_RESTRICT scales,
                                                  core::RowStatistics* HWY_RESTRICT statistics) {
  double fast_path[kMaxGroups];
  for (int64_t i = 0; i < rows; ++i) {
    const RowVariance variance = rule.variance_of(0, moments[i]);
    const bool scaled = rule.try_scale_in_f32(variance, scales[i], statistics[i]);
    fast_path[i] = (scaled & variance.is_centred() & variance.is_in_range()) ? 1 : 0;
  }
  uint64_t left_over = 0;
  for (int64_t i = 0; i < rows; ++i) left_over |= uint64_t{fast_path[i] == 0} << i;
  return left_over;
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
HWY_INLINE auto normalized(Row x, int64_t row, const RowScale* scales, const Affine& affine,
                           uint32_t steps) {
  return [x, weight = affine.weight.row<W>(row), bias = affine.bias.row<W>(row),
          scale = scales[row], offset = affine.weight_offset,
          steps](int64_t i, auto count, V& a, V& b) MORTAR_INLINED {
    constexpr Order kOrder = kCheapOrder<X, W, Out>;
    const auto has = [&](Steps step) { return ((kSteps == kAny ? steps : kSteps) & step) != 0; };
    const auto canonical = [](V y) MORTAR_INLINED {
      constexpr bool kToBf16 = std::is_same_v<X, BF16> || std::is_same_v<Out, BF16>;
      return kToBf16 && kCheapOrder<X, W> == Order::natural ? canonical_nan(y) : y;
    };
    const auto finish = [&](V n, V gain, V shift) MORTAR_INLINED {
      if (has(kPivot)) n = hn::Sub(n, splat(scale.pivot));
      n = fused(n, splat(scale.scale), splat(scale.shift));
      if (has(kOffset)) gain = hn::Add(gain, splat(offset));
      if (has(kStepwise)) n = round_to<X>(n);
      if (!has(kBias)) return has(kWeight) ? hn::Mul(n, gain) : n;
      if (!has(kStepwise)) return fused(n, gain, shift);
      return hn::Add(round_to<X>(canonical(hn::Mul(n, gain))), shift);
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
        return normalized<kSteps, X, W, Out>(from, row, scales, affine, steps);
      });
}

template <class X, class W, class Out>
HWY_INLINE auto* choose_loop(uint32_t steps) {
  if constexpr (kTunes && sizeof(Out) <= sizeof(X)) {
    if (steps == 0) return normalize_rows<0, X, X, Out>;
    if (steps == kWeight) return normalize_rows<kWeight, X, W, Out>;
    if (steps == (kWeight | kBias)) return normalize_rows < kWeight | kBias, X, W, Out > ;
    if (steps == (kWeight | kOffset)) return normalize_rows < kWeight | kOffset, X, W, Out > ;
    if (steps == (kWeight | kStepwise)) return normalize_rows < kWeight | kStepwise, X, W, Out > ;
  }
  return normalize_rows<kAny, X, W, Out>;
}

inline uint32_t steps_of(const Affine& affine, const RowScale* scales, int64_t rows) {
  uint32_t steps = 0;
  if (affine.weight.data != nullptr)
    steps |= affine.weight_offset != 0 ? kWeight | kOffset : kWeight;
  if (affine.bias.data != nullptr) steps |= kBias;
  if (affine.round_before_weight) steps |= kStepwise;
  for (int64_t row = 0; row < rows; ++row) {
    if (scales[row].pivot != 0) steps |= kPivot;
  }
  return steps;
}

inline void normalize(const Tile& x, const Tile& out, Extent extent, const RowScale* scales,
                      const Affine& affine) {
  const uint32_t steps = steps_of(affine, scales, extent.rows);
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

template <Centre kCentre, uint32_t kSteps, class How>
HWY_NOINLINE void normalize_and_sum_rows(const Tile x, const Tile out, Extent extent,
                                         const RowScale* scales, const Affine affine,
                                         const Tile next, Moments* moments) {
  sum_rows_beside<kCentre, 0, float>(next, extent, 0, moments, [&](int64_t row) MORTAR_INLINED {
    const auto y = normalized<kSteps, float, float, float>(
        loaded<Order::natural>(x.row<float>(row)), row, scales, affine, kSteps);
    return [prefetch = Prefetcher<float, 2>(x, row),
            store_at = stored<Order::natural>(y, out.row<float>(row))](int64_t i) MORTAR_INLINED {
      prefetch.at(i, 2 * hn::MaxLanes(df));
      store_at(i, How{});
    };
  });
}

template <class How>
HWY_INLINE auto choose_overlapped(bool centre, uint32_t steps) {
  auto* loop = normalize_and_sum_rows<Centre::zero, (kWeight | kBias), How>;
  if (centre) return steps == (kWeight | kBias) ? loop : nullptr;
  if (steps == 0) return normalize_and_sum_rows<Centre::none, 0, How>;
  return steps == kWeight ? normalize_and_sum_rows<Centre::none, kWeight, How> : nullptr;
}

inline void normalize_and_sum(const Tile& x, const Tile& out, Extent extent, const RowScale* scales,
                              const Affine& affine, const Tile& next, bool centre, Moments* sums) {
  if constexpr (kTunes) {
    const uint32_t steps = steps_of(affine, scales, extent.rows);
    auto* loop = out.streams ? choose_overlapped<Streamed>(centre, steps)
                             : choose_overlapped<Whole>(centre, steps);
    if (loop != nullptr) return loop(x, out, extent, scales, affine, next, sums);
  }
  normalize(x, out, extent, scales, affine);
  moments(next, extent, centre, 0, sums);
}

}  // namespace mortar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

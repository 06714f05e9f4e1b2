// The sum of a row and of its squares, alone or in the loop that adds a residual.
#pragma once

#include <algorithm>

#include "backends/cpu/simd/elementwise.h"
#include "backends/cpu/simd/sums.h"

HWY_BEFORE_NAMESPACE();
namespace mortar::cpu::HWY_NAMESPACE {

enum class Centre { none, zero, pivot };

// The f32 sums of a unit's lanes. Vectors can't be members on every target, so these are
// references.
struct UnitSums {
  V& sum_a;
  V& sum_b;
  V& low_a;
  V& low_b;
  V& high_a;
  V& high_b;
};

template <class Body>
HWY_INLINE void with_unit_sums(const Body& body) {
  V sum_a = splat(-0.0F);
  V sum_b = sum_a;
  V low_a = sum_a;
  V low_b = sum_a;
  V high_a = sum_a;
  V high_b = sum_a;
  body(UnitSums{sum_a, sum_b, low_a, low_b, high_a, high_b});
}

// Columns [begin, end) of the row x. Calls beside() with every two units, while kSumLanes are left.
template <Centre kCentre, Order kOrder, class Row, class Beside>
HWY_INLINE void sum_block(const Row& x, int64_t begin, int64_t end, float pivot, WideSum& sums,
                          WideSum& squares, const Beside& beside) {
  const int64_t whole = begin + ((end - begin) & -kSumLanes);
  const auto add_unit = [&]<class Count>(UnitSums own, int64_t i, Count count, V& square_a,
                                         V& square_b) MORTAR_INLINED {
    V a;
    V b;
    x(i, count, a, b);
    if constexpr (kCentre == Centre::pivot) {
      a = hn::Sub(a, splat(pivot));
      b = hn::Sub(b, splat(pivot));
      fill_past<kOrder>(count, 0, a, b);
    }
    own.sum_a = hn::Add(own.sum_a, a);
    own.sum_b = hn::Add(own.sum_b, b);
    square_a = fused(a, a, square_a);
    square_b = fused(b, b, square_b);
  };
  const auto step = [&](UnitSums own, int64_t i) MORTAR_INLINED {
    add_unit(own, i, Whole{}, own.low_a, own.low_b);
    add_unit(own, i + kSumLanes / 2, Whole{}, own.high_a, own.high_b);
    beside();
  };
  const auto finish = [&](UnitSums own, int64_t first) MORTAR_INLINED {
  // The two halves trade places, which their sum does not show.
#pragma GCC unroll 1
    for (int64_t i = whole + first; i < end; i += kSumLanes / 2) {
      i + unit() <= end ? add_unit(own, i, Whole{}, own.low_a, own.low_b)
                        : add_unit(own, i, Part{end - i}, own.low_a, own.low_b);
      trade(own.low_a, own.high_a);
      trade(own.low_b, own.high_b);
    }
    squares.add<kOrder>(first, hn::Add(own.low_a, own.high_a), hn::Add(own.low_b, own.high_b));
    if constexpr (kCentre != Centre::none) sums.add<kOrder>(first, own.sum_a, own.sum_b);
  };
  // AVX2 has the registers for all the lanes, and so can read the block in one sweep.
  if constexpr (HWY_TARGET == HWY_AVX2 && kCentre == Centre::none) {
    with_unit_sums([&](UnitSums left) MORTAR_INLINED {
      with_unit_sums([&](UnitSums right) MORTAR_INLINED {
        for (int64_t i = begin; i < whole; i += kSumLanes) {
          step(left, i);
          step(right, i + unit());
        }
        finish(left, 0);
        finish(right, unit());
      });
    });
  } else {
#pragma GCC unroll 1
    for (int64_t first = 0; first < kSumLanes / 2; first += unit()) {
      with_unit_sums([&](UnitSums own) MORTAR_INLINED {
        for (int64_t i = begin; i < whole; i += kSumLanes) step(own, i + first);
        finish(own, first);
      });
    }
  }
}

// The columns of two units.
constexpr size_t kMaxStep = 4 * hn::MaxLanes(df);

// Adds to moments[row] for each row_at(row). work_at(row) gives what else is done, as a function of
// the first of two units, over the row's whole multiples of kSumLanes.
template <Centre kCentre, Order kOrder, class RowAt, class WorkAt>
HWY_INLINE void sum_rows_beside(const RowAt& row_at, Extent extent, float pivot, Moments* moments,
                                const WorkAt& work_at) {
  Trees all_sums;
  Trees all_squares;
  Moments* owners[Trees::kCapacity];
  int64_t segments = 0;
  for (int64_t row = 0; row < extent.rows; ++row) {
    const auto x = row_at(row);
    const auto work = work_at(row);
    int64_t worked = 0;
    const auto beside = [&]() MORTAR_INLINED {
      work(worked);
      worked += 2 * unit();
    };
    for (int64_t begin = 0; begin < extent.columns; begin += kSumSegment) {
      const int64_t end = std::min(begin + kSumSegment, extent.columns);
      WideSum sums;
      WideSum squares;
      for (int64_t i = begin; i < end; i += kSumBlock) {
        sum_block<kCentre, kOrder>(x, i, std::min(i + kSumBlock, end), pivot, sums, squares,
                                   beside);
      }
      all_squares.put(segments, squares);
      if constexpr (kCentre != Centre::none) all_sums.put(segments, sums);
      owners[segments++] = moments + row;
      if (segments < Trees::kCapacity && (row + 1 < extent.rows || end < extent.columns)) continue;
      all_squares.add_totals(segments, owners, &Moments::squares);
      if constexpr (kCentre != Centre::none) all_sums.add_totals(segments, owners, &Moments::sum);
      segments = 0;
    }
  }
}

// kColumns is the width of a common head, whose sums then need no branch, and otherwise 0.
template <Centre kCentre, int64_t kColumns, class X>
HWY_NOINLINE void sum_rows(const Tile x, Extent extent, float pivot, Moments* moments) {
  if (kColumns != 0) extent.columns = kColumns;
  sum_rows_beside<kCentre, kCheapOrder<X>>(
      [&](int64_t row) MORTAR_INLINED { return loaded<kCheapOrder<X>>(x.row<X>(row)); }, extent,
      pivot, moments,
      [&](int64_t row) MORTAR_INLINED {
        return [prefetch = Prefetcher<X, 2>(x, row)](int64_t i)
                   MORTAR_INLINED { prefetch.at(i, kMaxStep); };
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

// A sum is rounded by storing it and loading it again.
template <Centre kCentre, class X>
HWY_NOINLINE void add_and_sum_rows(const Tile x, const Tile residual, const Tile sum,
                                   const Tile copy, Extent extent, Moments* moments) {
  constexpr Order kOrder = kCheapOrder<X>;
  const auto sum_at = [&](int64_t row) MORTAR_INLINED {
    return [terms = mapped([](V a, V b) MORTAR_INLINED { return Sum::of(a, b); },
                           loaded<kOrder>(x.row<X>(row)), loaded<kOrder>(residual.row<X>(row))),
            near = (copy.data != nullptr ? copy : sum).row<X>(row), far = sum.row<X>(row),
            streams = sum.streams]<class Count>(int64_t i, Count count, V& a, V& b) MORTAR_INLINED {
      terms(i, count, a, b);
      store<kCheapOrder<X>>(a, b, near + i, count);
      if constexpr (std::is_same_v<Count, Whole>) {
        if (streams) store<kCheapOrder<X>>(a, b, far + i, Streamed{});
      }
      load<kCheapOrder<X>>(near + i, count, a, b);
    };
  };
  sum_rows_beside<kCentre, kOrder>(sum_at, extent, 0, moments, [&](int64_t row) MORTAR_INLINED {
    return [of_x = Prefetcher<X, 1>(x, row).and_output(sum, sum.row<X>(row)),
            of_residual = Prefetcher<X, 2>(residual, row)](int64_t i) MORTAR_INLINED {
      of_x.at(i, kMaxStep, Whole{});
      of_residual.at(i, kMaxStep);
    };
  });
}

inline void add_and_sum(const Tile& x, const Tile& residual, const Tile& sum, const Tile& copy,
                        Extent extent, bool centre, Moments* sums) {
  if constexpr (kTunes) {
    if (sum.streams == (copy.data != nullptr)) {
      return with_float_type(x.dtype, [&]<class X>(X) MORTAR_INLINED {
        auto* loop = centre ? add_and_sum_rows<Centre::zero, X> : add_and_sum_rows<Centre::none, X>;
        loop(x, residual, sum, copy, extent, sums);
      });
    }
  }
  add(x, residual, sum, copy, extent);
  moments(sum, extent, centre, 0, sums);
}

}  // namespace mortar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

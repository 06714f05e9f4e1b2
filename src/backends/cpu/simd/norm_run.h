// The usual f32 norms of many rows in one loop, which stores some rows while it sums the next ones.
// So memory is read and written at once, and a row is read again from the first-level cache.
// In 16 bits the arithmetic sets the pace, and this measured no faster than the separate kernels.
#pragma once

#include <algorithm>

#include "backends/cpu/simd/moments.h"
#include "backends/cpu/simd/norm.h"

HWY_BEFORE_NAMESPACE();
namespace mortar::cpu::HWY_NAMESPACE {

// The moments about 0 of rows from `ahead` on, beside `normalize` of as many from `behind` on.
template <bool kAdds, Centre kCentre, uint32_t kSteps>
HWY_INLINE void sum_and_normalize(const RunTiles& run, Extent extent, int64_t ahead, int64_t behind,
                                  const RowScale* scales, Moments* moments) {
  static constexpr Order kOrder = Order::natural;
  const auto row_at = [&](int64_t i) MORTAR_INLINED {
    const auto x = loaded<kOrder>(run.x.row<float>(ahead + i));
    if constexpr (kAdds) {
      const auto sum = mapped([](V a, V b) MORTAR_INLINED { return Sum::of(a, b); }, x,
                              loaded<kOrder>(run.residual.row<float>(ahead + i)));
      return copied<kOrder>(sum, run.sum.row<float>(ahead + i));
    } else {
      return x;
    }
  };
  const bool is_near = run.x.prefetch_offset == 0 && !run.out.streams;
  sum_rows_beside<kCentre, kOrder>(row_at, extent, 0, moments, [&](int64_t i) MORTAR_INLINED {
    const int64_t row = behind + i;
    float* to = run.out.row<float>(row);
    const auto x = loaded<kOrder>((kAdds ? run.sum : run.x).row<float>(row));
    const auto store_at = stored<kOrder>(
        normalized<kSteps, float, float, float>(x, row, scales[i], run.affine, kSteps), to);
    int64_t column = extent.columns & -kSumLanes;
    for (; column + unit() <= extent.columns; column += unit()) store_at(column, Whole{});
    if (column < extent.columns) store_at(column, Part{extent.columns - column});
    return [store_at, is_near, streams = run.out.streams,
            prefetch = Prefetcher<float, 1>(run.x, ahead + i).and_output(run.out, to),
            of_terms = Prefetcher<float, 1>(run.residual, ahead + i)
                           .and_output(run.sum, run.sum.row<float>(ahead + i))](int64_t at)
               MORTAR_INLINED {
                 if (is_near) {
                   store_at(at, Whole{});
                   return store_at(at + unit(), Whole{});
                 }
                 if (kAdds) of_terms.at(at, kMaxStep, Whole{});
                 const auto step = [&](auto how) MORTAR_INLINED {
                   prefetch.at(at, kMaxStep, how);
                   store_at(at, how);
                   store_at(at + unit(), how);
                 };
                 streams ? step(Streamed{}) : step(Whole{});
               };
  });
}

template <bool kAdds, Centre kCentre, uint32_t kSteps>
HWY_NOINLINE Progress run_of(NormRule rule, const RunTiles run, Extent extent) {
  // Enough rows at once to spread the wait for their roots.
  constexpr int64_t kMaxRows = kSumSegment / kMinOverlappedWidth;
  int64_t count = std::clamp<int64_t>(kSumSegment / extent.columns, 1, extent.rows);
  Moments moments[kMaxRows] = {};
  RowScale scales[kMaxRows];
  if constexpr (kAdds) {
    add_and_sum_rows<kCentre, float>(run.x, run.residual, run.sum, {}, {count, extent.columns},
                                     moments);
  } else {
    sum_rows<kCentre, 0, float>(run.x, {count, extent.columns}, 0, moments);
  }
  for (int64_t first = 0; count > 0;) {
    for (int64_t i = 0; i < count; ++i) {
      core::RowStatistics unused;
      if (!try_scale_row(rule, moments[i], scales[i], unused)) return {first, first + count};
      moments[i] = {};
    }
    const int64_t next = std::min(count, extent.rows - first - count);
    sum_and_normalize<kAdds, kCentre, kSteps>(run, {next, extent.columns}, first + count, first,
                                              scales, moments);
    if (const int64_t last = first + next; next < count) {
      normalize_rows<kSteps, float, float, float>(
          (kAdds ? run.sum : run.x).from(last, 0), run.out.from(last, 0),
          {count - next, extent.columns}, scales + next, run.affine.from(last), kSteps);
    }
    first += count;
    count = next;
  }
  return {extent.rows, extent.rows};
}

inline Progress normalize_run(NormRule rule, const RunTiles& run, Extent extent, bool centre) {
  if constexpr (kTunes) {
    const bool adds = run.sum.data != nullptr;
    uint32_t steps = steps_of(run.affine);
    if (steps == (kWeight | kStepwise)) steps = kWeight;  // which rounds as often in f32
    if (centre && steps == (kWeight | kBias) && !adds)
      return run_of<false, Centre::zero, (kWeight | kBias)>(rule, run, extent);
    if (!centre && steps == 0 && !adds) return run_of<false, Centre::none, 0>(rule, run, extent);
    if (!centre && steps == kWeight) {
      return (adds ? run_of<true, Centre::none, kWeight>
                   : run_of<false, Centre::none, kWeight>)(rule, run, extent);
    }
  }
  return {0, 0};
}

}  // namespace mortar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

// load -> [add, store the sum] -> [normalise] -> [quantise] -> store
// A held row is read once and written once. A streamed one is read again in each pass.
#pragma once

#include "backends/cuda/kernels/norm.cuh"
#include "backends/cuda/kernels/quantize.cuh"

namespace mortar::cuda {

// Only a mixed kernel is given a split row or a smoothing vector.
template <bool kQuantizes, class T, class Row, class L>
MORTAR_DEVICE void run_row(const RowParams<L>& p, const Team& team, typename L::Index row) {
  const Place<L> at(p.grid, row);
  const Walk<L> walk(team, 0, p.width);
  Row x(at, p.x, walk);
  if constexpr (Row::kHeld) {
    // At decode the weights are cold, and would be waited for one chunk after another.
    if (p.norm.weight && team.index() < kWarp) {
      walk.template unrolled<kRowChunks>(
          [&](Span<L> span) { prefetch(at.entry(p.norm.weight, span.column)); });
    }
  }
  if (p.sum) {
    const Row residual(at, p.residual, walk);
    x.rewrite(at, p.sum, [&](Span<L> span, const Chunk& chunk) { return chunk + residual[span]; });
  }

  Measure measure{};
  if (kIsMixed<T> && !kQuantizes && p.norm.partial) {
    const core::RowMoments moments = moments_in_f64(p.rule, team, x);
    if (team.lane == 0) record_of(at, p.norm.partial).store(p.rule.tag, moments);
    return;
  }
  if (p.normalizes) {
    measure = kIsMixed<T> && p.norm.combined
                  ? measure_given(p.rule, record_of(at, p.norm.combined), p.faults)
                  : measure_row(p.rule, team, x);
    if (team.lane == 0) {
      store_entry(at, p.norm.mean, 0, measure.mean);
      store_entry(at, p.norm.inv_std, 0, measure.row.scale);
    }
  }

  const Affine<L> affine{p.norm.weight, p.norm.bias, p.sum ? p.sum.dtype : p.x.dtype,
                         kQuantizes ? p.quant.input_dtype : p.out.dtype};
  if constexpr (kQuantizes) {
    quantize<T>(p, at, team, x.map([&](Span<L> span, Chunk y) {
      if (p.normalizes) y = normalize<T>(p.rule, measure, at, affine, span, y);
      if constexpr (kIsMixed<T>) {
        y = rounded<T>(affine.out_dtype, y);
        if (p.quant.smooth) y = y * at.template load<T>(p.quant.smooth, span);
      }
      return y;
    }));
  } else if (p.out) {
    x.for_each([&](Span<L> span, const Chunk& chunk) {
      at.template store<T>(p.out, span, normalize<T>(p.rule, measure, at, affine, span, chunk));
    });
  }
}

template <bool kQuantizes, class T, class Row = Held<T, kRowChunks>, class L>
MORTAR_DEVICE void run_rows(const RowParams<L>& p) {
  for_each_team<L>(p.teams,
                   [&](const Team& team, auto row) { run_row<kQuantizes, T, Row>(p, team, row); });
}

}  // namespace mortar::cuda

// load -> [add, store the sum] -> [normalise] -> [quantise] -> store
// A held row is read once and written once. A streamed one is read again in each pass.
#pragma once

#include "backends/cuda/kernels/norm.cuh"
#include "backends/cuda/kernels/quantize.cuh"

namespace mortar::cuda {

// Only a mixed kernel is given a smoothing vector.
template <bool kQuantizes, class T, class Row, class L>
MORTAR_DEVICE void finish_row(const RowParams<L>& p, const Team& team, const Place<L>& at, Row& x,
                              const Measure& measure) {
  if (team.lane == 0) {
    store_entry(at, p.norm.mean, 0, measure.mean);
    store_entry(at, p.norm.inv_std, 0, measure.row.scale);
  }
  const Affine<L> affine{at.line(p.norm.weight), at.line(p.norm.bias),
                         p.sum ? p.sum.dtype : p.x.dtype,
                         kQuantizes ? p.quant.input_dtype : p.out.dtype};
  if constexpr (kQuantizes) {
    const Line<L> smooth = at.line(p.quant.smooth);
    quantize<T>(p, at, team, x.map([&](Span<L> span, Chunk y) {
      if (p.normalizes) y = normalize<T>(p.rule, measure, affine, span, y);
      if (kIsMixed<T> || !Row::kHeld) y = rounded<T>(affine.out_dtype, y);  // or holding it does
      return kIsMixed<T> && smooth ? y * smooth.template load<T>(span) : y;
    }));
  } else if (const Line<L> out = at.line(p.out)) {
    x.for_each([&](Span<L> span, const Chunk& chunk) {
      out.template store<T>(span, normalize<T>(p.rule, measure, affine, span, chunk));
    });
  }
}

// For any row, a split one included.
template <bool kQuantizes, class Row, class L>
MORTAR_DEVICE void measure_and_finish(const RowParams<L>& p, const Team& team, const Place<L>& at,
                                      Row& x) {
  if (!kQuantizes && p.norm.partial) {
    const core::RowMoments moments = moments_in_f64(p.rule, team, x);
    if (team.lane == 0) record_of(at, p.norm.partial).store(p.rule.tag, moments);
    return;
  }
  Measure measure{};
  if (p.normalizes) {
    measure = p.norm.combined ? measure_given(p.rule, record_of(at, p.norm.combined), p.faults)
                              : measure_row(p.rule, team, x);
  }
  finish_row<kQuantizes, Mixed>(p, team, at, x, measure);
}

template <bool kQuantizes, class T, class Row, class L>
MORTAR_DEVICE void run_row(const RowParams<L>& p, const Team& team, typename L::Index row) {
  const Place<L> at(p.grid, row);
  const Walk<L> walk(team, 0, p.width);
  Row x(at.line(p.x), walk);
  if constexpr (Row::kHeld) {
    // At decode the weights are cold, and would be waited for one chunk after another.
    if (p.norm.weight && team.index() < kWarp) {
      walk.template unrolled<kRowChunks>(
          [&](Span<L> span) { prefetch(at.entry(p.norm.weight, span.column)); });
    }
  }
  if (p.sum) {
    const Row residual(at.line(p.residual), walk);
    x.rewrite(at.line(p.sum),
              [&](Span<L> span, const Chunk& chunk) { return chunk + residual[span]; });
  }
  if constexpr (kIsMixed<T>) {
    measure_and_finish<kQuantizes>(p, team, at, x);
  } else if (Measure measure{}; !p.normalizes || measure_in_f32<true>(p.rule, team, x, measure)) {
    finish_row<kQuantizes, T>(p, team, at, x, measure);
  } else {
    // Read again, a rare row needs no registers beside the held ones, and more rows run at once.
    Streamed<L> again(p.sum ? at.line(p.sum) : at.line(p.x), walk);
    finish_row<kQuantizes, T>(p, team, at, again,
                              measure_of(p.rule, moments_in_f64(p.rule, team, again)));
  }
}

template <bool kQuantizes, class T, class Row = Held<T, kRowChunks>, class L>
MORTAR_DEVICE void run_rows(const RowParams<L>& p) {
  for_each_team<L>(p.teams,
                   [&](const Team& team, auto row) { run_row<kQuantizes, T, Row>(p, team, row); });
}

}  // namespace mortar::cuda

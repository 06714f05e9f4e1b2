// g = dy * (weight + offset);  dx = inv_std * (g - level - n * slope) + dsum
//
// A team takes a share of the rows, and adds dy * n and dy to that share's column sums, in an order
// that the shape alone decides (N9). With a held row, x and dy are read once and dx is written
// once.
#include "backends/cuda/kernels/norm.cuh"

namespace mortar::cuda {

// One share's sum of a column. A held row's stays in registers until the share is done.
template <class Row>
class ColumnSum {
 public:
  using L = typename Row::Layout;

  MORTAR_DEVICE ColumnSum(const Shares& shares, int which, int64_t share)
      : row_(shares.partials[which] != nullptr ? shares.partials[which] + share * shares.pitch
                                               : nullptr) {}

  MORTAR_DEVICE void add(Span<L> span, bool first_row, const Chunk& a, const Chunk& b) {
    if (row_ == nullptr) return;
    if constexpr (Row::kHeld) {
      held_[span.slot] = fused(a, b, held_[span.slot]);
    } else {
      const Chunk before = first_row ? all(0) : unpack(load_packed<float>(row_ + span.column));
      store_packed(row_ + span.column, pack<float>(fused(a, b, before)));
    }
  }

  MORTAR_DEVICE void finish(const Walk<L>& walk) const {
    if (!Row::kHeld || row_ == nullptr) return;
    walk.template unrolled<kGradientChunks>(
        [&](Span<L> span) { store_packed(row_ + span.column, pack<float>(held_[span.slot])); });
  }

 private:
  float* row_;
  Chunk held_[kGradientChunks]{};
};

struct RowSums {
  float g;
  float g_times_n;

  MORTAR_DEVICE RowSums operator+(RowSums other) const {
    return {g + other.g, g_times_n + other.g_times_n};
  }
};

MORTAR_DEVICE float standardize_in_f64(core::RowStatistics statistics, float x) {
  return static_cast<float>((x - statistics.mean) * statistics.inv_std);
}

// Only a mixed kernel is given a split row.
template <class T, class Row, class L>
MORTAR_DEVICE void run_row(const GradientParams<L>& p, const Team& team, const Place<L>& at,
                           bool first_row, ColumnSum<Row>& dweight, ColumnSum<Row>& dbias) {
  const Walk<L> walk(team, 0, p.width);
  const Row x(at.line(p.x), walk);
  const Row dy(at.line(p.dy), walk);
  const bool split = kIsMixed<T> && p.combined;
  const Measure measure = split ? measure_given(p.rule, record_of(at, p.combined), p.faults)
                                : measure_row(p.rule, team, x);
  const auto n_of = [&](Span<L> span, const Chunk& chunk) {
    const Chunk n =
        measure.rare
            ? make_chunk([&](int i) { return standardize_in_f64(measure.exact, chunk[i]); })
            : standardize(measure.row, chunk);
    return first_of(n, span.count);
  };
  const Line<L> weight = at.line(p.weight);
  const auto g_of = [&](Span<L> span, const Chunk& chunk) {
    if (!weight) return chunk;
    return chunk * (weight.template load<Mixed>(span) + all(p.rule.weight_offset));
  };

  RowSums sums{};
  x.for_each([&](Span<L> span, const Chunk& chunk) {
    const Chunk n = n_of(span, chunk);
    const Chunk given = dy[span];
    const Chunk g = g_of(span, given);
    sums = sums + RowSums{sum_of(g), dot(g, n)};
    dweight.add(span, first_row, given, n);
    dbias.add(span, first_row, given, all(1));
  });
  sums = team.total(sums);
  if (split && team.lane == 0) {
    store_entry(at, p.row_sums_out, 0, sums.g);
    store_entry(at, p.row_sums_out, 1, sums.g_times_n);
  }
  if (!p.dx) return;
  if (split) sums = {load_entry(at, p.row_sums, 0), load_entry(at, p.row_sums, 1)};

  const float level = p.rule.centres ? sums.g * measure.share : 0;
  const float slope = measure.floored ? 0 : sums.g_times_n * measure.share;
  x.for_each([&](Span<L> span, const Chunk& chunk) {
    const Chunk rest = fused(n_of(span, chunk), all(-slope), g_of(span, dy[span]) + all(-level));
    Chunk dx = rest * all(measure.row.scale);
    if (measure.rare) {
      dx = make_chunk([&](int i) { return static_cast<float>(rest[i] * measure.exact.inv_std); });
    }
    if (p.dsum) dx = dx + at.line(p.dsum).template load<Mixed>(span);
    at.line(p.dx).template store<T>(span, dx);
    if (p.dresidual) at.line(p.dresidual).template store<Mixed>(span, dx);
  });
}

template <class T, class Row = Held<T, kGradientChunks>, class L>
MORTAR_DEVICE void run_shares(const GradientParams<L>& p) {
  using Index = typename L::Index;
  const auto step = static_cast<Index>(p.shares.per_group);
  const auto rows = static_cast<Index>(p.shares.group_rows);
  for_each_team<L>(p.teams, [&](const Team& team, Index share) {
    const Walk<L> walk(team, 0, p.width);
    ColumnSum<Row> dweight(p.shares, 0, share);
    ColumnSum<Row> dbias(p.shares, 1, share);
    const Index group = share / step;
    const Index first = group * rows + (share - group * step);
    const Index end = (group + 1) * rows;
#pragma unroll 1
    for (Index row = first; row < end; row += step) {
      // Few teams fit on a multiprocessor, so each asks for its next row while it sums this one.
      if constexpr (Row::kHeld) {
        const Place<L> next(p.grid, row + step);
        walk.template unrolled<kGradientChunks>([&](Span<L> span) {
          if (row + step >= end) return;
          prefetch(next.entry(p.x, span.column));
          prefetch(next.entry(p.dy, span.column));
        });
      }
      run_row<T>(p, team, Place<L>(p.grid, row), row == first, dweight, dbias);
    }
    dweight.finish(walk);
    dbias.finish(walk);
  });
}

MORTAR_KERNEL(gradient_f32, GradientParams<Aligned>, 128, run_shares<float>)
MORTAR_KERNEL(gradient_f16, GradientParams<Aligned>, 128, run_shares<__half>)
MORTAR_KERNEL(gradient_bf16, GradientParams<Aligned>, 128, run_shares<__nv_bfloat16>)
MORTAR_KERNEL(gradient_mixed, GradientParams<Aligned>, 128, run_shares<Mixed>)
MORTAR_KERNEL(gradient_wide, GradientParams<Aligned>, 128, run_shares<Mixed, Wide>)
MORTAR_KERNEL(gradient_strided, GradientParams<Strided>, 128, run_shares<Mixed, Streamed<Strided>>)

}  // namespace mortar::cuda

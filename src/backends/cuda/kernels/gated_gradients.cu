// The gradients of a row's products with f(gate), and with x_scale. For RMSNorm's own dh, see
// gradients.cu.
//
//   the gate first:  dx = dh * f;  dgate = dh * x * f'
//   the gate last:   the norm's dy is dy * f;  dgate = dy * (n * weight + bias) * f'
//   x_scale:         dx = dy * x_scale;  dx_scale = the sum of dy * x over rows
//
// All is f32, rounded once on store. A held row is read once, and a streamed one in each pass.
#include "backends/cuda/kernels/activation.cuh"
#include "backends/cuda/kernels/shares.cuh"

namespace mortar::cuda {

// f and f' of one row's gate. A held row's f is computed once.
template <class Row>
class Gate {
 public:
  using L = typename Row::Layout;

  MORTAR_DEVICE Gate(const core::ActivationRule& rule, Options options, const Row& gate)
      : gate_(gate), rule_(rule), o_(options) {
    if constexpr (Row::kHeld) {
      gate_.for_each([&](Span<L> span, const Chunk& chunk) {
        held_[span.slot] = values_at<true>(rule_, o_, chunk);
      });
      gate_.keep_packed();
    }
  }

  MORTAR_DEVICE Chunk values(Span<L> span) const {
    if constexpr (Row::kHeld) return held_[span.slot];
    return any_values(rule_.kind, 1, gate_[span]);
  }
  MORTAR_DEVICE Chunk slopes(Span<L> span) const {
    return points_at<true>(rule_, o_, gate_[span]).slopes;
  }

 private:
  Row gate_;
  const core::ActivationRule& rule_;
  const Options o_;
  Chunk held_[Row::kSlots];
};

template <class Row>
class GatedShare {
 public:
  using L = typename Row::Layout;
  using T = typename Row::Type;
  using Index = typename L::Index;

  MORTAR_DEVICE GatedShare(const GatedGradientParams<L>& params, Options options, const Team& team,
                           Index index)
      : p_(params),
        o_(options),
        team_(team),
        walk_(team, 0, params.width),
        index_(index),
        column_sums_(params.shares) {}

  MORTAR_DEVICE void run() {
    for_each_row(p_.shares, index_,
                 [&](Index row, bool is_first, Index next) { run_row(row, is_first, next); });
    column_sums_.finish(o_, index_, walk_);
  }

 private:
  MORTAR_DEVICE void prefetch(Index row) const {
    if constexpr (Row::kHeld) {
      const Place<L> at(p_.grid, row, o_);
      Row::prefetch(at.line(p_.x), walk_);
      Row::prefetch(at.line(p_.gate), walk_);
      Row::prefetch(at.line(p_.dy), walk_);
    }
  }

  MORTAR_DEVICE void run_row(Index row, bool is_first, Index next) {
    const Place<L> at(p_.grid, row, o_);
    Row x(at.line(p_.x), walk_);
    const Gate<Row> gate(p_.activation, o_, Row(at.line(p_.gate), walk_));
    if (next >= 0) prefetch(next);
    const bool first = o_.has(kGateFirst);
    const auto h = [&](Span<L> span, const Chunk& chunk)
                       MORTAR_INLINED { return first ? chunk * gate.values(span) : chunk; };
    const Measure measure = o_.has(kSplit)
                                ? measure_given(p_.rule, record_of(at, p_.combined), p_.faults)
                                : measure_row(p_.rule, o_, team_, Mapped<Row, decltype(h)>{x, h});
    const auto gain = [&](Span<L> span) MORTAR_INLINED {
      return gain_of(p_.rule, o_, Operand<Streamed<L>>(o_, kWeight, at.line(p_.weight), walk_),
                     span);
    };

    Row dy(at.line(p_.dy), walk_);  // only now, for want of registers
    RowSums sums{};
    x.keep_packed();
    x.for_each([&](Span<L> span, const Chunk& chunk) {
      const Chunk f = gate.values(span);
      const Chunk n = n_of(o_, measure, span, first ? chunk * f : chunk);
      const Chunk given = first ? dy[span] : dy[span] * f;
      const Chunk g = given * gain(span);
      sums = sums + RowSums{sum_of(g), dot(g, n)};
      column_sums_.add(o_, index_, span, is_first, given, n);
    });
    sums = total_of(team_, sums, o_.has(kSplit));
    if (o_.has(kSplit) && team_.leads()) store_sums(at, p_.row_sums_out, sums);
    if (!p_.dx && !p_.dgate) return;
    if (o_.has(kSplit) && p_.row_sums) sums.g_times_n = load_entry(at, p_.row_sums, 1);

    x.keep_packed();
    dy.keep_packed();
    const float slope = sums.g_times_n * measure.share;
    x.for_each([&](Span<L> span, const Chunk& chunk) {
      const Chunk f = gate.values(span);
      const Chunk n = n_of(o_, measure, span, first ? chunk * f : chunk);
      const Chunk given = dy[span];
      const Chunk weight = gain(span);
      const Chunk g = (first ? given : given * f) * weight;
      const Chunk dh = times_inv_std(measure, fused(n, all(-slope), g));
      const Chunk dx = first ? dh * f : dh;
      Chunk df = first ? dh * chunk : n * weight;
      if (p_.dx) at.line(p_.dx).template store<T>(span, dx);
      if (!p_.dgate) return;
      if (o_.has(kBias) && p_.bias) df = df + at.line(p_.bias).template load<Mixed>(span);
      if (!first) df = df * dy[span];
      df = df * gate.slopes(span);
      at.line(p_.dgate).template store<T>(span, df);
    });
  }

  const GatedGradientParams<L>& p_;
  const Options o_;
  const Team team_;
  const Walk<L> walk_;
  const Index index_;
  AffineSums<Row> column_sums_;
};

template <class Row, class L>
MORTAR_DEVICE void run_gated_shares(const GatedGradientParams<L>& p, Options o) {
  for_each_team<L>(p.teams,
                   [&](const Team& team, auto share) { GatedShare<Row>(p, o, team, share).run(); });
}

template <class T>
MORTAR_DEVICE void run_held_gated_shares(const GatedGradientParams<Aligned>& p, Options o) {
  run_gated_shares<Held<T, kGradientChunks>>(p, o);
}

template <class Row, class L>
MORTAR_DEVICE void run_scaled_shares(const ScaleGradientParams<L>& p, Options o) {
  for_each_team<L>(p.teams, [&](const Team& team, auto share) {
    const Walk<L> walk(team, 0, p.width);
    ColumnSum<Row> dx_scale(p.shares, 0);
    for_each_row(p.shares, share, [&](auto row, bool is_first, auto) {
      const Place<L> at(p.grid, row, o);
      const Row dy(at.line(p.dy), walk);
      const Row x(at.line(p.x), walk);
      const Row x_scale(at.line(p.x_scale), walk);
      dy.for_each([&](Span<L> span, const Chunk& chunk) {
        dx_scale.add(share, span, is_first, chunk, x[span]);
        if (p.dx) at.line(p.dx).template store<Mixed>(span, chunk * x_scale[span]);
      });
    });
    dx_scale.finish(share, walk);
  });
}

MORTAR_16_BIT_KERNELS(norm_then_gate_gradient, GatedGradientParams<Aligned>, 128,
                      run_held_gated_shares)
MORTAR_KERNEL(gated_gradient_wide, GatedGradientParams<Aligned>, 128,
              run_gated_shares<Streamed<Aligned>>)
MORTAR_KERNEL(gated_gradient_strided, GatedGradientParams<Strided>, 128,
              run_gated_shares<Streamed<Strided>>)

MORTAR_KERNEL(scale_gradient_mixed, ScaleGradientParams<Aligned>, 128,
              run_scaled_shares<Held<Mixed, kGradientChunks>>)
MORTAR_KERNEL(scale_gradient_wide, ScaleGradientParams<Aligned>, 64,
              run_scaled_shares<Streamed<Aligned>>)
MORTAR_KERNEL(scale_gradient_strided, ScaleGradientParams<Strided>, 128,
              run_scaled_shares<Streamed<Strided>>)

}  // namespace mortar::cuda

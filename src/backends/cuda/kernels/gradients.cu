// g = dy * (weight + offset);  dx = inv_std * (g - mean(g) - n * mean(g * n)) + dsum
//
// n is the normalised x, and only LayerNorm has the term mean(g). dweight and dbias are the column
// sums of dy * n and dy. With a held row, x and dy are read once and dx is written once.
#include "backends/cuda/kernels/rope.cuh"
#include "backends/cuda/kernels/shares.cuh"

namespace mortar::cuda {

// Gives a row's dy.
template <class Row>
struct Given {
  using L = typename Row::Layout;

  MORTAR_DEVICE Line<L> line(const Place<L>& at, typename L::Index) const { return at.line(p.dy); }
  MORTAR_DEVICE void finish(Row&, typename L::Index) const {}

  const GradientParams<L>& p;
};

// The same, rotated back by the token's angles. A thread holds both halves of eight pairs, and the
// rows of a warp are of one token, so each lane forms two of its angles.
template <class Row>
struct RotatedBack {
  MORTAR_DEVICE Line<Aligned> line(const Place<Aligned>&, int row) const {
    return Place<Aligned>(p.rotation_grid, row).line(p.dy);
  }

  MORTAR_DEVICE void finish(Row& dy, int row) const {
    const Place<Aligned> at(p.rotation_grid, row);
    const unsigned lane = threadIdx.x % kWarp;
    const CosSin own[] = {form_angle(at, p.positions, p.spectrum, 2 * lane),
                          form_angle(at, p.positions, p.spectrum, 2 * lane + 1)};
    const auto gather = [&](float CosSin::* part) {
      return make_chunk([&](int i) {
        return __shfl_sync(~0U, own[i % 2].*part, lane * (kChunk / 2) % kWarp + i / 2, kWarp);
      });
    };
    const Chunk cos = gather(&CosSin::cos);
    const Chunk sin = gather(&CosSin::sin);
    const Row before = dy;
    dy.map([&](Span<Aligned> span, const Chunk& chunk) {
      return fused(chunk, cos, before[{.slot = 1 - span.slot}] * (span.slot == 0 ? sin : -sin));
    });
  }

  const RotatedGradientParams& p;
};

template <class Row, class Source>
class Share {
 public:
  using L = typename Row::Layout;
  using T = typename Row::Type;
  using Index = typename L::Index;

  MORTAR_DEVICE Share(const Source& source, Options options, const Team& team, Index index)
      : source_(source),
        p_(source.p),
        o_(options),
        team_(team),
        walk_(team, 0, p_.width),
        index_(index),
        column_sums_(p_.shares) {}

  MORTAR_DEVICE void run() {
    for_each_row(p_.shares, index_, [&](Index row, bool is_first, Index next) MORTAR_INLINED {
      run_row(row, is_first, next);
    });
    column_sums_.finish(o_, index_, walk_);
  }

 private:
  // Few teams fit on a multiprocessor, so each asks for its next row while it sums this one.
  MORTAR_DEVICE void prefetch(Index row) const {
    if constexpr (Row::kHeld) {
      const Place<L> at(p_.grid, row, o_);
      Row::prefetch(at.line(p_.x), walk_);
      Row::prefetch(source_.line(at, row), walk_);
      if (o_.has(kAdds) && !o_.has(kOtherTypes)) Row::prefetch(at.line(p_.dsum), walk_);
    }
  }

  MORTAR_DEVICE void run_row(Index row, bool is_first, Index next) {
    const Place<L> at(p_.grid, row, o_);
    const Row x(at.line(p_.x), walk_);
    Row dy(source_.line(at, row), walk_);
    if (next >= 0) prefetch(next);
    source_.finish(dy, row);
    Measure measure;
    if (o_.has(kSplit)) {
      measure = measure_given(p_.rule, record_of(at, p_.combined), p_.faults);
    } else {
      const bool measured = measure_in_f32(p_.rule, o_, team_, x, measure);
      if (Row::kHeld && !kIsMixed<T> && !team_.any(!measured)) [[likely]] {
        return finish_row(at, is_first, anew(x), dy, measure);
      }
      using Again = std::conditional_t<Row::kHeld, Streamed<L, T>, Row>;
      const Again again(at.line(p_.x), walk_);
      if (!measured)
        measure = measure_of(p_.rule, moments_in_f64(p_.rule, o_, team_.apart(), again));
    }
    if constexpr (kIsMixed<T>) return finish_row(at, is_first, x, dy, measure);
    // Loaded again, the row has left its registers to the f64 steps.
    finish_row(at, is_first, Row(at.line(p_.x), walk_), dy, measure);
  }

  MORTAR_DEVICE void finish_row(const Place<L>& at, bool is_first, Row x, Row dy,
                                const Measure& measure) {
    Operand<Row> weight(o_, kWeight, at.line(p_.weight), walk_);
    const auto g_of = [&](Span<L> span, const Chunk& chunk) {
      return o_.has(kWeight) ? chunk * gain_of(p_.rule, o_, weight, span) : chunk;
    };

    RowSums sums{};
    x.for_each([&](Span<L> span, const Chunk& chunk) {
      const Chunk n = n_of(o_, measure, span, chunk);
      const Chunk given = dy[span];
      const Chunk g = g_of(span, given);
      sums = sums + RowSums{sum_of(g), dot(g, n)};
      column_sums_.add(o_, index_, span, is_first, given, n);
    });
    sums = total_of(team_, sums, o_.has(kCentres | kSplit));
    if (o_.has(kSplit) && team_.leads()) store_sums(at, p_.row_sums_out, sums);
    if (!p_.dx) return;
    if (o_.has(kSplit)) sums = {load_entry(at, p_.row_sums, 0), load_entry(at, p_.row_sums, 1)};

    x.keep_packed();
    dy.keep_packed();
    weight.keep_packed();
    const Operand<Row> dsum(o_, kAdds, at.line(p_.dsum), walk_);
    const Line<L> out = at.output(p_.dx);
    const float slope = measure.floored ? 0 : sums.g_times_n * measure.share;
    x.for_each([&](Span<L> span, const Chunk& chunk) {
      Chunk g = g_of(span, dy[span]);
      if (o_.has(kCentres)) g = g + all(-sums.g * measure.share);
      const Chunk n = n_of(o_, measure, span, chunk);
      Chunk dx = times_inv_std(measure, fused(n, all(-slope), g));
      if (o_.has(kAdds)) dx = dx + dsum[span];
      out.template store<T>(span, dx);
      if (o_.has(kSideOutputs)) at.line(p_.dresidual).template store<Mixed>(span, dx);
    });
  }

  const Source source_;
  const GradientParams<L>& p_;
  const Options o_;
  const Team team_;
  const Walk<L> walk_;
  const Index index_;
  AffineSums<Row> column_sums_;
};

template <class Row, class Source = Given<Row>, class Params>
MORTAR_DEVICE void run_shares(const Params& p, Options o) {
  const Team whole(p.teams.size, o.has(kSubWarp));
  for_each_team<typename Row::Layout>(
      p.teams, o.never(kUneven) ? whole : whole.apart(),
      [&](const Team& team, auto share) { Share<Row, Source>({p}, o, team, share).run(); });
}

template <class T, bool kCompact = true, int kChunks = kGradientChunks>
MORTAR_DEVICE void run_held_shares(const GradientParams<Aligned>& p, Options o) {
  run_shares<Held<T, kChunks, kCompact>>(p, o);
}

template <class T, class Row = Held<T, kGradientChunks, false>>
MORTAR_DEVICE void run_rotated_shares(const RotatedGradientParams& p, Options o) {
  run_shares<Row, RotatedBack<Row>>(p, o);
}

MORTAR_16_BIT_KERNELS(rotated_gradient, RotatedGradientParams, 128, run_rotated_shares)
MORTAR_16_BIT_KERNELS(rms_gradient, GradientParams<Aligned>, 128, run_held_shares, false)
MORTAR_16_BIT_KERNELS(head_gradient, GradientParams<Aligned>, 128, run_held_shares, false)
MORTAR_16_BIT_KERNELS(layer_gradient, GradientParams<Aligned>, 128, run_held_shares, false)
MORTAR_16_BIT_KERNELS(long_rms_gradient, GradientParams<Aligned>, 128, run_held_shares, true,
                      2 * kGradientChunks)
MORTAR_16_BIT_KERNELS(gradient, GradientParams<Aligned>, 128, run_held_shares)
MORTAR_KERNEL(gradient_f32, GradientParams<Aligned>, 128, run_held_shares<float>)
MORTAR_KERNEL(gradient_mixed, GradientParams<Aligned>, 128, run_held_shares<Mixed>)
MORTAR_KERNEL(gradient_wide, GradientParams<Aligned>, 128, run_shares<Wide>)
MORTAR_KERNEL(gradient_strided, GradientParams<Strided>, 128, run_shares<Streamed<Strided>>)

}  // namespace mortar::cuda

// load -> [scale, add, store the sum] -> [normalise] -> [store floats] -> [quantise] -> store
// A held row is read once and written once. A streamed one is read again in each pass.
#pragma once

#include "backends/cuda/kernels/norm.cuh"
#include "backends/cuda/kernels/quantize.cuh"

namespace mortar::cuda {

template <bool kQuantizes, class Row>
class RowPipeline {
 public:
  using L = typename Row::Layout;
  using T = typename Row::Type;

  MORTAR_DEVICE RowPipeline(const RowParams<L>& params, Options options, const Team& team,
                            typename L::Index row)
      : p_(params),
        o_(options),
        team_(team),
        at_(params.grid, row, options),
        walk_(team, 0, params.width) {}

  MORTAR_DEVICE void prefetch() const {
    Row::prefetch(at_.line(p_.x), walk_);
    if (o_.has(kAdds)) Row::prefetch(at_.line(p_.residual), walk_);
    if (o_.has(kWeight) && !o_.has(kOtherTypes)) Row::prefetch(at_.line(p_.norm.weight), walk_);
    if (o_.has(kBias) && !o_.has(kOtherTypes)) Row::prefetch(at_.line(p_.norm.bias), walk_);
  }

  MORTAR_DEVICE void run() const {
    Row x(at_.line(p_.x), walk_);
    if (o_.has(kAdds)) {
      const Row residual(at_.line(p_.residual), walk_);
      x.rewrite(at_.output(p_.sum), [&](Span<L> span, const Chunk& chunk) {
        if (!o_.has(kScalesX)) return chunk + residual[span];
        return fused(chunk, at_.line(p_.x_scale).template load<T>(span), residual[span]);
      });
    }
    if (!kQuantizes && o_.has(kSplit) && p_.norm.partial) return store_moments(x);

    const Affine<Row> weights = affine<Row>();  // on their way while the row is measured
    Measure measure{};
    const bool is_given = o_.has(kSplit) && p_.norm.combined;
    bool measured = true;
    if (is_given) {
      measure = measure_given(p_.rule, record_of(at_, p_.norm.combined), p_.faults);
    } else if (o_.has(kNormalizes)) {
      measured = measure_in_f32(p_.rule, o_, team_, x, measure);
    }
    if constexpr (Row::kHeld) {
      if (!team_.any((!measured || measure.needs_f64) && !team_.idle)) [[likely]] {
        measure.needs_f64 = false;
        if (o_.has(kNormalizes)) x.keep_packed();
        return finish(team_, x, measure, weights);
      }
      if (team_.idle) return;
    }
    // Read again, a rare row needs no registers beside the held ones, and more rows run at once.
    const Team team = team_.apart();
    Again again(at_.line(o_.has(kAdds) ? p_.sum : p_.x), walk_);
    if (!measured) measure = measure_of(p_.rule, moments_in_f64(p_.rule, o_, team, again));
    finish(team, again, measure, affine<Again>());
  }

 private:
  using Again = std::conditional_t<Row::kHeld, Streamed<L, T>, Row>;

  template <class Beside>
  MORTAR_DEVICE Affine<Beside> affine() const {
    return {{o_, kWeight, at_.line(p_.norm.weight), walk_},
            {o_, kBias, at_.line(p_.norm.bias), walk_},
            o_.has(kAdds) ? p_.sum.dtype : p_.x.dtype,
            kQuantizes ? p_.quant.input_dtype : p_.out.dtype};
  }

  MORTAR_DEVICE void store_moments(const Row& x) const {
    const RowVariance variance = variance_in_f32(p_.rule, o_, team_, x);
    core::RowMoments moments = variance.moments(p_.rule);
    if (!variance.is_usable && !variance.is_constant) {
      moments = moments_in_f64(p_.rule, o_, team_.apart(), Again(at_.line(p_.x), walk_));
    }
    if (team_.leads()) record_of(at_, p_.norm.partial).store(p_.rule.tag, moments);
  }

  template <class Values>
  MORTAR_DEVICE void finish(const Team& team, Values& x, const Measure& measure,
                            const Affine<Values>& affine) const {
    if (o_.has(kSideOutputs) && team.leads()) store_measure(at_, p_.norm, measure);
    if constexpr (kQuantizes) {
      const auto floats = [&](Span<L> span, Chunk y) MORTAR_INLINED {
        // A strided kernel has no registers to keep the weights' places in.
        const auto& weights = std::is_same_v<L, Strided> ? this->affine<Values>() : affine;
        if (o_.has(kNormalizes)) y = normalize(p_.rule, o_, measure, weights, span, y);
        if (kIsMixed<T> || !Values::kHeld) y = rounded<T>(affine.out_dtype, y);  // or holding does
        return y;
      };
      if constexpr (kIsMixed<T>) {  // the others serve no such call, and compile sooner
        if (o_.has(kFloatOut)) x.rewrite(at_.output(p_.quant.float_out), floats);
      }
      const auto prepared = [&](Span<L> span, Chunk y) MORTAR_INLINED {
        if (!o_.has(kFloatOut)) y = floats(span, y);
        return o_.has(kSmooth) ? y * at_.line(p_.quant.smooth).template load<Mixed>(span) : y;
      };
      if constexpr (Values::kHeld) {
        if (kIsMixed<T> || o_.has(kNormalizes)) x.map(prepared);
        Quantizer<L>(p_, o_, at_).run(team, x);
      } else {
        Quantizer<L>(p_, o_, at_).run(team, x.map(prepared));
      }
    } else if (o_.has(kNormalizes)) {
      const Line<L> out = at_.output(p_.out);
      x.for_each([&](Span<L> span, const Chunk& chunk) {
        out.template store<T>(span, normalize(p_.rule, o_, measure, affine, span, chunk));
      });
    }
  }

  const RowParams<L>& p_;
  const Options o_;
  const Team team_;
  const Place<L> at_;
  const Walk<L> walk_;
};

template <class Pipeline, class Params>
MORTAR_DEVICE void run_held(const Params& p, Options o) {
  Team team(p.teams.size, o.has(kSubWarp));
  const uint32_t row = blockIdx.x * team.per_block() + team.in_block();
  const auto count = static_cast<uint32_t>(p.teams.count);
  if (!o.has(kSubWarp) && row >= count) return;
  team.idle = o.has(kSubWarp) && row >= count;
  const Pipeline pipeline(p, o, team, static_cast<int>(team.idle ? 0 : row));
  if (may_start_early()) pipeline.prefetch();
  wait_for_earlier_kernels();
  pipeline.run();
}

template <class T, bool kQuantizes, bool kCompact = true>
MORTAR_DEVICE void run_held_rows(const RowParams<Aligned>& p, Options o) {
  run_held<RowPipeline<kQuantizes, Held<T, kRowChunks, kCompact>>>(p, o);
}

template <class Row, bool kQuantizes, class L>
MORTAR_DEVICE void run_streamed_rows(const RowParams<L>& p, Options o) {
  for_each_team<L>(p.teams, [&](const Team& team, auto row) MORTAR_INLINED {
    RowPipeline<kQuantizes, Row>(p, o, team, row).run();
  });
}

}  // namespace mortar::cuda

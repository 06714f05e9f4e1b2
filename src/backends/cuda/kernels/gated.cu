// The row pipeline with an activation in it:
//
//   load -> activate -> quantise
//   load -> [times f(gate)] -> normalise -> [times f(gate)] -> [store floats] -> [quantise]
//
// A gate's product stays in f32. The quantiser sees floats as they would be stored (N8). A held row
// is read once and written once. Any other is read, and f computed, again in each pass.
#include "backends/cuda/kernels/activation.cuh"
#include "backends/cuda/kernels/row.cuh"

namespace mortar::cuda {

// A strided weight or bias that is read for a span of one column. To gather a chunk of each, beside
// the row's own, takes more registers than a strided quantiser leaves.
struct OneColumn {
  using Layout = Strided;
  using Type = Mixed;
};

template <>
class Operand<OneColumn> {
 public:
  MORTAR_DEVICE Operand(Options, Option, const Line<Strided>& given, const Walk<Strided>&)
      : line(given) {}

  MORTAR_DEVICE Chunk operator[](Span<Strided> span) const { return all(line.value(span.column)); }

  Line<Strided> line;
};

// The steps for one chunk of a row.
template <class L, class T>
struct GatedSteps {
  MORTAR_DEVICE GatedSteps(const GatedParams<L>& params, Options options, typename L::Index row)
      : p(params), o(options), at(params.grid, row, options) {}

  MORTAR_DEVICE Chunk times_gate(const Chunk& chunk, const Chunk& gate) const {
    return chunk * values_at<true>(p.activation, o, gate);
  }

  template <class Beside>
  MORTAR_DEVICE Affine<Beside> affine(const Walk<L>& walk) const {
    const DType between = o.has(kRoundsBeforeWeight) ? p.x.dtype : DType::f32;
    return {{o, kWeight, at.line(p.norm.weight), walk},
            {o, kBias, at.line(p.norm.bias), walk},
            p.x.dtype,
            o.has(kGateFirst) ? p.quant.input_dtype : between};
  }

  // In these two the gate is read only where it is needed.
  template <class Source>
  MORTAR_DEVICE Chunk before_norm(const Source& x, const Source& gate, Span<L> span) const {
    return o.has(kGateFirst) ? times_gate(x[span], gate[span]) : x[span];
  }

  template <class Source>
  MORTAR_DEVICE Chunk after_norm(const Chunk& y, const Source& gate, Span<L> span) const {
    if (o.has(kGateFirst)) return y;
    return times_gate(o.has(kRoundsBeforeWeight) ? rounded<T>(p.x.dtype, y) : y, gate[span]);
  }

  // From here on, the steps load what they need.
  MORTAR_DEVICE Streamed<L, T> streamed(const typename L::View& view) const {
    return {at.line(view), {}};
  }

  MORTAR_DEVICE Chunk norm_input(Span<L> span) const {
    return before_norm(streamed(p.x), streamed(p.partner), span);
  }

  MORTAR_DEVICE Chunk normalized(const Measure& measure, Span<L> span, const Chunk& h) const {
    if constexpr (std::is_same_v<L, Aligned>) {
      return normalize(p.rule, o, measure, affine<Streamed<L>>({}), span, h);
    } else {
      const auto weights = affine<OneColumn>({});
      return one_by_one(h, [&](int i, float value) {
        if (i >= span.count) return 0.0F;
        return normalize(p.rule, o, measure, weights, Span<L>{span.column + i, 1}, all(value))[0];
      });
    }
  }

  MORTAR_DEVICE Chunk gated_norm(const Measure& measure, Span<L> span) const {
    const Chunk y = normalized(measure, span, norm_input(span));
    return after_norm(y, streamed(p.partner), span);
  }

  MORTAR_DEVICE Chunk activated(Span<L> span) const {
    const LinePair<L> lines{at.line(p.x), at.line(p.partner), p.packing};
    return activate<T>(p.activation, o, p.x.dtype, lines.template load<T>(o, span));
  }

  const GatedParams<L>& p;
  const Options o;
  const Place<L> at;
};

// ---- Held rows

template <class T, bool kHasNorm>
class HeldGated {
 public:
  using Row = Held<T, kRowChunks>;

  MORTAR_DEVICE HeldGated(const GatedParams<Aligned>& params, Options options, const Team& team,
                          int row)
      : steps_(params, options, row), team_(team), walk_(team, 0, params.width) {}

  MORTAR_DEVICE void prefetch() const {
    Row::prefetch(steps_.at.line(steps_.p.x), walk_);
    Row::prefetch(steps_.at.line(steps_.p.partner), walk_);
  }

  MORTAR_DEVICE void run() const {
    const auto& [p, o, at] = steps_;
    Row x(at.line(p.x), walk_);
    const Row partner(at.line(p.partner), walk_);
    if constexpr (kHasNorm) {
      if (!try_normalize(x, partner) && !team_.idle) normalize_again();
    } else {
      x.map([&](Span<Aligned> span, const Chunk& chunk) {
        return activate<T>(steps_.p.activation, steps_.o, steps_.p.x.dtype, {chunk, partner[span]});
      });
      Quantizer<Aligned>(p, o, at).run(team_, x);
    }
  }

 private:
  // False for a rare row, and for those in lockstep with it.
  MORTAR_DEVICE bool try_normalize(const Row& x, const Row& gate) const {
    const GatedParams<Aligned>& p = steps_.p;
    const Held<float, kRowChunks> h(
        walk_, [&](Span<Aligned> span) { return steps_.before_norm(x, gate, span); });
    const Affine<Row> weights = steps_.template affine<Row>(walk_);
    Measure measure{};
    if (team_.any(!measure_in_f32(p.rule, steps_.o, team_, h, measure) && !team_.idle)) [[unlikely]]
      return false;
    const Line<Aligned> out = steps_.at.output(p.quant.float_out);
    h.for_each([&](Span<Aligned> span, const Chunk& chunk) {
      const Chunk y = normalize(p.rule, steps_.o, measure, weights, span, chunk);
      out.store<T>(span, steps_.after_norm(y, gate, span));
    });
    return true;
  }

  MORTAR_DEVICE void normalize_again() const {
    const auto h =
        produced(walk_, [&](Span<Aligned> span) MORTAR_INLINED { return steps_.norm_input(span); });
    const Measure measure = measure_row(steps_.p.rule, steps_.o, team_.apart(), h);
    const auto y = [&](Span<Aligned> span) { return steps_.gated_norm(measure, span); };
    store_all<T>(steps_.at.line(steps_.p.quant.float_out), produced(walk_, y));
  }

  const GatedSteps<Aligned, T> steps_;
  const Team team_;
  const Walk<Aligned> walk_;
};

template <class T, bool kHasNorm>
MORTAR_DEVICE void run_held_gated(const GatedParams<Aligned>& p, Options o) {
  run_held<HeldGated<T, kHasNorm>>(p, o);
}

// ---- Streamed rows

template <class L>
MORTAR_DEVICE GatedSteps<L, Mixed> any_steps(const GatedParams<L>& p, typename L::Index row) {
  return {p, Options(0, kAnyGated, p.options), row};
}

// All that RMSNorm needs of a Measure. A strided quantiser leaves no registers for the rest.
class RmsMeasure {
 public:
  MORTAR_DEVICE explicit RmsMeasure(const Measure& whole)
      : inv_std_(whole.row.scale), needs_f64_(whole.needs_f64), exact_(whole.exact.inv_std) {}

  MORTAR_DEVICE operator Measure() const {
    return {.row = {.scale = inv_std_}, .needs_f64 = needs_f64_, .exact = {.inv_std = exact_}};
  }

 private:
  float inv_std_;
  bool needs_f64_;
  double exact_;
};

template <class L>
using KeptMeasure = std::conditional_t<std::is_same_v<L, Strided>, RmsMeasure, Measure>;

// These two are out of line, as each pass would otherwise have a copy.
template <class L>
MORTAR_NOINLINE Chunk norm_input(const GatedParams<L>& p, typename L::Index row, Span<L> span) {
  return any_steps(p, row).norm_input(span);
}

template <class L>
MORTAR_NOINLINE Chunk result_of(const GatedParams<L>& p, typename L::Index row, Span<L> span,
                                KeptMeasure<L> kept) {
  const auto steps = any_steps(p, row);
  const Measure& measure = kept;
  return rounded<Mixed>(p.quant.input_dtype, steps.o.has(kGates) ? steps.gated_norm(measure, span)
                                                                 : steps.activated(span));
}

template <class L>
MORTAR_DEVICE void run_streamed_gated(const GatedParams<L>& p, Options o) {
  for_each_team<L>(p.teams, [&](const Team& team, auto row) {
    const Place<L> at(p.grid, row, o);
    const Walk<L> walk(team, 0, p.width);
    Measure measure{};
    if (o.has(kSplit) && p.norm.combined) {
      measure = measure_given(p.rule, record_of(at, p.norm.combined), p.faults);
    } else if (o.has(kGates)) {
      measure = measure_row(p.rule, o, team,
                            produced(walk, [&](Span<L> span) { return norm_input(p, row, span); }));
    }
    if (o.has(kSideOutputs) && team.leads()) store_measure(at, p.norm, measure);

    const KeptMeasure<L> kept(measure);
    const auto result = [&](Span<L> span) { return result_of(p, row, span, kept); };
    if (o.has(kFloatOut)) store_all<Mixed>(at.line(p.quant.float_out), produced(walk, result));
    if (!o.has(kQuantizes)) return;
    const auto prepared = [&](Span<L> span) MORTAR_INLINED {
      // The floats may have replaced an input.
      const Chunk y =
          o.has(kFloatOut) ? at.line(p.quant.float_out).template load<Mixed>(span) : result(span);
      return o.has(kSmooth) ? y * at.line(p.quant.smooth).template load<Mixed>(span) : y;
    };
    Quantizer<L>(p, o, at).run(team, produced(walk, prepared));
  });
}

#if __CUDA_ARCH__ >= 1200  // where they would spill
constexpr int kGroupRegisters = 112;
#else
constexpr int kGroupRegisters = 64;
#endif

MORTAR_16_BIT_KERNELS(swiglu_quantize_rows, GatedParams<Aligned>, 64, run_held_gated, false)
MORTAR_16_BIT_KERNELS(swiglu_quantize_groups, GatedParams<Aligned>, kGroupRegisters, run_held_gated,
                      false)
MORTAR_16_BIT_KERNELS(swiglu_quantize_mx, GatedParams<Aligned>, kGroupRegisters, run_held_gated,
                      false)
MORTAR_16_BIT_KERNELS(swiglu_quantize_nvfp4, GatedParams<Aligned>, 64, run_held_gated, false)
MORTAR_16_BIT_KERNELS(gate_then_norm, GatedParams<Aligned>, 96, run_held_gated, true)
MORTAR_16_BIT_KERNELS(norm_then_gate, GatedParams<Aligned>, 128, run_held_gated, true)
MORTAR_KERNEL(gated_wide, GatedParams<Aligned>, 128, run_streamed_gated)
MORTAR_KERNEL(gated_strided, GatedParams<Strided>, 128, run_streamed_gated)

}  // namespace mortar::cuda

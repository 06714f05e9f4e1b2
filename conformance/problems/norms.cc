#include "problems/norms.h"

namespace mortar::tools {

NormSpec draw_norm(Random& random, const Array& x, NormKind kind) {
  NormSpec spec{
      .kind = kind, .eps = random.pick({1e-6F, 1e-5F, 0.25F}), .out = draw_float(random, x.type())};
  if (kind != NormKind::rms && kind != NormKind::layer) return spec;
  spec.weight = draw_optional(random, x.type());
  if (kind == NormKind::layer || random.coin()) spec.bias = draw_optional(random, x.type());
  spec.weight_offset = random.pick({0.0F, 0.0F, 1.0F});
  spec.rounding = random.pick({Rounding::once, Rounding::once, Rounding::before_weight});
  spec.statistics = random.coin();
  return spec;
}

NormKind draw_norm_kind(Random& random) {
  return NormKind{static_cast<int32_t>(random.integer(0, 3))};
}

void run_norm(const Context& context, NormKind kind, const NormArgs& args, const Launch& launch) {
  if (kind == NormKind::rms) return rms_norm(context, args, launch);
  if (kind == NormKind::layer) return layer_norm(context, args, launch);
  const EpsMode mode = kind == NormKind::l2 ? EpsMode::inside : EpsMode::floor;
  l2_norm(context, {args.x, args.eps.value_or(0), mode, args.out, args.stats}, launch);
}

Problem norm_problem(Random& random, const Array& x, const NormSpec& spec) {
  const auto statistic = [&](bool wanted) {
    return wanted ? Array(DType::f32, with_width(x.sizes(), 1)) : Array();
  };
  Problem problem{
      named("norm kind, rounding, offset:", spec.kind, spec.rounding, spec.weight_offset),
      {x, per_column(random, spec.weight, x, 0.3, 1 - spec.weight_offset),
       per_column(random, spec.bias, x, 0.3, 0)},
      {output_like(x, spec.out), statistic(spec.statistics && spec.kind == NormKind::layer),
       statistic(spec.statistics)}};
  problem.rounds_stepwise = spec.rounding != Rounding::once;
  problem.operation = [spec](const Context& context, const Arrays& in, const Arrays& out,
                             const Launch& launch) {
    run_norm(context, spec.kind,
             {in[0], in[1], in[2], spec.eps, spec.weight_offset, spec.rounding, -1, out[0], out[1],
              out[2]},
             launch);
  };
  return problem;
}

Problem norm_gradient_problem(Random& random, const Problem& forward, const NormSpec& spec,
                              const GradientSpec& wanted) {
  const Array& x = forward.inputs[0];
  const Array dy = draw_dy(random, forward.outputs[0]);
  const auto operation = [spec](const Context& context, const Arrays& in, const Arrays& out,
                                const Launch& launch) {
    norm_backward(context,
                  {spec.kind, in[1], in[0], in[2], spec.eps, spec.weight_offset, -1, in[3], out[0],
                   out[1], out[2], out[3]},
                  launch);
  };
  return with_workspace(
      {"backward of " + forward.name,
       {x, dy, forward.inputs[1], drawn_like(random, x, wanted.dsum)},
       {wanted_output(wanted.dx, x.sizes()), wanted_output(wanted.dresidual, x.sizes()),
        summed_output(wanted.first, wanted.summed, x.width()),
        summed_output(wanted.second, wanted.summed, x.width())},
       operation});
}

namespace {

template <NormKind kKind>
Problem normed(Random& random, const Array& x) {
  const NormKind kind = kKind == NormKind::l2 ? random.pick({kKind, NormKind::l2_floor}) : kKind;
  return norm_problem(random, x, draw_norm(random, x, kind));
}

template <bool kSums>
Problem norm_gradient(Random& random, const Array& x) {
  const NormSpec spec = draw_norm(random, x, draw_norm_kind(random));
  const Problem forward = norm_problem(random, x, spec);
  return norm_gradient_problem(random, forward, spec, draw_wanted(random, x, kSums));
}

const Families<10> kNorms = {
    {"rms_norm", normed<NormKind::rms>, kRoundsOnce | kAccurate | kInPlace},
    {"layer_norm", normed<NormKind::layer>, kRoundsOnce | kAccurate | kInPlace},
    {"l2_norm", normed<NormKind::l2>, kRoundsOnce | kAccurate | kInPlace},
};

const Families<110> kNormGradients = {
    {"norm backward", norm_gradient<false>},
    {"norm backward+sums", norm_gradient<true>, kHasWholeOutputs | kCloseGradient},
};

}  // namespace
}  // namespace mortar::tools

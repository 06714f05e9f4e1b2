#include "problems/softmax.h"

namespace mortar::tools {

SoftmaxSpec draw_softmax(Random& random, const Array& x) {
  return {random.pick({1.0F, 1.0F, 0.0884F, 3.3F, -2.0F}), random.coin(),
          draw_float(random, x.type())};
}

LossSpec draw_loss(Random& random) {
  LossSpec spec{{.ignore_index = random.pick<int64_t>({kIgnoreIndex, kIgnoreIndex, 0}),
                 .label_smoothing = random.pick({0.0F, 0.0F, 0.1F}),
                 .scale = random.pick({1.0F, 1.0F, 0.0625F, 3.3F}),
                 .z_loss = random.pick({0.0F, 0.0F, 1e-4F})},
                random.pick({DType::int32, DType::int64}),
                random.coin(),
                random.coin()};
  if (random.integer(0, 2) == 0) spec.options.softcap = random.pick({2.0F, 30.0F});
  return spec;
}

Problem softmax_problem(const Array& x, const SoftmaxSpec& spec) {
  return {
      named("softmax log, scaled:", spec.log, spec.scale != 1),
      {x},
      {output_like(x, spec.out)},
      [spec](const Context& context, const Arrays& in, const Arrays& out, const Launch& launch) {
        softmax(context, {.x = in[0], .scale = spec.scale, .log = spec.log, .out = out[0]}, launch);
      }};
}

Problem loss_problem(Random& random, const Array& logits, const LossSpec& spec) {
  const CrossEntropyArgs& options = spec.options;
  const Shape rows = with_width(logits.sizes(), 1);
  const Array targets = Array::generate(spec.targets, rows, [&](int64_t) {
    const bool ignored = spec.ignores && random.integer(0, 2) == 0;
    return static_cast<double>(ignored ? options.ignore_index
                                       : random.integer(0, logits.width() - 1));
  });
  return {
      named("cross_entropy smoothed, scaled, cap, z-loss:", options.label_smoothing != 0,
            options.scale != 1, options.softcap.value_or(0), options.z_loss != 0),
      {logits, targets},
      {Array(DType::f32, rows),
       spec.keeps_stats ? Array(DType::f32, with_width(rows, kStatsWidth)) : Array()},
      [options](const Context& context, const Arrays& in, const Arrays& out, const Launch& launch) {
        run_loss(context, options, in[0], in[1], out[0], out[1], launch);
      }};
}

void run_loss(const Context& context, CrossEntropyArgs args, const Array& logits,
              const Array& targets, const Array& loss, const Array& stats_out,
              const Launch& launch) {
  args.logits = Tensor(logits);
  args.targets = Tensor(without_columns(targets));
  args.out = Tensor(without_columns(loss));
  args.stats_out = Tensor(stats_out);
  cross_entropy(context, args, launch);
}

CrossEntropyBackwardArgs backward_args(const CrossEntropyArgs& forward) {
  return {.logits = forward.logits,
          .targets = forward.targets,
          .ignore_index = forward.ignore_index,
          .label_smoothing = forward.label_smoothing,
          .scale = forward.scale,
          .softcap = forward.softcap,
          .z_loss = forward.z_loss};
}

Problem softmax_gradient_problem(Random& random, const Problem& forward, const SoftmaxSpec& spec,
                                 DType dx) {
  const Array y = forward.solve(Context({.threads = 1}))[0];
  return {
      "backward of " + forward.name,
      {draw_dy(random, y), y},
      {output_like(y, dx)},
      [spec](const Context& context, const Arrays& in, const Arrays& out, const Launch& launch) {
        softmax_backward(context, {in[0], in[1], spec.scale, spec.log, out[0]}, launch);
      }};
}

Problem loss_gradient_problem(Random& random, const Problem& forward, const LossSpec& spec,
                              DType dlogits) {
  const Array& logits = forward.inputs[0];
  Problem problem{"backward of " + forward.name,
                  {logits, forward.inputs[1], draw_dy(random, forward.outputs[0])},
                  {output_like(logits, dlogits), forward.outputs[0], forward.outputs[1]}};
  problem.runs_in_parts = !spec.keeps_stats;  // each part checks all of them
  problem.operation = [spec](const Context& context, const Arrays& in, const Arrays& out,
                             const Launch& launch) {
    CrossEntropyBackwardArgs args = backward_args(spec.options);
    args.logits = Tensor(in[0]);
    args.targets = Tensor(without_columns(in[1]));
    args.dloss = Tensor(without_columns(in[2]));
    args.dlogits = Tensor(out[0]);
    args.stats = Tensor(out[2]);
    if (out[2]) {
      run_loss(context, spec.options, in[0], in[1], out[1], out[2], launch);
    } else {
      args.loss = Tensor(without_columns(out[1]));
    }
    cross_entropy_backward(context, args, launch);
  };
  return problem;
}

namespace {

Problem softmaxed(Random& random, const Array& x) {
  return softmax_problem(x, draw_softmax(random, x));
}

Problem loss(Random& random, const Array& x) { return loss_problem(random, x, draw_loss(random)); }

Problem softmax_gradient(Random& random, const Array& x) {
  const SoftmaxSpec spec = draw_softmax(random, x);
  const DType dx = draw_float(random, x.type());
  return softmax_gradient_problem(random, softmax_problem(x, spec), spec, dx);
}

Problem loss_gradient(Random& random, const Array& x) {
  const LossSpec spec = draw_loss(random);
  const Problem forward = loss_problem(random, x, spec);
  return loss_gradient_problem(random, forward, spec, draw_float(random, x.type()));
}

const Families<60> kSoftmaxes = {
    {"softmax", softmaxed, kRoundsOnce | kAccurate | kInPlace},
    {"cross_entropy", loss, kReducesRows},
};

const Families<130> kSoftmaxGradients = {
    {"softmax backward", softmax_gradient, kInPlace},
    {"cross_entropy backward", loss_gradient, kInPlace},
};

}  // namespace
}  // namespace mortar::tools

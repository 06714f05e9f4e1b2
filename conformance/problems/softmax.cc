#include "problems/softmax.h"

namespace mortar::tools {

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

}  // namespace mortar::tools

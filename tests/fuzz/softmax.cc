#include "parts.h"

namespace mortar::fuzz {

Tensor targets(Call& call, const Shape& shape) {
  const int64_t width = std::clamp<int64_t>(shape.back(), 1, 1 << 20);
  return call.with.checked(leading(shape), call.index_type(), [&](int64_t i) {
    return static_cast<double>(i % 5 == 4 ? -100 : i * 37 % width);
  });
}

namespace {

Tensor logit_stats(Call& call, const Shape& shape) {
  return call.choose.sometimes() ? stats(call, leading(shape), StatsKind::softmax) : nullptr;
}

// For either pass of the loss.
template <class Args>
Args draw_loss(Call& call, const Shape& shape) {
  Choices& choose = call.choose;
  return {.logits = call.input(shape),
          .targets = targets(call, shape),
          .ignore_index = choose.rarely() ? call.with.keep(std::vector{choose.wild()}) : nullptr,
          .scale = call.with.optional(choose.number(0.5)),
          .softcap = call.with.optional(choose.number(1)),
          .label_smoothing = choose.number(0.1 * choose.below(2)),
          .z_loss = choose.number(1e-4 * choose.below(2)),
          .stats = logit_stats(call, shape)};
}

void softmax(Call& call) {
  const Shape shape = call.sizes() + call.width();
  mortar_softmax_args args{.x = call.input(shape),
                           .scale = call.with.optional(call.choose.number(0.5)),
                           .log = call.choose.option(2),
                           .stats = logit_stats(call, shape)};
  args.out = call.output(shape, args.x);
  call.run(mortar_softmax, args);
}
const Operation kSoftmax("softmax", softmax);

void softmax_backward(Call& call) {
  const Shape shape = call.sizes() + call.width();
  mortar_softmax_backward_args args{.dy = call.input(shape),
                                    .y = call.input(shape),
                                    .scale = call.with.optional(call.choose.number(0.5)),
                                    .log = call.choose.option(2)};
  if (!call.choose.sometimes()) args.dx = call.output(shape, args.dy);
  if (call.choose.sometimes()) args.row_sums = call.with.input(leading(shape) + 1, MORTAR_F32);
  if (call.choose.sometimes()) args.row_sums_out = call.with.output(leading(shape) + 1, MORTAR_F32);
  call.run(mortar_softmax_backward, args);
}
const Operation kSoftmaxBackward("softmax_backward", softmax_backward);

void cross_entropy(Call& call) {
  const Shape shape = call.sizes() + call.width();
  auto args = draw_loss<mortar_cross_entropy_args>(call, shape);
  args.out = call.with.output(leading(shape), MORTAR_F32);
  if (call.choose.sometimes())
    args.stats_out = call.with.output(leading(shape) + MORTAR_STATS_WIDTH, MORTAR_F32);
  call.run(mortar_cross_entropy, args);
}
const Operation kCrossEntropy("cross_entropy", cross_entropy);

void cross_entropy_backward(Call& call) {
  const Shape shape = call.sizes() + call.width();
  auto args = draw_loss<mortar_cross_entropy_backward_args>(call, shape);
  args.dloss = call.with.input(call.broadcast(leading(shape)), MORTAR_F32);
  args.first_column = call.choose.integer(args.stats != nullptr ? call.choose.below(9) : 0);
  if (!call.choose.sometimes()) args.dlogits = call.output(shape, args.logits);
  if (call.choose.often()) args.loss = call.with.output(leading(shape), MORTAR_F32);
  call.run(mortar_cross_entropy_backward, args);
}
const Operation kCrossEntropyBackward("cross_entropy_backward", cross_entropy_backward);

}  // namespace
}  // namespace mortar::fuzz

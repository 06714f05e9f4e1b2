#include <bit>
#include <tuple>

#include "parts.h"

namespace mortar::fuzz {
namespace {

// Two tensors, or sometimes the alternate columns of one.
std::pair<Tensor, Tensor> x_and_up(Call& call, const Shape& shape) {
  if (!call.choose.sometimes() || shape.back() < 1 || shape.back() > 1 << 20)
    return {call.input(shape), call.maybe_input(shape)};
  const Tensor both = call.input(leading(shape) + 2 * shape.back());
  const int last = static_cast<int>(shape.size()) - 1;
  if (both == nullptr || both->rank != last + 1 || last >= MORTAR_MAX_RANK ||
      both->shape[last] != 2 * shape.back() || both->strides[last] != 1) {
    return {both, nullptr};
  }
  mortar_tensor even = *both;
  even.shape[last] = shape.back();
  even.strides[last] = 2;
  mortar_tensor odd = even;
  odd.data = std::bit_cast<void*>(std::bit_cast<uintptr_t>(even.data) + size_of(DType{even.dtype}));
  const mortar_tensor* parts = call.with.keep(std::vector{even, odd});
  return call.choose.often() ? std::pair{parts, parts + 1} : std::pair{parts + 1, parts};
}

// For either pass of `activate`.
template <class Args>
Args draw_activation(Call& call, const Shape& shape) {
  Choices& choose = call.choose;
  Args args{.kind = choose.option(MORTAR_ACTIVATION_SIGMOID + 1)};
  std::tie(args.x, args.up) = x_and_up(call, shape);
  if (args.kind == MORTAR_ACTIVATION_SILU || choose.rarely())
    args.alpha = call.with.optional(choose.number(1.702));
  args.x_limit = call.with.optional(choose.number(1));
  args.activation_limit = call.with.optional(choose.number(0.5));
  if (args.up == nullptr && !choose.rarely()) return args;
  args.up_limit = call.with.optional(choose.number(1));
  args.up_offset = choose.number(choose.below(2));
  return args;
}

void activate(Call& call) {
  const Shape shape = call.sizes() + call.width();
  auto args = draw_activation<mortar_activate_args>(call, shape);
  args.rounding = call.choose.option(MORTAR_ROUNDING_BEFORE_UP + 1);
  draw_ending(call, shape, args.up, args);
  call.run(mortar_activate, args);
}
const Operation kActivate("activate", activate);

void activate_backward(Call& call) {
  const Shape shape = call.sizes() + call.width();
  auto args = draw_activation<mortar_activate_backward_args>(call, shape);
  args.dy = call.input(shape);
  if (!call.choose.sometimes()) args.dx = call.output(shape, args.dy);
  if (args.up != nullptr || call.choose.rarely()) args.dup = call.maybe_output(shape);
  call.run(mortar_activate_backward, args);
}
const Operation kActivateBackward("activate_backward", activate_backward);

}  // namespace
}  // namespace mortar::fuzz

#include <array>
#include <bit>
#include <tuple>

#include "core/stats.h"
#include "operations.h"

namespace mortar::fuzz {
namespace {

// A shape whose axes from `axis` on form a row.
struct Rows {
  Shape shape;
  size_t axis;
  const int32_t* given_axis = nullptr;

  explicit Rows(Call& call) : shape(call.sizes() + call.width()), axis(shape.size() - 1) {
    if (!call.choose.sometimes()) return;
    axis = call.choose.below(std::ssize(shape));
    const int64_t named =
        static_cast<int64_t>(axis) - (call.choose.often() ? std::ssize(shape) : 0);
    given_axis = call.with.keep(std::vector{static_cast<int32_t>(call.choose.integer(named))});
  }

  Shape counted() const { return {shape.begin(), shape.begin() + static_cast<int64_t>(axis)}; }
  Shape kept() const {
    Shape ones = counted();
    ones.resize(shape.size(), 1);
    return ones;
  }
};

// Records with the right tag, and rarely any numbers after it.
Tensor stats(Call& call, const Shape& rows, StatsKind kind) {
  std::array<double, MORTAR_STATS_WIDTH> record{core::tag_of(kind), 64, 0, 0, 0, 2, 0, 0};
  if (kind == StatsKind::range) record = {core::tag_of(kind), -6, 6};
  if (kind == StatsKind::softmax) record = {core::tag_of(kind), 16384, 0, 1, 3, 9, 3, 1};
  while (call.choose.sometimes()) record[1 + call.choose.below(7)] = call.choose.wild_number();
  return call.with.checked(rows + MORTAR_STATS_WIDTH, MORTAR_F32,
                           [&](int64_t i) { return record[i % MORTAR_STATS_WIDTH]; });
}

Tensor norm_stats(Call& call, const Rows& rows, int32_t kind) {
  return call.choose.sometimes() ? stats(call, rows.counted(), core::stats_kind(NormKind{kind}))
                                 : nullptr;
}

mortar_dtype out_dtype(Call& call) { return call.choose.option(MORTAR_BF16 + 1); }

// For a norm or an activation. `other` is the input beside x.
template <class Args>
void draw_ending(Call& call, const Shape& shape, Tensor other, Args& args) {
  const Tensor replaced = call.choose.sometimes() && other != nullptr ? other : args.x;
  if (call.choose.often()) {
    args.out_dtype = out_dtype(call);
    args.quant = quant(call, shape);
  } else {
    args.out = call.output(shape, replaced);
  }
  if (args.quant == nullptr && !call.choose.rarely()) return;
  if (call.choose.sometimes()) args.smooth = call.maybe_operand(shape);
  if (call.choose.sometimes()) args.float_out = call.output(shape, replaced);
}

// For either pass of a norm.
template <class Args>
void draw_gate(Call& call, const Shape& shape, bool is_allowed, Args& args) {
  if (is_allowed ? !call.choose.often() : !call.choose.rarely()) return;
  args.gate = call.input(shape);
  args.gate_kind = call.choose.option(MORTAR_ACTIVATION_SIGMOID + 1);
  args.gate_first = call.choose.option(2);
}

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

Tensor targets(Call& call, const Shape& shape) {
  const int64_t width = std::clamp<int64_t>(shape.back(), 1, 1 << 20);
  return call.with.checked(leading(shape), call.index_type(), [&](int64_t i) {
    return static_cast<double>(i % 5 == 4 ? -100 : i * 37 % width);
  });
}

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

}  // namespace

void norm(Call& call) {
  const Rows rows(call);
  Choices& choose = call.choose;
  mortar_norm_args args{.kind = choose.option(4),
                        .rounding = choose.option(2),
                        .x = call.input(rows.shape),
                        .weight = call.maybe_operand(rows.shape),
                        .bias = call.maybe_operand(rows.shape),
                        .eps = choose.number(1e-6),
                        .weight_offset = choose.number(choose.below(2)),
                        .axis = rows.given_axis};
  args.stats = norm_stats(call, rows, args.kind);
  if (choose.sometimes()) args.inv_std = call.with.output(rows.kept(), MORTAR_F32);
  if (args.kind == MORTAR_NORM_LAYER && choose.often()) {
    args.mean = call.with.output(rows.kept(), MORTAR_F32);
  }
  if (choose.often()) {
    const mortar_dtype dtype = call.float_type();
    args.residual = call.with.input(rows.shape, dtype);
    args.residual_out = call.with.output(rows.shape, dtype, args.residual);
    if (choose.sometimes()) args.x_scale = call.maybe_operand(rows.shape);
  }
  draw_gate(call, rows.shape, args.kind == MORTAR_NORM_RMS && args.residual == nullptr, args);
  draw_ending(call, rows.shape, args.gate, args);
  call.run(mortar_norm, args);
}

void norm_backward(Call& call) {
  const Rows rows(call);
  const Shape summed = call.summed(rows.shape, rows.axis);
  mortar_norm_backward_args args{.kind = call.choose.option(4),
                                 .dy = call.input(rows.shape),
                                 .x = call.input(rows.shape),
                                 .weight = call.maybe_operand(rows.shape),
                                 .eps = call.choose.number(1e-6),
                                 .weight_offset = call.choose.number(call.choose.below(2)),
                                 .axis = rows.given_axis,
                                 .dsum = call.maybe_input(rows.shape),
                                 .dx = call.maybe_output(rows.shape),
                                 .dresidual = call.maybe_output(rows.shape),
                                 .dweight = call.maybe_output(summed),
                                 .dbias = call.maybe_output(summed)};
  args.stats = norm_stats(call, rows, args.kind);
  if (args.stats != nullptr) {
    args.row_sums = call.with.input(rows.counted() + 2, MORTAR_F32);
    if (call.choose.often()) args.row_sums_out = call.with.output(rows.counted() + 2, MORTAR_F32);
  }
  draw_gate(call, rows.shape,
            args.kind == MORTAR_NORM_RMS && args.dsum == nullptr && args.dresidual == nullptr,
            args);
  if (args.gate != nullptr) {
    args.bias = call.maybe_operand(rows.shape);
    args.dgate = call.maybe_output(rows.shape);
  }
  call.run(mortar_norm_backward, args);
}

void add(Call& call) {
  const Shape shape = call.sizes() + call.width();
  const mortar_dtype dtype = call.float_type();
  mortar_add_args args{.x = call.input(shape), .residual = call.with.input(shape, dtype)};
  args.out = call.with.output(shape, dtype, call.choose.often() ? args.x : args.residual);
  args.x_scale = call.maybe_operand(shape);
  call.run(mortar_add, args);
}

void add_backward(Call& call) {
  const Shape shape = call.sizes() + call.width();
  call.run(mortar_add_backward,
           {.dy = call.input(shape),
            .x = call.input(shape),
            .x_scale = call.input(call.broadcast(shape)),
            .dx = call.maybe_output(shape),
            .dx_scale = call.maybe_output(call.summed(shape, shape.size() - 1))});
}

void activate(Call& call) {
  const Shape shape = call.sizes() + call.width();
  auto args = draw_activation<mortar_activate_args>(call, shape);
  args.rounding = call.choose.option(MORTAR_ROUNDING_BEFORE_UP + 1);
  draw_ending(call, shape, args.up, args);
  call.run(mortar_activate, args);
}

void activate_backward(Call& call) {
  const Shape shape = call.sizes() + call.width();
  auto args = draw_activation<mortar_activate_backward_args>(call, shape);
  args.dy = call.input(shape);
  if (!call.choose.sometimes()) args.dx = call.output(shape, args.dy);
  if (args.up != nullptr || call.choose.rarely()) args.dup = call.maybe_output(shape);
  call.run(mortar_activate_backward, args);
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

void cross_entropy(Call& call) {
  const Shape shape = call.sizes() + call.width();
  auto args = draw_loss<mortar_cross_entropy_args>(call, shape);
  args.out = call.with.output(leading(shape), MORTAR_F32);
  if (call.choose.sometimes())
    args.stats_out = call.with.output(leading(shape) + MORTAR_STATS_WIDTH, MORTAR_F32);
  call.run(mortar_cross_entropy, args);
}

void cross_entropy_backward(Call& call) {
  const Shape shape = call.sizes() + call.width();
  auto args = draw_loss<mortar_cross_entropy_backward_args>(call, shape);
  args.dloss = call.with.input(call.broadcast(leading(shape)), MORTAR_F32);
  args.first_column = call.choose.integer(args.stats != nullptr ? call.choose.below(9) : 0);
  if (!call.choose.sometimes()) args.dlogits = call.output(shape, args.logits);
  if (call.choose.often()) args.loss = call.with.output(leading(shape), MORTAR_F32);
  call.run(mortar_cross_entropy_backward, args);
}

void quantize(Call& call) {
  const Shape shape = call.sizes() + call.width();
  call.run(
      mortar_quantize,
      {.x = call.input(shape),
       .smooth = call.maybe_operand(shape),
       .out_dtype = out_dtype(call),
       .quant = quant(call, shape),
       .stats = call.choose.sometimes() ? stats(call, leading(shape), StatsKind::range) : nullptr});
}

void partial_stats(Call& call) {
  const Rows rows(call);
  mortar_partial_stats_args args{
      .kind = call.choose.option(MORTAR_STATS_SOFTMAX + 1),
      .axis = rows.given_axis,
      .x = call.input(rows.shape),
      .out = call.with.output(rows.counted() + MORTAR_STATS_WIDTH, MORTAR_F32)};
  if (args.kind == MORTAR_STATS_RANGE || call.choose.rarely()) {
    args.out_dtype = out_dtype(call);
    args.smooth = call.maybe_operand(rows.shape);
  }
  if (args.kind == MORTAR_STATS_SOFTMAX || call.choose.rarely()) {
    args.scale = call.with.optional(call.choose.number(0.5));
    args.softcap = call.with.optional(call.choose.number(1));
    if (call.choose.often()) args.targets = targets(call, rows.shape);
    args.first_column = call.choose.integer(args.targets != nullptr ? call.choose.below(9) : 0);
  }
  call.run(mortar_partial_stats, args);
}

void combine_stats(Call& call) {
  const Shape rows = call.sizes();
  Shape parts = rows;
  parts.insert(parts.begin(), call.size());
  call.run(mortar_combine_stats,
           {.parts = stats(call, parts, StatsKind{call.choose.below(MORTAR_STATS_SOFTMAX + 1)}),
            .out = call.with.output(rows + MORTAR_STATS_WIDTH, MORTAR_F32)});
}

}  // namespace mortar::fuzz

#include "parts.h"

namespace mortar::fuzz {
namespace {

Tensor norm_stats(Call& call, const Rows& rows, int32_t kind) {
  return call.choose.sometimes() ? stats(call, rows.counted(), core::stats_kind(NormKind{kind}))
                                 : nullptr;
}

// For either pass of a norm.
template <class Args>
void draw_gate(Call& call, const Shape& shape, bool is_allowed, Args& args) {
  if (is_allowed ? !call.choose.often() : !call.choose.rarely()) return;
  args.gate = call.input(shape);
  args.gate_kind = call.choose.option(MORTAR_ACTIVATION_SIGMOID + 1);
  args.gate_first = call.choose.option(2);
}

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
const Operation kNorm("norm", norm, 2);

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
const Operation kNormBackward("norm_backward", norm_backward);

void add(Call& call) {
  const Shape shape = call.sizes() + call.width();
  const mortar_dtype dtype = call.float_type();
  mortar_add_args args{.x = call.input(shape), .residual = call.with.input(shape, dtype)};
  args.out = call.with.output(shape, dtype, call.choose.often() ? args.x : args.residual);
  args.x_scale = call.maybe_operand(shape);
  call.run(mortar_add, args);
}
const Operation kAdd("add", add);

void add_backward(Call& call) {
  const Shape shape = call.sizes() + call.width();
  call.run(mortar_add_backward,
           {.dy = call.input(shape),
            .x = call.input(shape),
            .x_scale = call.input(call.broadcast(shape)),
            .dx = call.maybe_output(shape),
            .dx_scale = call.maybe_output(call.summed(shape, shape.size() - 1))});
}
const Operation kAddBackward("add_backward", add_backward);

}  // namespace
}  // namespace mortar::fuzz

#include "mortar/quantize.hpp"
#include "parts.h"

namespace mortar::fuzz {
namespace {

mortar_dtype code_type(Call& call) { return MORTAR_INT8 + call.choose.among({0, 0, 1, 2, 3}); }
mortar_dtype zero_type(Call& call) { return call.choose.among({MORTAR_INT32, MORTAR_F32}); }
mortar_dtype scale_type(Call& call) {
  return call.choose.among({MORTAR_F32, MORTAR_F32, MORTAR_FP8_E8M0, MORTAR_FP8_E4M3});
}

// With scales of this dtype.
struct Groups {
  int64_t size;
  int32_t layout = MORTAR_SCALE_LAYOUT_ROWS;
  Shape shape;
  Shape scales;

  Groups(Call& call, const Shape& x, mortar_dtype scale) {
    Choices& choose = call.choose;
    const bool in_blocks = scale != MORTAR_F32;
    size = in_blocks ? choose.among({0, 0, 16, 128, 256}) : choose.among({0, 0, 1, 2, 32, 128});
    const int64_t usual = in_blocks ? (scale == MORTAR_FP8_E8M0 ? 32 : 16) : 0;
    const int64_t each = size != 0 ? size : usual;
    scales = shape =
        leading(x) + (each != 0 ? x.back() / each + (x.back() % each != 0 ? 1 : 0) : 1);
    size = choose.integer(size);
    double rows = 1;
    for (const int64_t length : leading(x)) rows *= static_cast<double>(length);
    if (!choose.sometimes() || std::abs(rows) > 0x1p56 || shape.back() > int64_t{1} << 56) return;
    layout = static_cast<int32_t>(choose.integer(in_blocks ? 1 + choose.below(3) : 1));
    const ScaleCounts room =
        padded_counts(ScaleLayout{layout}, {static_cast<int64_t>(rows), shape.back()});
    scales = {room.rows, room.groups};
  }
};

void draw_f32_scaled(Call& call, const Shape& groups, mortar_quant& quant) {
  Choices& choose = call.choose;
  Operands& with = call.with;
  quant.dtype = code_type(call);
  if (quant.dtype <= MORTAR_UINT8 || choose.rarely()) {
    quant.scheme = choose.option(MORTAR_SCHEME_EXECUTORCH_CPU + 1);
    const int64_t least = quant.dtype == MORTAR_INT8 ? -choose.below(129) : choose.below(8);
    quant.quant_min = with.optional(static_cast<int32_t>(choose.integer(least)));
    quant.quant_max = with.optional(choose.option(128));
    if (choose.often()) quant.code_sums = with.output(groups, MORTAR_INT32);
  }
  if (choose.sometimes()) {
    const double scale = choose.among<double>({0.5, FLT_MIN, FLT_MAX});
    quant.static_scale =
        with.checked(call.broadcast(groups), MORTAR_F32, [&](int64_t) { return scale; });
    if (choose.often()) {
      quant.static_zero_point =
          with.checked(call.broadcast(groups), zero_type(call), [](int64_t) { return 0; });
    }
  }
  if (!choose.sometimes()) quant.zero_point = with.output(groups, zero_type(call));
}

Tensor outer_scale(Call& call, const Shape& x) {
  const double scale = call.choose.among({0.5, 0x1p-115, 0x1p117});
  return call.with.checked(call.broadcast(call.choose.often() ? leading(x) : leading(x) + 1),
                           MORTAR_F32, [&](int64_t) { return scale; });
}

mortar_dtype block_code_type(Call& call, mortar_dtype scale) {
  if (scale == MORTAR_FP8_E4M3 && !call.choose.rarely()) return MORTAR_FP4_E2M1;
  return call.choose.among({MORTAR_FP4_E2M1, MORTAR_FP8_E4M3, MORTAR_FP8_E5M2});
}

Shape values_of(const Shape& x, mortar_dtype codes) {
  return codes == MORTAR_FP4_E2M1 ? leading(x) + x.back() / 2 : x;
}

mortar_dtype stored_as(mortar_dtype codes) {
  return codes == MORTAR_FP4_E2M1 ? MORTAR_UINT8 : codes;
}

}  // namespace

const mortar_quant* quant(Call& call, const Shape& shape) {
  Choices& choose = call.choose;
  Operands& with = call.with;
  const mortar_dtype scale = scale_type(call);
  const Groups groups(call, shape, scale);
  mortar_quant quant{.group_size = groups.size, .scale_layout = groups.layout};
  if (scale == MORTAR_F32 || choose.rarely()) draw_f32_scaled(call, groups.shape, quant);
  if (scale != MORTAR_F32) {
    quant.dtype = block_code_type(call, scale);
    quant.scheme = scale == MORTAR_FP8_E8M0 ? MORTAR_SCHEME_MX_FLOOR + choose.below(4)
                                            : MORTAR_SCHEME_NVFP4 + choose.below(2);
  }
  if (scale != MORTAR_FP8_E4M3 || choose.rarely()) quant.eps = with.optional(choose.number(1e-5));
  if (scale == MORTAR_FP8_E4M3 || choose.rarely()) {
    if (choose.often()) quant.static_outer_scale = outer_scale(call, shape);
    if (!choose.sometimes()) quant.outer_scale = with.output(leading(shape) + 1, MORTAR_F32);
  }
  if (choose.below(8) != 1)
    quant.values = with.output(values_of(shape, quant.dtype), stored_as(quant.dtype));
  quant.scale = with.output(groups.scales, scale);
  return with.sized(quant);
}

namespace {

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
const Operation kQuantize("quantize", quantize);

void dequantize(Call& call) {
  const Shape shape = call.sizes() + call.width();
  const mortar_dtype scale = scale_type(call);
  const mortar_dtype codes = scale == MORTAR_F32 ? code_type(call) : block_code_type(call, scale);
  const Groups groups(call, shape, scale);
  mortar_dequantize_args args{
      .values = call.with.input(values_of(shape, codes), stored_as(codes)),
      .scale =
          call.with.input(groups.layout != 0 ? groups.scales : call.broadcast(groups.shape), scale),
      .group_size = groups.size,
      .out = call.output(shape),
      .scale_layout = groups.layout};
  if (scale == MORTAR_F32 ? call.choose.often() : call.choose.rarely())
    args.zero_point = call.with.input(call.broadcast(groups.shape), zero_type(call));
  if (scale == MORTAR_FP8_E4M3 ? call.choose.often() : call.choose.rarely())
    args.outer_scale = outer_scale(call, shape);
  call.run(mortar_dequantize, args);
}
const Operation kDequantize("dequantize", dequantize);

void rescale(Call& call) {
  Choices& choose = call.choose;
  const Shape shape = call.sizes() + call.width();
  const auto per_row = [&] { return call.broadcast(leading(shape) + 1); };
  const auto maybe = [&](const Shape& sizes, mortar_dtype dtype) {
    return choose.sometimes() ? nullptr : call.with.input(sizes, dtype);
  };
  mortar_rescale_args args{.product = call.with.input(shape, MORTAR_INT32),
                           .x_scale = call.with.input(per_row(), MORTAR_F32),
                           .x_code_sums = maybe(per_row(), MORTAR_INT32),
                           .x_width = choose.integer(64),
                           .weight_scale = call.input(call.broadcast(shape)),
                           .weight_sums = maybe(call.broadcast(shape), call.index_type()),
                           .weight_zero_point = maybe(call.broadcast(shape), zero_type(call)),
                           .bias = call.maybe_operand(shape),
                           .out = call.output(shape)};
  if (choose.often()) {
    const double zero = choose.below(2);
    args.x_zero_point =
        call.with.checked(per_row(), zero_type(call), [&](int64_t) { return zero; });
  }
  call.run(mortar_rescale, args);
}
const Operation kRescale("rescale", rescale);

}  // namespace
}  // namespace mortar::fuzz

#include "problems/quantizers.h"

#include <cmath>

#include "core/formats.h"

namespace mortar::tools {
namespace {

Shape groups_of(const Shape& shape, const QuantSpec& spec) {
  return with_width(shape, (shape.back() - 1) / spec.group_size(shape.back()) + 1);
}

Shape scales_of(const Shape& shape, const QuantSpec& spec) {
  Shape groups = groups_of(shape, spec);
  if (spec.quant.scale_layout == ScaleLayout::rows) return groups;
  const int64_t rows = shape[kBatchAxis] * shape[kTokenAxis] * shape[kHeadAxis];
  const ScaleCounts room = padded_counts(spec.quant.scale_layout, {rows, groups.back()});
  return {1, 1, 1, room.rows * room.groups};
}

Array codes_like(const Shape& shape, DType dtype) {
  return dtype == DType::fp4_e2m1 ? Array(DType::uint8, with_width(shape, shape.back() / 2))
                                  : Array(dtype, shape);
}

Array scales(Random& random, const Shape& shape) {
  return Array::generate(DType::f32, shape, [&](int64_t) { return random.uniform(0.002, 0.1); });
}

// One that any of the ranges drawn here allows.
Array given_zero_point(Random& random, const Shape& shape, const QuantSpec& spec) {
  if (!core::is_int8(spec.quant.dtype) || spec.zero_point == DType::none) return {};
  return integers(random, spec.zero_point, groups_of(shape, spec), 0, 7);
}

Array given_scales(Random& random, const Shape& shape, const QuantSpec& spec) {
  if (spec.scale() == DType::f32) return scales(random, scales_of(shape, spec));
  return Array::generate(spec.scale(), scales_of(shape, spec), [&](int64_t) {
    const double size = std::ldexp(1, static_cast<int>(random.integer(-9, 2)));
    return spec.is_nvfp4() ? size * random.uniform(1, 2) : size;
  });
}

}  // namespace

DType QuantSpec::scale() const {
  if (quant.scheme < Scheme::mx_floor) return DType::f32;
  return quant.scheme < Scheme::nvfp4 ? DType::fp8_e8m0 : DType::fp8_e4m3;
}

int64_t QuantSpec::group_size(int64_t width) const {
  if (quant.group_size != 0) return quant.group_size;
  return scale() == DType::f32 ? width : (is_nvfp4() ? 16 : 32);
}

Quant QuantSpec::with(const Tensor& static_scale, const Tensor& static_zero_point) const {
  Quant given = quant;
  (is_nvfp4() ? given.outer_scale : given.scale) = static_scale;
  given.zero_point = static_zero_point;
  return given;
}

Quantized QuantSpec::quantized(const Tensor& values, const Tensor& scales, const Tensor& third,
                               const Tensor& sums) const {
  if (is_nvfp4()) return {.values = values, .scale = scales, .outer_scale = third};
  return {values, scales, third, sums};
}

Problem quantize_problem(Random& random, const Array& x, const QuantSpec& spec, DType smooth,
                         DType rounded_to) {
  const Shape groups = spec.is_nvfp4() ? with_width(x.sizes(), 1) : groups_of(x.sizes(), spec);
  const auto per_group = [&](DType dtype) {
    return dtype != DType::none ? Array(dtype, groups) : Array();
  };
  const DType beside = spec.scale() == DType::fp8_e8m0 ? DType::none : spec.zero_point;
  Problem problem{named("quantize out_dtype, scheme, group_size, layout, bounds:", rounded_to,
                        spec.quant.scheme, spec.quant.group_size, spec.quant.scale_layout,
                        spec.quant.quant_min.value_or(-999), spec.quant.quant_max.value_or(999)),
                  {x, per_column(random, smooth, x, 0.3, 1), {}, {}},
                  {codes_like(x.sizes(), spec.quant.dtype),
                   {spec.scale(), scales_of(x.sizes(), spec)},
                   per_group(spec.is_nvfp4() ? DType::f32 : beside),
                   per_group(spec.code_sums ? DType::int32 : DType::none)}};
  if (spec.is_static) {
    problem.inputs[2] = scales(random, groups);
    problem.inputs[3] = given_zero_point(random, x.sizes(), spec);
  }
  problem.operation = [spec, rounded_to](const Context& context, const Arrays& in,
                                         const Arrays& out, const Launch& launch) {
    quantize(context,
             {in[0], spec.with(in[2], in[3]), in[1], rounded_to,
              spec.quantized(out[0], out[1], out[2], out[3])},
             launch);
  };
  return problem;
}

Problem dequantize_problem(Random& random, const Shape& shape, const QuantSpec& spec, DType out) {
  const Array codes = codes_like(shape, spec.quant.dtype);
  const int64_t least = codes.type() == DType::int8 ? -128 : 0;
  const Arrays inputs = {core::is_fp8(codes.type())
                             ? bell_array(random, codes.type(), shape, 100)
                             : integers(random, codes.type(), codes.sizes(), least, least + 255),
                         given_scales(random, shape, spec),
                         spec.is_nvfp4() ? scales(random, with_width(shape, 1))
                                         : given_zero_point(random, shape, spec)};
  const auto operation = [spec](const Context& context, const Arrays& in, const Arrays& outputs,
                                const Launch& launch) {
    dequantize(context,
               {spec.quantized(in[0], in[1], in[2]), spec.quant.group_size, outputs[0],
                spec.quant.scale_layout},
               launch);
  };
  return {named("dequantize group_size, layout:", spec.quant.group_size, spec.quant.scale_layout),
          inputs,
          {{out, shape}},
          operation};
}

Problem rescale_problem(Random& random, const Shape& shape, const RescaleSpec& spec, DType out) {
  const Shape per_row = with_width(shape, 1);
  const Shape of_weight = {1, 1, 1, spec.per_tensor ? 1 : shape.back()};
  const auto drawn = [&](DType dtype, const Shape& sizes, int64_t most) {
    return dtype != DType::none ? integers(random, dtype, sizes, -most, most) : Array();
  };
  // So small that the results fit in f16.
  const auto small_scales = [&](DType dtype, const Shape& sizes, double size) {
    return Array::generate(dtype, sizes, [&](int64_t) { return size * random.uniform(0.5, 1); });
  };
  const int64_t sums = 127 * spec.depth;
  const Array product = drawn(DType::int32, shape, std::min<int64_t>(127 * sums, INT32_MAX));
  const auto operation = [depth = spec.depth](const Context& context, const Arrays& in,
                                              const Arrays& outputs, const Launch& launch) {
    const Tensor codes(nullptr, DType::int8, {0, depth});
    rescale(context, {in[0], {codes, in[1], in[2], in[3]}, in[4], in[5], in[6], in[7], outputs[0]},
            launch);
  };
  return {
      named("rescale depth:", spec.depth),
      {product, small_scales(DType::f32, per_row, 1 / static_cast<double>(sums)),
       drawn(spec.zero_point, per_row, 127), drawn(DType::int32, per_row, sums),
       small_scales(spec.weight_scale, of_weight, 0.02),
       drawn(spec.zero_point != DType::none ? spec.weight_sums : DType::none,
             {1, 1, 1, shape.back()}, sums),
       drawn(spec.weight_zero_point, of_weight, 127), per_column(random, spec.bias, product, 1, 0)},
      {{out, shape}},
      operation};
}

QuantSpec draw_f32_scaled(Random& random, int64_t width) {
  QuantSpec spec{.is_static = random.integer(0, 3) == 0,
                 .zero_point = random.pick({DType::int32, DType::f32})};
  Quant& quant = spec.quant;
  quant.dtype =
      random.pick({DType::int8, DType::int8, DType::uint8, DType::fp8_e4m3, DType::fp8_e5m2});
  if (quant.dtype == DType::int8) quant.scheme = Scheme{static_cast<int32_t>(random.integer(0, 8))};
  if (quant.dtype == DType::uint8) {
    quant.scheme =
        random.pick({Scheme::asymmetric, Scheme::torchao_symmetric, Scheme::executorch,
                     Scheme::decomposed_asymmetric, Scheme::onnx, Scheme::executorch_cpu});
  }
  if (!core::is_fp8(quant.dtype) && random.integer(0, 2) == 0) {
    if (quant.dtype == DType::int8 && random.coin()) quant.quant_min = random.pick({-127, -8});
    if (random.coin()) quant.quant_max = random.pick({7, 15});
  }
  if (random.integer(0, 4) == 0) quant.eps = 0.02F;
  if (random.coin()) {
    quant.group_size = random.integer(1, width);
    if (width % 8 == 0 && random.coin()) quant.group_size = random.pick({8, 24, 32, 128, 256});
    const bool whole = random.integer(0, 2) > 0;
    while (whole && width % quant.group_size != 0) --quant.group_size;
  }
  spec.code_sums = !core::is_fp8(quant.dtype) && random.integer(0, 2) == 0;
  return spec;
}

QuantSpec draw_block_scaled(Random& random, int64_t width) {
  QuantSpec spec;
  Quant& quant = spec.quant;
  quant.dtype = random.pick({DType::fp8_e4m3, DType::fp8_e4m3, DType::fp8_e5m2});
  quant.scheme =
      random.pick({Scheme::mx_floor, Scheme::mx_rceil, Scheme::mx_even, Scheme::mx_ceil});
  if (width % 2 == 0 && random.integer(0, 2) > 0) {
    quant.dtype = DType::fp4_e2m1;
    if (random.coin()) quant.scheme = random.pick({Scheme::nvfp4, Scheme::nvfp4_vllm});
  }
  quant.group_size = random.pick({0, 0, 0, 16, 32, 64, 128, 256});
  spec.is_static = spec.is_nvfp4() && random.coin();
  if (!spec.is_nvfp4() && random.integer(0, 4) == 0) quant.eps = 0.02F;
  return spec;
}

QuantSpec draw_quant(Random& random, int64_t width) {
  return random.integer(0, 2) == 0 ? draw_block_scaled(random, width)
                                   : draw_f32_scaled(random, width);
}

QuantSpec draw_row_quant(Random& random) {
  const QuantSpec any = draw_f32_scaled(random, 1);
  QuantSpec spec{.quant = any.quant, .zero_point = any.zero_point};
  spec.quant.group_size = 0;
  return spec;
}

DType draw_smooth(Random& random, const Array& x) {
  return random.integer(0, 2) == 0 ? draw_float(random, x.type()) : DType::none;
}

namespace {

Problem quantized(Random& random, const Array& x) {
  const QuantSpec spec = draw_quant(random, x.width());
  const DType smooth = draw_smooth(random, x);
  return quantize_problem(random, x, spec, smooth, draw_float(random, x.type()));
}

Problem dequantized(Random& random, const Array& x) {
  return dequantize_problem(random, x.sizes(), draw_quant(random, x.width()), x.type());
}

Problem rescaled(Random& random, const Array& x) {
  const auto zero_point = [&] { return random.pick({DType::none, DType::int32, DType::f32}); };
  const RescaleSpec spec{draw_float(random, DType::f32),
                         draw_optional(random, x.type()),
                         zero_point(),
                         random.pick({DType::int32, DType::int64}),
                         zero_point(),
                         random.pick({3, 4096, 1 << 23}),
                         random.integer(0, 3) == 0};
  return rescale_problem(random, x.sizes(), spec, x.type());
}

const Families<30> kQuantizers = {
    {"quantize", quantized},
    {"dequantize", dequantized, kRoundsOnce | kAccurate},
    {"rescale", rescaled},
};

}  // namespace
}  // namespace mortar::tools

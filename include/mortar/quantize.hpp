#pragma once

#include <optional>

#include "mortar/types.hpp"

namespace mortar {

// See mortar_quant.
struct Quant {
  DType dtype = DType::int8;
  Scheme scheme = Scheme::symmetric;
  std::optional<int32_t> quant_min;
  std::optional<int32_t> quant_max;
  int64_t group_size = 0;
  std::optional<float> eps;
  Tensor scale;  // makes it static
  Tensor zero_point;
  Tensor outer_scale;
  ScaleLayout scale_layout = ScaleLayout::rows;
};

struct Quantized {
  Tensor values;
  Tensor scale;
  Tensor zero_point;
  Tensor code_sums;
  Tensor outer_scale;
};

struct ScaleCounts {
  int64_t rows;
  int64_t groups;
};

// The rows and groups that a layout has room for. Their product is the size of `scale`.
constexpr ScaleCounts padded_counts(ScaleLayout layout, ScaleCounts counts) {
  const auto up = [](int64_t count, int64_t step) { return (count + step - 1) / step * step; };
  if (layout == ScaleLayout::rows) return counts;
  return {up(counts.rows, layout == ScaleLayout::swizzled ? 128 : 4),
          up(counts.groups, layout == ScaleLayout::columns ? 1 : 4)};
}

namespace detail {

inline mortar_quant lower(const Quant& quant, const Quantized& out) {
  auto c = sized<mortar_quant>();
  c.dtype = code(quant.dtype);
  c.scheme = code(quant.scheme);
  c.quant_min = pointer(quant.quant_min);
  c.quant_max = pointer(quant.quant_max);
  c.group_size = quant.group_size;
  c.eps = pointer(quant.eps);
  c.static_scale = quant.scale.get();
  c.static_zero_point = quant.zero_point.get();
  c.values = out.values.get();
  c.scale = out.scale.get();
  c.zero_point = out.zero_point.get();
  c.code_sums = out.code_sums.get();
  c.static_outer_scale = quant.outer_scale.get();
  c.outer_scale = out.outer_scale.get();
  c.scale_layout = code(quant.scale_layout);
  return c;
}

}  // namespace detail

struct QuantizeArgs {
  Tensor x;
  Quant quant;
  Tensor smooth;
  DType out_dtype = DType::none;  // the float type that x is rounded to first
  Quantized out;
  Tensor stats;  // the range of a split row
};

inline void quantize(const Context& context, const QuantizeArgs& args, const Launch& launch = {}) {
  const mortar_quant quant = detail::lower(args.quant, args.out);
  auto c = detail::sized<mortar_quantize_args>();
  c.x = args.x.get();
  c.smooth = args.smooth.get();
  c.out_dtype = detail::code(args.out_dtype);
  c.quant = &quant;
  c.stats = args.stats.get();
  detail::run(mortar_quantize, context, c, launch);
}

struct ChooseQParamsArgs {
  Tensor x;
  Quant quant;
  DType out_dtype = DType::none;
  Tensor scale;
  Tensor zero_point;
  Tensor stats;
};

inline void choose_qparams(const Context& context, const ChooseQParamsArgs& args,
                           const Launch& launch = {}) {
  const Quantized out{.scale = args.scale, .zero_point = args.zero_point};
  quantize(context, {args.x, args.quant, {}, args.out_dtype, out, args.stats}, launch);
}

struct DequantizeArgs {
  Quantized quantized;
  int64_t group_size = 0;
  Tensor out;
  ScaleLayout scale_layout = ScaleLayout::rows;
};

inline void dequantize(const Context& context, const DequantizeArgs& args,
                       const Launch& launch = {}) {
  auto c = detail::sized<mortar_dequantize_args>();
  c.values = args.quantized.values.get();
  c.scale = args.quantized.scale.get();
  c.zero_point = args.quantized.zero_point.get();
  c.group_size = args.group_size;
  c.out = args.out.get();
  c.outer_scale = args.quantized.outer_scale.get();
  c.scale_layout = detail::code(args.scale_layout);
  detail::run(mortar_dequantize, context, c, launch);
}

// See mortar_rescale_args.
struct RescaleArgs {
  Tensor product;
  Quantized x;  // of its values, only the width is read
  Tensor weight_scale;
  Tensor weight_sums;
  Tensor weight_zero_point;
  Tensor bias;
  Tensor out;
};

inline void rescale(const Context& context, const RescaleArgs& args, const Launch& launch = {}) {
  const Tensor& codes = args.x.values;
  auto c = detail::sized<mortar_rescale_args>();
  c.product = args.product.get();
  c.x_scale = args.x.scale.get();
  c.x_zero_point = args.x.zero_point.get();
  c.x_code_sums = args.x.code_sums.get();
  c.x_width = codes.rank > 0 && codes.rank <= MORTAR_MAX_RANK ? codes.shape[codes.rank - 1] : 0;
  c.weight_scale = args.weight_scale.get();
  c.weight_sums = args.weight_sums.get();
  c.weight_zero_point = args.weight_zero_point.get();
  c.bias = args.bias.get();
  c.out = args.out.get();
  detail::run(mortar_rescale, context, c, launch);
}

}  // namespace mortar

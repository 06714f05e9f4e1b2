// The quantiser in every format, and the two ways back to floats. NVFP4's outer scale takes the
// place of a static scale and of a zero point.
#pragma once

#include "problems/family.h"

namespace mortar::tools {

struct QuantSpec {
  Quant quant;
  bool is_static = false;
  DType zero_point = DType::int32;
  bool code_sums = false;

  DType scale() const;
  bool is_nvfp4() const { return scale() == DType::fp8_e4m3; }
  int64_t group_size(int64_t width) const;

  Quant with(const Tensor& static_scale, const Tensor& static_zero_point) const;
  Quantized quantized(const Tensor& values, const Tensor& scales, const Tensor& third,
                      const Tensor& sums = {}) const;
};

// x, smooth, static scale, static zero point; values, scale, zero point, code sums
Problem quantize_problem(Random& random, const Array& x, const QuantSpec& spec,
                         DType smooth = DType::none, DType rounded_to = DType::none);
// values, scale, zero point; y
Problem dequantize_problem(Random& random, const Shape& shape, const QuantSpec& spec, DType out);

struct RescaleSpec {
  DType weight_scale = DType::f32;
  DType bias = DType::none;
  DType zero_point = DType::none;
  DType weight_sums = DType::int32;  // beside a zero point
  DType weight_zero_point = DType::none;
  int64_t depth = 4096;
  bool per_tensor = false;  // the weight has one scale and one zero point
};

// product, scale, zero point, code sums, weight scale, weight sums, weight zero point, bias; y
Problem rescale_problem(Random& random, const Shape& shape, const RescaleSpec& spec, DType out);

// Any format but a block-scaled one, any that is, and either. Their scales are in rows.
QuantSpec draw_f32_scaled(Random& random, int64_t width);
QuantSpec draw_block_scaled(Random& random, int64_t width);
QuantSpec draw_quant(Random& random, int64_t width);
// A dynamic scale for the whole row, as a split row has.
QuantSpec draw_row_quant(Random& random);
// The dtype of the smoothing factors, or more often none.
DType draw_smooth(Random& random, const Array& x);

}  // namespace mortar::tools

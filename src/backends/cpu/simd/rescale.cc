// y = fma(product * weight_scale, scale, bias), rounded once on store. Reads four bytes and writes
// a float.
#include "backends/cpu/rescale.h"

#include "backends/cpu/simd/lines.h"

HWY_BEFORE_NAMESPACE();
namespace mortar::cpu::HWY_NAMESPACE {
namespace {

// f64 holds every term. The compiler vectorises the loop, and takes its tests out.
template <class Zero>
HWY_INLINE void subtract_from_row(const int32_t* product, const int32_t* sums, const Zero* zeros,
                                  float* __restrict out, int64_t columns, ZeroTerms terms) {
  for (int64_t i = 0; i < columns; ++i) {
    double steps = product[i];
    if (sums != nullptr) steps -= terms.zero_point * sums[i];
    if (zeros != nullptr) steps -= terms.centred_sum * zeros[i];
    out[i] = static_cast<float>(steps);
  }
}

void subtract_zero_points(const Tile& product, const Tile& sums, const Tile& zeros, const Tile& out,
                          Extent extent, const ZeroTerms* terms) {
  for (int64_t row = 0; row < extent.rows; ++row) {
    const auto subtract = [&]<class Zero>(Zero) MORTAR_INLINED {
      subtract_from_row(product.row<int32_t>(row), sums.row<int32_t>(row), zeros.row<Zero>(row),
                        out.row<float>(row), extent.columns, terms[row]);
    };
    zeros.dtype == DType::f32 ? subtract(float{}) : subtract(int32_t{});
  }
}

template <class T>
HWY_NOINLINE void scale_rows(const Tile product, const Tile weight_scale, const Tile bias,
                             const Tile out, Extent extent, const float* scales) {
  const bool is_integer = product.dtype == DType::int32;
  for (int64_t row = 0; row < extent.rows; ++row) {
    const Line<float> steps(product, row);
    const Line<T, Order::natural> factors(weight_scale, row);
    const Line<T, Order::natural> biases(bias, row);
    const Line<T, Order::natural> results(out, row);
    const float scale = scales[row];
    const auto scaled = [&](V stored, V factor, V offset) MORTAR_INLINED {
      const V value = hn::ConvertTo(df, hn::BitCast(hn::RebindToSigned<DF>(), stored));
      return fused(hn::Mul(is_integer ? value : stored, factor), splat(scale), offset);
    };
    const auto step = [&](int64_t i, AnyUnit count) MORTAR_INLINED {
      V a;
      V b;
      V factor_a;
      V factor_b;
      V bias_a = splat(-0.0F);
      V bias_b = bias_a;
      steps.load(i, count, a, b);
      factors.load(i, count, factor_a, factor_b);
      if (biases) biases.load(i, count, bias_a, bias_b);
      results.store(i, count, scaled(a, factor_a, bias_a), scaled(b, factor_b, bias_b));
    };
    along_lines(extent.columns, out.streams, step, results, steps);
  }
}

void scale_product(const Tile& product, const Tile& weight_scale, const Tile& bias, const Tile& out,
                   Extent extent, const float* scales) {
  const bool all_f32 = narrow_dtype({weight_scale.dtype, bias.dtype, out.dtype}) == DType::f32;
  auto* kernel = kTunes && all_f32 ? scale_rows<float> : scale_rows<Mixed>;
  kernel(product, weight_scale, bias, out, extent, scales);
}

}  // namespace

extern const RescaleKernels kRescaleKernels{subtract_zero_points, scale_product};

}  // namespace mortar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

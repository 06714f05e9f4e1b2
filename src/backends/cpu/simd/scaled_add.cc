// sum = fma(x, scale, residual), rounded once on store, and its gradient. Each reads its inputs
// once, and writes once.
#include "backends/cpu/simd/scaled_add.h"

#include "backends/cpu/simd/lines.h"

HWY_BEFORE_NAMESPACE();
namespace mortar::cpu::HWY_NAMESPACE {

template <class T>
HWY_NOINLINE void add_scaled_rows(const Tile x, const Tile scale, const Tile residual,
                                  const Tile sum, const Tile copy, Extent extent) {
  for (int64_t row = 0; row < extent.rows; ++row) {
    const Line<T> terms(x, row);
    const Line<T> scales(scale, row);
    const Line<T> residuals(residual, row);
    const Line<T> sums(sum, row);
    const Line<T> copies(copy, row);
    const auto step = [&](int64_t i, AnyUnit count) MORTAR_INLINED {
      V a;
      V b;
      V scale_a;
      V scale_b;
      V sum_a;
      V sum_b;
      terms.load(i, count, a, b);
      scales.load(i, count, scale_a, scale_b);
      residuals.load(i, count, sum_a, sum_b);
      a = fused(a, scale_a, sum_a);
      b = fused(b, scale_b, sum_b);
      sums.store(i, count, a, b);
      if (copies) copies.store(i, cached(count), a, b);
    };
    along_lines(extent.columns, sum.streams, step, sums, terms, residuals);
  }
}

void add_scaled(const Tile& x, const Tile& scale, const Tile& residual, const Tile& sum,
                const Tile& copy, Extent extent) {
  with_common_type(x.dtype, {scale.dtype, residual.dtype}, [&]<class T>(T) MORTAR_INLINED {
    add_scaled_rows<T>(x, scale, residual, sum, copy, extent);
  });
}

template <class T>
HWY_NOINLINE void scale_gradient_rows(const Tile dy, const Tile x, const Tile scale, const Tile dx,
                                      Extent extent, float* dscale) {
  constexpr Order kOrder = Order::natural;  // as the column sums are
  for (int64_t row = 0; row < extent.rows; ++row) {
    const Line<T> given(dy, row);
    const Line<T> terms(x, row);
    const Line<T> scales(scale, row);
    const Line<T> out(dx, row);
    const auto step = [&](int64_t i, AnyUnit count) MORTAR_INLINED {
      V dy_a;
      V dy_b;
      V a;
      V b;
      given.template load<kOrder>(i, count, dy_a, dy_b);
      if (dscale != nullptr) {
        float* sums = dscale + i;
        terms.template load<kOrder>(i, count, a, b);
        hn::StoreU(fused(dy_a, a, hn::LoadU(df, sums)), df, sums);
        hn::StoreU(fused(dy_b, b, hn::LoadU(df, sums + lanes())), df, sums + lanes());
      }
      if (!out) return;
      scales.template load<kOrder>(i, count, a, b);
      out.template store<kOrder>(i, count, hn::Mul(dy_a, a), hn::Mul(dy_b, b));
    };
    along_lines(extent.columns, dx.streams, step, out, given, terms);
  }
}

void scale_gradient(const Tile& dy, const Tile& x, const Tile& scale, const Tile& dx, Extent extent,
                    float* dscale) {
  with_common_type(dy.dtype, {x.dtype, scale.dtype, dx.dtype}, [&]<class T>(T) MORTAR_INLINED {
    scale_gradient_rows<T>(dy, x, scale, dx, extent, dscale);
  });
}

}  // namespace mortar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

// The quantisation schemes. Hosts differ in the last bit and on ties, so each scheme repeats its
// host's steps in order, and every back end shares them.
#pragma once

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <limits>

#include "core/formats.h"

namespace mortar::core {

// How a value x becomes a code, given the scale s and the zero point z.
enum class CodeRule {
  reciprocal,    // round(x * (1 / s)) + z
  divide,        // round(x / s) + z
  shifted,       // round(x * (1 / s) + z)
  shifted_wide,  // the same in f64
};

struct QuantFormat {
  DType dtype;
  Scheme scheme;
  CodeRule rule;
  float min;  // the least and greatest code
  float max;
  float eps;
  bool fits;  // the scheme picks scales that keep every code in range without clamping
};

struct QParams {
  float scale;
  float zero_point;
};

namespace schemes {

// (hi - lo) / steps, even where hi - lo overflows.
MORTAR_HOST_DEVICE inline float step(float lo, float hi, float steps) {
  const float span = hi - lo;
  return span <= FLT_MAX ? span / steps : std::min(hi / steps - lo / steps, FLT_MAX);
}

// A scale and its reciprocal are always finite (N10).
MORTAR_HOST_DEVICE inline float bounded(float scale, float least) {
  return std::min(std::max(std::max(scale, least), FLT_MIN), FLT_MAX);
}

// The scale for this largest magnitude.
MORTAR_HOST_DEVICE inline float symmetric(const QuantFormat& format, float peak) {
  return bounded(peak / format.max, format.eps);
}

// Its shader takes these steps in f32, and its CPU kernel most of them in f64. `raw` is the range
// over its steps.
template <class Real>
MORTAR_HOST_DEVICE inline QParams executorch(const QuantFormat& format, float lo, float hi,
                                             Real raw) {
  const float steps = format.max - format.min;
  if (std::isinf(1 / static_cast<float>(raw))) raw = static_cast<Real>(0.1);
  const Real scale = std::max<Real>(raw, bounded(0, format.eps));
  const auto stored = static_cast<float>(scale);
  if (raw < scale) {
    const float grow = stored / static_cast<float>(raw);
    const float wide_lo = hi == 0 ? -stored * steps : (lo == 0 ? 0 : lo * grow);
    hi = lo == 0 ? stored * steps : (hi == 0 ? 0 : hi * grow);
    lo = wide_lo;
  }
  const bool from_low =
      std::abs(format.min) - std::abs(lo / scale) < std::abs(format.max) - std::abs(hi / scale);
  return {stored, static_cast<float>(from_low ? format.min - lo / scale : format.max - hi / scale)};
}

// The zero point is not yet clamped or rounded.
MORTAR_HOST_DEVICE inline QParams choose(const QuantFormat& format, float lo, float hi) {
  const float steps = format.max - format.min;
  const float peak = std::max(-lo, hi);
  const auto middle = [&] { return std::trunc((format.min + format.max + 1) / 2); };
  switch (format.scheme) {
    case Scheme::symmetric: return {symmetric(format, peak), 0};
    case Scheme::asymmetric: {
      const float scale = bounded(step(lo, hi, steps), format.eps);
      return {scale, format.min - std::rint(lo / scale)};
    }
    case Scheme::torchao_symmetric: return {bounded(peak / (steps / 2), format.eps), middle()};
    case Scheme::torchao_no_clipping:
      return {bounded(std::max(lo / format.min, hi / format.max), format.eps), middle()};
    case Scheme::executorch: return executorch(format, lo, hi, step(lo, hi, steps));
    case Scheme::executorch_cpu:
      return executorch(format, lo, hi, std::min<double>((double{hi} - lo) / steps, FLT_MAX));
    case Scheme::decomposed_symmetric:
      return {bounded(std::max(peak, format.eps) / format.max, 0), 0};
    case Scheme::decomposed_asymmetric: {
      const float scale = bounded(step(lo, hi, steps), format.eps);
      const bool from_low = (format.min + lo / scale) + (format.max + hi / scale) > 0;
      return {scale, from_low ? format.min - lo / scale : format.max - hi / scale};
    }
    case Scheme::onnx: {  // ONNX leaves a row of zeros open; 1 is ONNX Runtime's choice.
      const float scale = bounded(hi == lo ? 1 : step(lo, hi, steps), format.eps);
      return {scale, format.min - lo / scale};
    }
    case Scheme::mx_floor:
    case Scheme::mx_rceil:
    case Scheme::mx_even:
    case Scheme::mx_ceil:
    case Scheme::nvfp4:
    case Scheme::nvfp4_vllm: break;  // core/block_scales.h has these
  }
  __builtin_unreachable();
}

}  // namespace schemes

// For values that span [lo, hi], with lo <= 0 <= hi. A NaN or an infinity gives a NaN scale.
MORTAR_HOST_DEVICE inline QParams choose_qparams(const QuantFormat& format, float lo, float hi) {
  const bool finite = std::isfinite(lo) && std::isfinite(hi);
  const QParams raw = finite ? schemes::choose(format, lo, hi)
                             : QParams{std::numeric_limits<float>::quiet_NaN(), 0};
  // Adding 0 turns -0 into 0, which matters to a zero point stored as f32.
  return {raw.scale, std::rint(std::clamp(raw.zero_point, format.min, format.max)) + 0.0F};
}

// The code of x, before an fp8 code is rounded to its format. What has no code gets the zero point.
MORTAR_HOST_DEVICE inline double encode(const QuantFormat& format, QParams params, float x) {
  if (std::isnan(params.scale)) return params.zero_point;
  const float level = format.rule == CodeRule::divide ? x / params.scale : x * (1 / params.scale);
  if (std::isnan(x)) return is_fp8(format.dtype) ? std::abs(x) : params.zero_point;
  if (is_fp8(format.dtype)) return level;
  double code = std::rint(level) + params.zero_point;
  if (format.rule == CodeRule::shifted) code = std::rint(level + params.zero_point);
  if (format.rule == CodeRule::shifted_wide) {
    code = std::rint(x * (1 / static_cast<double>(params.scale)) + params.zero_point);
  }
  return std::clamp<double>(code, format.min, format.max);
}

}  // namespace mortar::core

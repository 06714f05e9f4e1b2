// The quantisation schemes. Hosts differ in the last bit and on ties, so each scheme repeats its
// host's f32 steps in order, and every back end shares them.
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

struct Codebook {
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
MORTAR_ANYWHERE inline float step(float lo, float hi, float steps) {
  const float span = hi - lo;
  return span <= FLT_MAX ? span / steps : std::min(hi / steps - lo / steps, FLT_MAX);
}

// A scale and its reciprocal are always finite (N10).
MORTAR_ANYWHERE inline float bounded(float scale, float least) {
  return std::min(std::max(std::max(scale, least), FLT_MIN), FLT_MAX);
}

// The scale for this largest magnitude.
MORTAR_ANYWHERE inline float symmetric(const Codebook& book, float peak) {
  return bounded(peak / book.max, book.eps);
}

MORTAR_ANYWHERE inline QParams executorch(const Codebook& book, float lo, float hi) {
  const float steps = book.max - book.min;
  float raw = step(lo, hi, steps);
  if (raw == 0 || std::isinf(1 / raw)) raw = 0.1F;
  const float scale = bounded(raw, book.eps);
  if (raw < scale) {
    const float grow = scale / raw;
    const float wide_lo = hi == 0 ? -scale * steps : (lo == 0 ? 0 : lo * grow);
    hi = lo == 0 ? scale * steps : (hi == 0 ? 0 : hi * grow);
    lo = wide_lo;
  }
  const bool from_low =
      std::abs(book.min) - std::abs(lo / scale) < std::abs(book.max) - std::abs(hi / scale);
  return {scale, from_low ? book.min - lo / scale : book.max - hi / scale};
}

// The zero point is not yet clamped or rounded.
MORTAR_ANYWHERE inline QParams choose(const Codebook& book, float lo, float hi) {
  const float steps = book.max - book.min;
  const float peak = std::max(-lo, hi);
  const auto middle = [&] { return std::trunc((book.min + book.max + 1) / 2); };
  switch (book.scheme) {
    case Scheme::symmetric: return {symmetric(book, peak), 0};
    case Scheme::asymmetric: {
      const float scale = bounded(step(lo, hi, steps), book.eps);
      return {scale, book.min - std::rint(lo / scale)};
    }
    case Scheme::torchao_symmetric: return {bounded(peak / (steps / 2), book.eps), middle()};
    case Scheme::torchao_no_clipping:
      return {bounded(std::max(lo / book.min, hi / book.max), book.eps), middle()};
    case Scheme::executorch: return executorch(book, lo, hi);
    case Scheme::decomposed_symmetric: return {bounded(std::max(peak, book.eps) / book.max, 0), 0};
    case Scheme::decomposed_asymmetric: {
      const float scale = bounded(step(lo, hi, steps), book.eps);
      const bool from_low = (book.min + lo / scale) + (book.max + hi / scale) > 0;
      return {scale, from_low ? book.min - lo / scale : book.max - hi / scale};
    }
    case Scheme::onnx: {  // ONNX leaves a row of zeros open; 1 is ONNX Runtime's choice.
      const float scale = bounded(hi == lo ? 1 : step(lo, hi, steps), book.eps);
      return {scale, book.min - lo / scale};
    }
  }
  __builtin_unreachable();
}

}  // namespace schemes

// For values that span [lo, hi], with lo <= 0 <= hi. A NaN or an infinity gives a NaN scale.
MORTAR_ANYWHERE inline QParams choose_qparams(const Codebook& book, float lo, float hi) {
  const bool finite = std::isfinite(lo) && std::isfinite(hi);
  const QParams raw =
      finite ? schemes::choose(book, lo, hi) : QParams{std::numeric_limits<float>::quiet_NaN(), 0};
  // Adding 0 turns -0 into 0, which matters to a zero point stored as f32.
  return {raw.scale, std::rint(std::clamp(raw.zero_point, book.min, book.max)) + 0.0F};
}

// The code of x, before an fp8 code is rounded to its format. What has no code gets the zero point.
MORTAR_ANYWHERE inline double encode(const Codebook& book, QParams params, float x) {
  if (std::isnan(params.scale)) return params.zero_point;
  const float level = book.rule == CodeRule::divide ? x / params.scale : x * (1 / params.scale);
  if (std::isnan(x)) return is_fp8(book.dtype) ? std::abs(x) : params.zero_point;
  if (is_fp8(book.dtype)) return level;
  double code = std::rint(level) + params.zero_point;
  if (book.rule == CodeRule::shifted) code = std::rint(level + params.zero_point);
  if (book.rule == CodeRule::shifted_wide) {
    code = std::rint(x * (1 / static_cast<double>(params.scale)) + params.zero_point);
  }
  return std::clamp<double>(code, book.min, book.max);
}

}  // namespace mortar::core

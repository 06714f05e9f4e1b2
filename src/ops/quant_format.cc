// From a mortar_quant's dtype, scheme and bounds to a format.
#include <bit>
#include <cmath>

#include "core/quant_formats.h"
#include "ops/ops.h"

namespace mortar::ops {
namespace {

using core::QuantFormat;

constexpr DTypes kCodes = [] {
  DTypes all;
  for (const core::CodeRange& range : core::kCodeRanges) all.add(range.dtype);
  return all;
}();

bool check_pair(Checker& check, const QuantFormat& format) {
  if (core::traits_of(format.scheme).codes.has(format.dtype)) return true;
  const char* wanted = "one with f32 scales for integer codes";
  if (core::is_fp8(format.dtype)) wanted = "symmetric for fp8, or one of MX";
  if (format.dtype == DType::fp4_e2m1) wanted = "one of MX or NVFP4 for fp4";
  return check.fail(Status::invalid_argument, "scheme must be %s, got %s", wanted,
                    word(format.scheme));
}

bool check_float_options(Checker& check, const mortar_quant& quant, const QuantFormat& format) {
  if (quant.quant_min != nullptr || quant.quant_max != nullptr) {
    return check.fail(Status::invalid_argument,
                      "quant_min and quant_max must go with an integer dtype, got %s",
                      name_of(format.dtype));
  }
  const DType scale = core::traits_of(format.scheme).scale;
  if (scale == DType::fp8_e4m3 && quant.eps != nullptr) {
    return check.fail(Status::invalid_argument, "eps must go with another scheme, got %s",
                      word(format.scheme));
  }
  return scale == DType::f32 || format.eps <= 0x1p126F ||
         check.fail(Status::out_of_range, "eps must be at most 2^126 for MX, got %g", format.eps);
}

bool choose_integer_range(Checker& check, const mortar_quant& quant, QuantFormat& format) {
  const auto least = static_cast<int>(format.min);
  const auto most = static_cast<int>(format.max);
  const int min = quant.quant_min != nullptr ? *quant.quant_min : least;
  const int max = quant.quant_max != nullptr ? *quant.quant_max : most;
  if (min >= max) {
    return check.fail(Status::out_of_range, "quant_min must be below quant_max, got %d and %d", min,
                      max);
  }
  if (min < least || max > most) {
    return check.fail(Status::out_of_range,
                      "quant_min and quant_max must be from %d to %d for %s, got %d and %d", least,
                      most, name_of(format.dtype), min, max);
  }
  format.min = static_cast<float>(min);
  format.max = static_cast<float>(max);
  if (quant.static_scale != nullptr) return true;

  const bool needs_negatives = format.scheme == Scheme::torchao_no_clipping;
  if (!core::traits_of(format.scheme).centred && !needs_negatives) return true;
  if (format.dtype == DType::uint8) {
    return check.fail(Status::invalid_argument,
                      "scheme %s must have signed codes, got uint8; asymmetric suits uint8",
                      word(format.scheme));
  }
  return (max > 0 && (needs_negatives ? min < 0 : min <= 0)) ||
         check.fail(
             Status::out_of_range,
             "quant_min and quant_max must lie either side of 0 for scheme %s, got %d and %d",
             word(format.scheme), min, max);
}

}  // namespace

bool choose_format(Checker& check, const mortar_quant& quant, QuantFormat& format) {
  if (!check.dtype("quant.dtype", quant.dtype, kCodes) ||
      !check.option<Scheme>("scheme", quant.scheme)) {
    return false;
  }
  format = core::format_of(DType{quant.dtype}, Scheme{quant.scheme});
  if (quant.eps != nullptr) format.eps = *quant.eps;
  const bool valid = check.not_negative("quant.eps", format.eps) && check_pair(check, format) &&
                     (core::is_int8(format.dtype) ? choose_integer_range(check, quant, format)
                                                  : check_float_options(check, quant, format));
  format.fits = quant.static_scale == nullptr && core::traits_of(format.scheme).centred &&
                format.min <= -format.max;
  return valid;
}

core::MxRule mx_rule_of(const QuantFormat& format) {
  constexpr uint32_t kMantissa = 0x7FFFFF;
  const auto largest = std::bit_cast<uint32_t>(format.max);
  core::MxRule rule{.emax = static_cast<int32_t>(largest >> 23) - 127};
  if (format.scheme == Scheme::mx_ceil) rule.nudge = kMantissa;
  if (format.scheme == Scheme::mx_rceil) rule.nudge = kMantissa - (largest & kMantissa);
  if (format.scheme == Scheme::mx_even)
    rule.nudge = 1U << (22 - core::range_of(format.dtype).mantissa_bits);
  if (format.eps > 0x1p-127F)
    rule.least = static_cast<int32_t>((std::bit_cast<uint32_t>(format.eps) + kMantissa) >> 23);
  return rule;
}

}  // namespace mortar::ops

// Mortar's own exponential and logarithm. A C library's last bit differs between platforms (N7),
// and a GPU's own are too coarse. The f32 kernels of every back end take their constants from here.
#pragma once

#include <bit>
#include <cmath>

#include "core/formats.h"

namespace mortar::core {

// e^t = 2^n * (1 + r + r^2 * P(r)), where n = round(t * log2(e)) and r = t - n * ln(2).
constexpr float kLog2E = 0x1.715476p0F;
constexpr float kLn2High = 0x1.63p-1F;  // short enough for its product with n to be exact
constexpr float kLn2Low = -0x1.bd0106p-13F;

// Lowest power first. A minimax fit over |r| <= ln(2) / 2, whose relative error is 3e-9.
#define MORTAR_EXP_POLYNOMIAL \
  0x1.fffffcp-2F, 0x1.555492p-3F, 0x1.5558b2p-5F, 0x1.123992p-7F, 0x1.6a4b2ep-10F

// The normal distribution's tail, as a * Phi(-a) = e^(-a^2 / 2) * u * (1 + u * Q(u - kTailCentre)),
// where u = a / (a + 2). Nothing cancels in it. The fit is up to a = 14.5, past which f32 has 0.
constexpr float kTailCentre = 0.625F;
constexpr float kTailEnd = 14.847F;         // where n is -159
constexpr float kNormalPeak = 0.39894228F;  // 1 / sqrt(2 * pi)
#define MORTAR_TAIL_POLYNOMIAL                                                       \
  -0x1.4e4c3cp-1F, 0x1.a7ebf6p-5F, 0x1.13c49ap-2F, -0x1.b30aaap-6F, -0x1.b60622p-3F, \
      -0x1.d3a284p-5F, 0x1.77e22cp-3F, 0x1.5ac030p-3F, -0x1.00c690p-5F, -0x1.38ffa0p-4F

// GELU's tanh form is x * sigmoid(x * (linear + cubic * x^2)). Each constant is high + low, and the
// first is so short that the rounding error of that sum can be recovered.
constexpr double kGeluLinear = 1.5957691216057308;  // 2 * sqrt(2 / pi)
constexpr double kGeluCubic = 0.044715 * kGeluLinear;
constexpr float kGeluLinearHigh = 0x1.98844p0F;
constexpr auto kGeluLinearLow = static_cast<float>(kGeluLinear - kGeluLinearHigh);
constexpr auto kGeluCubicHigh = static_cast<float>(kGeluCubic);
constexpr auto kGeluCubicLow = static_cast<float>(kGeluCubic - kGeluCubicHigh);
constexpr float kGeluLeast = -12.44F;  // where n is 227
constexpr float kGeluMost = 10.03F;    // and -127

// ---- Once for each row, in f64 and to 1e-11

constexpr double kLn2 = 0.6931471805599453;

// For t <= 0. Statistics that a caller has made up can give any t, so none may be undefined.
MORTAR_HOST_DEVICE inline double exp_of(double t) {
  if (!(std::fabs(t) < 700)) return t < 0 ? 0 : t;
  const int n = static_cast<int>(t * (1 / kLn2) - 0.5);
  const double r = t - n * kLn2;
  const double r2 = r * r;
  const double even = 1 + r2 * (1.0 / 2 + r2 * (1.0 / 24 + r2 * (1.0 / 720 + r2 * (1.0 / 40320))));
  const double odd =
      1 + r2 * (1.0 / 6 + r2 * (1.0 / 120 + r2 * (1.0 / 5040 + r2 * (1.0 / 362880))));
  return (even + r * odd) * power_of_two(n);
}

// ln(1 + x), by the series of 2 * atanh(s).
MORTAR_HOST_DEVICE inline double log1p_of(double x) {
  if (!(x > -1 && x < HUGE_VAL)) return x <= -1 ? -HUGE_VAL : x;
  const int n =
      static_cast<int>(std::bit_cast<uint64_t>((1 + x) * 1.4142135623730951) >> 52) - 1023;
  const double excess = n == 0 ? x : (1 + x) * power_of_two(-n) - 1;
  const double s = excess / (2 + excess);
  const double s2 = s * s;
  const double series =
      1.0 / 3 +
      s2 * (1.0 / 5 + s2 * (1.0 / 7 + s2 * (1.0 / 9 + s2 * (1.0 / 11 + s2 * (1.0 / 13)))));
  return n * kLn2 + 2 * (s + s * s2 * series);
}

}  // namespace mortar::core

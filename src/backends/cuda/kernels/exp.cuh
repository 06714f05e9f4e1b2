// Mortar's own exponential, by the steps of core/exp.h. The card's is several ulp off, and no
// emulator could show by how much.
#pragma once

#include "backends/cuda/kernels/chunk.cuh"
#include "core/exp.h"

namespace mortar::cuda {

// Through these two a NaN stays.
MORTAR_DEVICE float at_most(float value, float limit) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(limit));
  return value;
#else
  return value > limit || limit != limit ? limit : value;
#endif
}

MORTAR_DEVICE float at_least(float value, float limit) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(limit));
  return value;
#else
  return value < limit || limit != limit ? limit : value;
#endif
}

MORTAR_DEVICE float clamped(float value, float least, float most) {
  return at_least(at_most(value, most), least);
}

// For a normal number with a normal reciprocal, in a third of a division's instructions. One Newton
// step leaves little more than the last rounding.
MORTAR_DEVICE float reciprocal(float value) {
  float guess;
#ifdef __CUDA_ARCH__
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(guess) : "f"(value));
#else
  guess = __uint_as_float(__float_as_uint(1 / value) ^ 1);  // a card's last bit may be wrong too
#endif
  return fmaf(guess, fmaf(-value, guess, 1), guess);
}

// For finite numbers.
MORTAR_DEVICE float quotient(float a, float b) {
  const float inverse = reciprocal(b);
  const float guess = a * inverse;
  return fmaf(fmaf(-b, guess, a), inverse, guess);
}

// The coefficients come lowest power first.
template <class... Rest>
MORTAR_DEVICE float polynomial(float x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return first;
  } else {
    return fmaf(polynomial(x, rest...), x, first);
  }
}

// e^-t * 2^kHeadroom = (1 + excess) * power, to an ulp.
template <int kHeadroom>
struct Decay {
  static constexpr float kBase = 0x1.8p23F + 127 + kHeadroom;
  // Here the power is exactly 0. No larger t may be given.
  static constexpr auto kEnd = static_cast<float>((127 + kHeadroom) * core::kLn2);

  MORTAR_DEVICE explicit Decay(float t) : exponent(fmaf(t, -core::kLog2E, kBase)) {
    const float n = exponent - kBase;
    excess = expm1_of(fmaf(n, -core::kLn2Low, fmaf(n, -core::kLn2High, -t)));
  }

  // The rounding of a t near 100 would otherwise cost 50 ulp.
  MORTAR_DEVICE explicit Decay(TwoFloat t) : exponent(fmaf(t.high, -core::kLog2E, kBase)) {
    const float n = exponent - kBase;
    excess = expm1_of(fmaf(n, -core::kLn2High, -t.high) + fmaf(n, -core::kLn2Low, -t.low));
  }

  // For any t from -kEnd up.
  MORTAR_DEVICE static Decay of(float t) { return Decay(at_most(t, kEnd)); }

  MORTAR_DEVICE static float power_of(float exponent) {
    return __uint_as_float(__float_as_uint(exponent) << 23);
  }
  MORTAR_DEVICE float power() const { return power_of(exponent); }
  MORTAR_DEVICE float value() const { return fmaf(excess, power(), power()); }

  float exponent;  // n + kBase, whose last bits are the power's exponent field
  float excess;

 private:
  MORTAR_DEVICE static float expm1_of(float r) {
    return fmaf(polynomial(r, MORTAR_EXP_POLYNOMIAL), r * r, r);
  }
};

// With room for what is subnormal once it is scaled back.
using DeepDecay = Decay<32>;
constexpr float kUndoHeadroom = 0x1p-32F;

}  // namespace mortar::cuda

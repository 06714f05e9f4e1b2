// How far a chunk's values reach, in forms that a team can total.
#pragma once

#include "backends/cuda/kernels/chunk.cuh"

namespace mortar::cuda {

// As integers, floats of one sign are ordered by magnitude, with infinity and then NaN last.
struct Range {
  int32_t positive = 0;
  uint32_t negative = 0;

  MORTAR_DEVICE Range operator+(Range other) const {
    return {positive > other.positive ? positive : other.positive,
            negative > other.negative ? negative : other.negative};
  }
  MORTAR_DEVICE static Range of(float value) {
    return {static_cast<int32_t>(__float_as_uint(value)), __float_as_uint(value)};
  }
  MORTAR_DEVICE core::RowRange bounds() const {
    return {negative > 1U << 31 ? __uint_as_float(negative) : 0, __uint_as_float(positive)};
  }
};

// The largest magnitude, which is all that the symmetric scheme needs.
struct Peak {
  uint32_t bits = 0;

  MORTAR_DEVICE Peak operator+(Peak other) const { return {bits > other.bits ? bits : other.bits}; }
};

// pick(a, b) of all eight values, two at a time.
template <class T, class Pick>
MORTAR_DEVICE float extreme(const Packed<T>& chunk, const Pick& pick) {
  std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162> pairs[kChunk / 2];
  memcpy(static_cast<void*>(pairs), chunk.words, sizeof(pairs));
  const auto pair = pick(pick(pairs[0], pairs[1]), pick(pairs[2], pairs[3]));
  return __high2float(pick(pair, __lowhigh2highlow(pair)));
}

// NOLINTBEGIN(performance-unnecessary-value-param): a pair of halves is one register
// The larger magnitudes of two pairs, with any signs. NaN is the largest.
template <class Pair>
MORTAR_DEVICE Pair farther(Pair a, Pair b) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 860
  uint32_t& word = reinterpret_cast<uint32_t&>(a);
  if constexpr (std::is_same_v<Pair, __half2>) {
    asm("max.NaN.xorsign.abs.f16x2 %0, %0, %1;" : "+r"(word) : "r"(reinterpret_cast<uint32_t&>(b)));
  } else {
    asm("max.NaN.xorsign.abs.bf16x2 %0, %0, %1;"
        : "+r"(word)
        : "r"(reinterpret_cast<uint32_t&>(b)));
  }
  return a;
#else
  return __hmax2_nan(__habs2(a), __habs2(b));
#endif
}

template <class T>
MORTAR_DEVICE Peak peak_of(const Packed<T>& chunk) {
  if constexpr (std::is_same_v<T, float>) {
    Peak peak;
    for (const uint32_t word : chunk.words) peak = peak + Peak{word & INT32_MAX};
    return peak;
  } else {
    return {__float_as_uint(extreme(chunk, [](auto a, auto b) { return farther(a, b); })) &
            INT32_MAX};
  }
}

template <class T>
MORTAR_DEVICE Range range_of(const Packed<T>& chunk) {
  if constexpr (std::is_same_v<T, float>) {
    Range range;
    for (const uint32_t word : chunk.words) range = range + Range::of(__uint_as_float(word));
    return range;
  } else {
    return Range::of(extreme(chunk, [](auto a, auto b) { return __hmax2_nan(a, b); })) +
           Range::of(extreme(chunk, [](auto a, auto b) { return __hmin2_nan(a, b); }));
  }
}

// NOLINTEND(performance-unnecessary-value-param)
}  // namespace mortar::cuda

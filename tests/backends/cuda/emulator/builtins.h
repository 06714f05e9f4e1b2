// What nvcc gives a kernel, for a host compiler. The build includes it ahead of each kernel file.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "emulator/threads.h"

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the names are CUDA's
#undef __global__
#undef __grid_constant__
#undef __launch_bounds__
#undef __forceinline__
#define __global__ __attribute__((visibility("default")))
#define __grid_constant__ &  // NOLINT(bugprone-macro-parentheses): every kernel takes one address
#define __launch_bounds__(...)
#define __forceinline__ inline

namespace mortar::cuda {

inline const emulator::Index& threadIdx = emulator::thread_index;
inline const emulator::Index& blockIdx = emulator::block_index;
inline const emulator::Index& blockDim = emulator::block_size;
inline const emulator::Index& gridDim = emulator::grid_size;

inline void __syncthreads() { emulator::wait_for_block(); }
inline void __syncwarp(unsigned mask) { emulator::exchange(mask, 0, 0); }

template <class Word>
Word __shfl_xor_sync(unsigned mask, Word word, int flip) {
  return static_cast<Word>(emulator::exchange(mask, word, flip));
}

inline float __shfl_sync(unsigned mask, float value, unsigned source, unsigned width) {
  const auto flip = static_cast<int>(threadIdx.x % width ^ source);
  return std::bit_cast<float>(__shfl_xor_sync(mask, std::bit_cast<unsigned>(value), flip));
}

inline int __any_sync(unsigned mask, int condition) { return emulator::vote(mask, condition != 0); }

using std::max;
using std::min;

inline int __clz(int value) { return std::countl_zero(static_cast<unsigned>(value)); }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }

inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return static_cast<unsigned>((uint64_t{high} << 32 | low) << shift % 32 >> 32);
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned places) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  unsigned picked = 0;
  for (int i = 0; i < 4; ++i) picked |= (bytes >> 8 * (places >> 4 * i & 7) & 0xFF) << 8 * i;
  return picked;
}

template <class Word>
Word __dp4a(Word a, Word b, Word sum) {
  using Byte = std::conditional_t<std::is_signed_v<Word>, int8_t, uint8_t>;
  for (int i = 0; i < 32; i += 8) sum += static_cast<Byte>(a >> i) * static_cast<Byte>(b >> i);
  return sum;
}

inline int __float2int_rn(float value) {
  if (std::isnan(value)) return 0;
  return static_cast<int>(std::clamp<double>(std::rint(value), INT32_MIN, INT32_MAX));
}

// On a GPU these two are approximations, so here they are wrong in the last bit.
inline float rsqrtf(float value) {
  return __uint_as_float(__float_as_uint(static_cast<float>(1 / std::sqrt(double{value}))) ^ 1);
}

inline void sincospif(float half_turns, float* sine, float* cosine) {
  const auto blur = [](double value) {
    const auto near = static_cast<float>(value);
    if (std::abs(value) < 1e-15) return 0.0F;
    return std::abs(near) == 1 ? near : std::nextafter(near, value > near ? 2.0F : -2.0F);
  };
  *sine = blur(std::sin(half_turns * std::numbers::pi));
  *cosine = blur(std::cos(half_turns * std::numbers::pi));
}

}  // namespace mortar::cuda
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

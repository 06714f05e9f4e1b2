// What every kernel file needs of CUDA.
#pragma once

#include <cuda_runtime.h>

#include "backends/cuda/params.h"

#define MORTAR_DEVICE __device__ __forceinline__

// For what is rare or long, and would otherwise be repeated for every column that a thread holds.
#define MORTAR_APART inline __device__ __attribute__((noinline))

// The host finds a kernel by its name in backends/cuda/launcher.h. The fewer registers a thread may
// take of a multiprocessor's 65,536, the more loads are in flight. CI fails if they do not suffice.
#define MORTAR_KERNEL(name, Params, registers, ...)                                \
  extern "C" __global__ void __launch_bounds__(65536 / (registers) / 128 * 128, 1) \
      name(Params const __grid_constant__ params) {                                \
    __VA_ARGS__(params);                                                           \
  }

namespace mortar::cuda {

extern __shared__ uint4 shared_memory[];

constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

MORTAR_DEVICE void raise(Faults faults, core::Fault fault) { faults[static_cast<int>(fault)] = 1; }

// Keeps the compiler from reusing what it has worked out of `word`, which would take registers.
MORTAR_DEVICE uint32_t afresh(uint32_t word) {
#ifdef __CUDA_ARCH__
  asm volatile("" : "+r"(word));
#endif
  return word;
}

MORTAR_DEVICE void prefetch([[maybe_unused]] const std::byte* address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.L2 [%0];" ::"l"(address));
#endif
}

}  // namespace mortar::cuda

// What every kernel file needs of CUDA.
#pragma once

#include <cuda_runtime.h>

#include "backends/cuda/params.h"

#define MORTAR_DEVICE __device__ __forceinline__

// For what is rare or long, and would otherwise be repeated for every column that a thread holds.
#define MORTAR_APART inline __device__ __attribute__((noinline))

// The host finds a kernel by its name in backends/cuda/launcher.h. With `blocks` of `threads`, its
// registers must fit a multiprocessor.
#define MORTAR_KERNEL(name, Params, threads, blocks, ...)       \
  extern "C" __global__ void __launch_bounds__(threads, blocks) \
      name(Params const __grid_constant__ params) {             \
    __VA_ARGS__(params);                                        \
  }

namespace mortar::cuda {

extern __shared__ uint4 shared_memory[];

constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

MORTAR_DEVICE void raise(Faults faults, core::Fault fault) { faults[static_cast<int>(fault)] = 1; }

MORTAR_DEVICE void prefetch([[maybe_unused]] const std::byte* address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.L2 [%0];" ::"l"(address));
#endif
}

}  // namespace mortar::cuda

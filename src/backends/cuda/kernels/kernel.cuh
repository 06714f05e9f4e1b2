// What every kernel file needs of CUDA.
#pragma once

#include <cuda_runtime.h>

#include "backends/cuda/kernel_table.h"
#include "backends/cuda/params.h"

#define MORTAR_DEVICE __device__ __forceinline__

// For what is rare or long, and would otherwise be repeated for every column that a thread holds.
#define MORTAR_NOINLINE inline __device__ __attribute__((noinline))

// For a long lambda with several callers, whose captures would otherwise go to local memory.
#define MORTAR_INLINED __attribute__((always_inline))

// The fewer registers a thread may take of a multiprocessor's 65,536, the more loads are in flight.
// CI fails if they do not suffice.
#define MORTAR_ENTRY(name, Params, registers)                                 \
  extern "C" __global__ void __launch_bounds__(bounds_for(registers).threads, \
                                               bounds_for(registers).blocks)  \
      name(Params const __grid_constant__ params)

// Its body is also given the call's options, as far as kernel_table.h leaves them open.
#define MORTAR_KERNEL(name, Params, registers, ...)                          \
  MORTAR_ENTRY(name, Params, registers) {                                    \
    constexpr Kernel kernel = kernel_named(#name);                           \
    __VA_ARGS__(params, Options(kernel.fixed, kernel.open, params.options)); \
  }

#define MORTAR_16_BIT_KERNELS(name, Params, registers, body, ...)                       \
  MORTAR_KERNEL(name##_f16, Params, registers, body<__half __VA_OPT__(, ) __VA_ARGS__>) \
  MORTAR_KERNEL(name##_bf16, Params, registers, body<__nv_bfloat16 __VA_OPT__(, ) __VA_ARGS__>)

namespace mortar::cuda {

extern __shared__ uint4 shared_memory[];

constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

struct LaunchBounds {
  int threads;
  int blocks;
};

// The limits are set for sm_90. Other cards' code is given 16 registers more.
constexpr LaunchBounds bounds_for(int registers) {
#if __CUDA_ARCH__ != 900
  registers = std::min(registers + 16, 65536 / kMaxThreads);
#endif
  const int threads = 65536 / registers / 128 * 128;
  return threads <= 1024 ? LaunchBounds{threads, 1} : LaunchBounds{threads / 2, 2};
}

MORTAR_DEVICE void raise(Faults faults, core::Fault fault) { faults[static_cast<int>(fault)] = 1; }

// From sm_90 on, a kernel starts while the one before it on the stream still runs. It must call
// this before it reads or writes an operand, and the next kernel may then start in its turn.
MORTAR_DEVICE void wait_for_earlier_kernels() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;\n\tgriddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// Whether this block may be among those that start at once, and so has time to prefetch.
MORTAR_DEVICE bool may_start_early() { return blockIdx.x < 1024; }

// Into the second-level cache. It needs no wait, as a later write goes there too.
MORTAR_DEVICE void prefetch([[maybe_unused]] const void* address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

// The same word, as the compiler can't know. It then keeps nothing that it has worked out of the
// old one, which would take registers.
MORTAR_DEVICE uint32_t afresh(uint32_t word) {
#ifdef __CUDA_ARCH__
  word *= gridDim.z;
#endif
  return word;
}

// An operand's address, worked out once. The compiler would do it again in each branch that stores.
MORTAR_DEVICE std::byte* once(std::byte* address) {
#ifdef __CUDA_ARCH__
  asm volatile("" : "+l"(address));
  __builtin_assume(__isGlobal(address));
#endif
  return address;
}

// Has a kernel's parameter read as ordinary memory. The constant cache would serve the lanes of a
// warp one after another, if each wants an entry of its own.
template <class Value>
MORTAR_DEVICE const Value& outside_constant_cache(const Value& parameter) {
  const Value* address = &parameter;
#ifdef __CUDA_ARCH__
  asm volatile("" : "+l"(address));
#endif
  return *address;
}

}  // namespace mortar::cuda

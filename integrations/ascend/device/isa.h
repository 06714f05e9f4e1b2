// Huawei's PTO ISA, and the order between a core's pipes: loads (MTE2), vector arithmetic, stores
// (MTE3) and scalar code all run at once. Device code keeps to C++17, with no library calls.
#pragma once

#include <cstdint>  // PTO's headers need it first

#include <pto/pto-inst.hpp>

// Without this type, PTO's host builds make bfloat16_t another name for f16.
#if (defined(__CPU_SIM) || defined(__COSTMODEL)) && !defined(__STDCPP_BFLOAT16_T__) && \
    !defined(__clang_analyzer__)
#error "On a CPU, the Ascend kernels need std::bfloat16_t: use GCC 14 with -std=c++23"
#endif

// The tests put their checkers between the kernels and the instructions.
#ifndef MORTAR_ASCEND_ISA
#define MORTAR_ASCEND_ISA pto
#endif

namespace mortar::ascend {

namespace isa = ::MORTAR_ASCEND_ISA;

template <pipe_t From, pipe_t To>
AICORE inline void post(int32_t event) {
  set_flag(From, To, static_cast<event_t>(event));
}

// What `To` does next starts after all that `From` did before the matching post.
template <pipe_t From, pipe_t To>
AICORE inline void await(int32_t event) {
  wait_flag(From, To, static_cast<event_t>(event));
}

template <pipe_t From, pipe_t To>
AICORE inline void hand_over() {
  constexpr int32_t kEvent = 2;  // 0 and 1 are the pipeline's
  post<From, To>(kEvent);
  await<From, To>(kEvent);
}

// While one lives, scalar code may read and write what the vector pipe uses.
struct ScalarTurn {
  AICORE ScalarTurn() { hand_over<PIPE_V, PIPE_S>(); }
  AICORE ~ScalarTurn() { hand_over<PIPE_S, PIPE_V>(); }
};

AICORE inline int32_t least(int64_t a, int32_t b) { return a < b ? static_cast<int32_t>(a) : b; }

}  // namespace mortar::ascend

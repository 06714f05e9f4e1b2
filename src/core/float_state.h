// A host may flush subnormals, round another way or trap, and differently on each of its threads.
// Mortar computes in the standard state whatever it finds, and then puts back what it found.
#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#elif !defined(__aarch64__)
#include <cfenv>
#endif

namespace mortar::core {

// The default one rounds to nearest, keeps subnormals and traps nothing. <cfenv> would do
// everywhere, but takes a tenth of a one-token call.
struct FloatState {
#if defined(__x86_64__)
  static constexpr uint32_t kFlags = 0x3F;
  uint32_t mxcsr = 0x1F80;

  static FloatState current() { return {_mm_getcsr()}; }
  void install() const { _mm_setcsr(mxcsr); }
  bool computes_as(FloatState other) const { return ((mxcsr ^ other.mxcsr) & ~kFlags) == 0; }
  bool operator==(const FloatState&) const = default;
#elif defined(__aarch64__)
  uint64_t controls = 0;
  uint64_t flags = 0;

  static FloatState current() {
    FloatState state;
    asm volatile("mrs %0, fpcr; mrs %1, fpsr" : "=r"(state.controls), "=r"(state.flags)::"memory");
    return state;
  }
  void install() const {
    asm volatile("msr fpcr, %0; msr fpsr, %1" ::"r"(controls), "r"(flags) : "memory");
  }
  bool computes_as(FloatState other) const { return controls == other.controls; }
  bool operator==(const FloatState&) const = default;
#else
  std::fenv_t saved{};
  bool is_saved = false;

  static FloatState current() {
    FloatState state{.is_saved = true};
    std::fegetenv(&state.saved);
    return state;
  }
  void install() const { std::fesetenv(is_saved ? &saved : FE_DFL_ENV); }
  bool computes_as(const FloatState&) const { return false; }
  bool operator==(const FloatState&) const { return false; }
#endif
};

// Writing the state is slow, and as a rule needless.
class FloatScope {
 public:
  explicit FloatScope(const FloatState& wanted = {}) {
    if (!outer_.computes_as(wanted)) wanted.install();
  }
  ~FloatScope() {
    if (FloatState::current() != outer_) outer_.install();
  }
  FloatScope(const FloatScope&) = delete;
  FloatScope& operator=(const FloatScope&) = delete;

  const FloatState& outer() const { return outer_; }

 private:
  FloatState outer_ = FloatState::current();
};

}  // namespace mortar::core

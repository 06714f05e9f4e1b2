#pragma once

#include "backends/cpu/simd/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace mortar::cpu::HWY_NAMESPACE {

// The element need not exist, so this is no pointer.
template <class T>
HWY_INLINE uintptr_t address_of(const T* first, int64_t index = 0) {
  return reinterpret_cast<uintptr_t>(first) + index * sizeof(T);
}

template <bool kToWrite>
HWY_INLINE void prefetch_lines(uintptr_t address, size_t bytes) {
  // An input comes from far ahead, where it would tie up the first level's few miss buffers.
  constexpr int kLocality = kToWrite ? 3 : 2;
  for (size_t line = 0; line < bytes; line += kCacheLine) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    __builtin_prefetch(reinterpret_cast<void*>(address + line), kToWrite, kLocality);
  }
}

// Keeps memory busy while a pass computes. Each of kPasses passes over a row takes its share.
// A loop over pairs moves two columns at a time.
template <class T, int kPasses, int kColumnsPerIndex = 1>
class Prefetcher {
 public:
  HWY_INLINE Prefetcher(const Tile& x, int64_t row, int64_t first = 0)
      : wanted_(x.prefetch_offset != 0),
        start_(address_of(x.row<T>(row)) + x.prefetch_offset + first * kColumnBytes) {}

  // For the columns from i on.
  HWY_INLINE void at(int64_t i, size_t columns, Whole = {}) const {
    if (kTunes && wanted_) prefetch_lines<false>(start_ + i * kColumnBytes, columns * kColumnBytes);
  }

  // The same, beside the lines that stores to this row will soon have to read.
  template <class Out>
  struct WithOutput {
    Prefetcher input;
    const Out* to;
    int64_t lead;

    HWY_INLINE void at(int64_t i, size_t columns, Streamed) const { input.at(i, columns); }
    HWY_INLINE void at(int64_t i, size_t columns, Whole) const {
      constexpr size_t kBytes = sizeof(Out) * kColumnsPerIndex;
      input.at(i, columns);
      if (!kTunes || lead == 0) return;
      prefetch_lines<true>(address_of(to) + lead + i * kBytes, columns * kBytes);
    }
  };
  template <class Out>
  HWY_INLINE WithOutput<Out> and_output(const Tile& out, const Out* to) const {
    return {*this, to, out.prefetch_offset};
  }

 private:
  static constexpr size_t kColumnBytes = sizeof(T) * kColumnsPerIndex / kPasses;
  bool wanted_;
  uintptr_t start_;
};

}  // namespace mortar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

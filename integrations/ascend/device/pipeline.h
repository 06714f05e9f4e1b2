// Double buffering. Items take turns in two slots, so that while the vector pipe works in one, the
// other is stored and loaded again:
//
//   MTE2    load 0 | load 1    |         | load 2  |         | load 3
//   vector         | compute 0 | compute 1         | compute 2
//   MTE3                       | store 0 |         | store 1
#pragma once

#include "ascend/device/isa.h"
#include "ascend/tasks.h"

namespace mortar::ascend {

constexpr int32_t kSlots = 2;

// Runs this core's share of the items. A kernel has load, compute and store, of a slot and an item.
template <class Kernel>
AICORE inline void run_pipeline(Kernel& kernel, int64_t items, Core core) {
  const int64_t first = items * core.index / core.count;
  const int64_t count = items * (core.index + 1) / core.count - first;
  // Each load is issued a step early, since a kernel's scalar code may wait for its vectors.
  for (int64_t next = 0; next <= count; ++next) {
    if (next < count) {
      const auto slot = static_cast<int32_t>(next % kSlots);
      if (next >= kSlots) await<PIPE_MTE3, PIPE_MTE2>(slot);
      kernel.load(slot, first + next);
      post<PIPE_MTE2, PIPE_V>(slot);
    }
    if (next == 0) continue;
    const int64_t item = next - 1;
    const auto slot = static_cast<int32_t>(item % kSlots);
    await<PIPE_MTE2, PIPE_V>(slot);
    kernel.compute(slot, first + item);
    post<PIPE_V, PIPE_MTE3>(slot);
    await<PIPE_V, PIPE_MTE3>(slot);
    kernel.store(slot, first + item);
    if (item + kSlots < count) post<PIPE_MTE3, PIPE_MTE2>(slot);
  }
  pipe_barrier(PIPE_ALL);  // so that another kernel may follow in the same launch
}

}  // namespace mortar::ascend

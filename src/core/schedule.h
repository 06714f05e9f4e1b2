// Shares a task's rows between threads. Rows are independent, so the split never shows in a result.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/float_state.h"
#include "core/gpu.h"
#include "mortar/mortar.h"

namespace mortar::core {

struct Schedule {
  mortar_parallel_for parallel_for = nullptr;  // null: all on the calling thread
  void* user = nullptr;
  int64_t max_chunks = 1;
  int64_t part = 0;
  int64_t parts = 1;
  Stream* stream = nullptr;  // all that a GPU goes by
};

// Moving this much takes a few microseconds, which is what handing it to another thread costs.
constexpr int64_t kMinChunkBytes = int64_t{128} << 10;

// The first of `count` items in share `part` of `parts`.
constexpr int64_t share_start(int64_t count, int64_t part, int64_t parts) {
  return count / parts * part + std::min(part, count % parts);
}

// Calls body(begin, end) on ranges that cover this call's share of `count` items.
template <class Body>
void for_each_chunk(const Schedule& schedule, int64_t count, int64_t item_bytes, const Body& body) {
  const int64_t first = share_start(count, schedule.part, schedule.parts);
  const int64_t items = share_start(count, schedule.part + 1, schedule.parts) - first;
  const int64_t chunks =
      std::min({items, items * item_bytes / kMinChunkBytes, schedule.max_chunks});
  if (chunks <= 1) {
    if (items > 0) body(first, first + items);
    return;
  }
  auto chunk = [&](int64_t index) {
    body(first + share_start(items, index, chunks), first + share_start(items, index + 1, chunks));
  };
  const auto task = [](void* data, int64_t index) {
    const FloatScope standard;
    (*static_cast<decltype(chunk)*>(data))(index);
  };
  schedule.parallel_for(schedule.user, chunks, task, &chunk);
}

}  // namespace mortar::core

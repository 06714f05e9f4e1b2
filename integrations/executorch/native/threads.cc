#include "threads.h"

#include <executorch/runtime/kernel/thread_parallel_interface.h>

#include <atomic>
#include <exception>

namespace mortar::et {

using executorch::extension::parallel_for;

const Context& context() {
  // It is never destroyed, since a method may still run while the process exits.
  static const auto* const kContext = new Context({.threads = 1});
  return *kContext;
}

Launch on_host_threads() {
  return {.parallel_for = [](void*, int64_t count, void (*task)(void*, int64_t), void* data) {
    parallel_for(0, count, 1, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) task(data, i);
    });
  }};
}

void for_each_batch(int64_t rows, int64_t width,
                    executorch::runtime::FunctionRef<void(Batch)> body) {
  constexpr int64_t kElementsWorthAThread = 32768;
  const auto cover = [&](int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += kMaxBatch) {
      body({first, std::min(kMaxBatch, end - first)});
    }
  };
  const int64_t grain = 1 + kElementsWorthAThread / std::max<int64_t>(width, 1);
  if (rows <= grain) return cover(0, rows);  // without the pool's lock

  std::atomic_flag failed;
  std::exception_ptr failure;
  parallel_for(0, rows, grain, [&](int64_t begin, int64_t end) {
    try {
      cover(begin, end);
    } catch (...) {  // it must not unwind the pool's threads
      if (!failed.test_and_set()) failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace mortar::et

#pragma once

#include <algorithm>

#include "mortar/types.hpp"

namespace mortar::ggml {

// Lends Mortar the OpenMP team of ggml's CPU back end. That team spins between splits, so threads
// of Mortar's own would fight it for the cores. Where ggml has no OpenMP, the caller works alone.
class Threads {
 public:
  Threads();

  void set_count(int count) { count_ = static_cast<unsigned>(std::max(count, 1)); }
  Launch launch();

 private:
  // GOMP_parallel, which GCC's and LLVM's runtimes both export.
  using Parallel = void (*)(void (*work)(void*), void* data, unsigned threads, unsigned flags);

  static void parallel_for(void* threads, int64_t count, void (*task)(void*, int64_t), void* data);

  Parallel parallel_ = nullptr;
  unsigned count_ = 1;
};

}  // namespace mortar::ggml

// Puts one call's kernels on its stream.
#pragma once

#include <algorithm>
#include <bit>

#include "backends/cuda/driver.h"
#include "backends/cuda/kernel_table.h"
#include "backends/cuda/params.h"

namespace mortar::cuda {

// What a device has ready before any launch.
struct Kernels {
  LaunchCalls calls;
  CUcontext context;
  CUfunction functions[kKernelCount];
  bool start_early;  // by programmatic dependent launch
  Faults faults;
};

using core::divide_up;

// The threads for a row if each takes `columns`, up to a whole block. The number of rows must not
// count, for batch invariance (N6).
constexpr int32_t team_size(int64_t width, int columns) {
  const int64_t threads = std::min<int64_t>(divide_up(width, columns), kMaxThreads);
  return static_cast<int32_t>(threads <= kWarp ? std::bit_ceil(static_cast<uint32_t>(threads))
                                               : divide_up(threads, kWarp) * kWarp);
}

struct Blocks {
  int64_t count;
  int threads;
  int shared_bytes;

  static Blocks of(const Teams& teams) {
    if (teams.size > kWarp) return {teams.count, teams.size, teams.size / kWarp * kTotalBytes};
    return {divide_up(teams.count, kBlockOfTeams / teams.size), kBlockOfTeams, 0};
  }
};

class Launcher {
 public:
  Launcher(const Kernels& kernels, core::Stream& stream) : kernels_(kernels), stream_(stream) {}

  Faults faults() const { return kernels_.faults; }

  template <class Params>
  void launch(Family family, const Blocks& blocks, Params& params) const {
    static_assert(sizeof(Params) <= 4096, "the most that every driver passes to a kernel");
    OptionBits options = 0;
    if constexpr (requires { params.options; }) options = params.options;
    launch(family, options, blocks, &params, sizeof(params));
  }

  template <class Params>
  void launch(Family family, Params& params) const {
    launch(family, Blocks::of(params.teams), params);
  }

 private:
  void launch(Family family, OptionBits options, const Blocks& blocks, void* params,
              size_t bytes) const;

  const Kernels& kernels_;
  core::Stream& stream_;
};

}  // namespace mortar::cuda

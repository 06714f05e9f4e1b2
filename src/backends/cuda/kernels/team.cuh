// The threads that share a row, and their reductions. The order of a sum comes from the team's size
// alone, and that from the width (N6).
#pragma once

#include "backends/cuda/kernels/kernel.cuh"

namespace mortar::cuda {

// A power of two of a warp's lanes, or a whole block of warps.
class Team {
 public:
  MORTAR_DEVICE explicit Team(int threads)
      : size(threads),
        lane(static_cast<int>(threads > kWarp ? threadIdx.x : threadIdx.x & (threads - 1))),
        mask_(threads >= kWarp ? ~0U : ((1U << threads) - 1) << (threadIdx.x % kWarp - lane)) {}

  // These two count teams.
  MORTAR_DEVICE int per_block() const {
    return size > kWarp ? 1 : static_cast<int>(blockDim.x >> (31 - __clz(size)));
  }
  MORTAR_DEVICE int64_t index() const {
    return int64_t{blockIdx.x} * per_block() +
           (size > kWarp ? 0 : threadIdx.x >> (31 - __clz(size)));
  }

  // After it, each member sees what the others have written.
  MORTAR_DEVICE void sync() const { size > kWarp ? __syncthreads() : __syncwarp(mask_); }

  // Gives every member the same bits, as a + b is b + a. Value{} must be neutral.
  template <class Value>
  MORTAR_DEVICE Value total(Value value) const {
    value = butterfly(value, size < kWarp ? size : kWarp);
    if (size <= kWarp) return value;
    auto* of_warps = reinterpret_cast<Value*>(shared_memory);
    if (lane % kWarp == 0) of_warps[lane / kWarp] = value;
    __syncthreads();
    const int warps = size / kWarp;
    const int lanes = 1 << (32 - __clz(warps - 1));
    const int warp = lane & (lanes - 1);
    value = warp < warps ? of_warps[warp] : Value{};
    __syncthreads();
    return butterfly(value, lanes);
  }

  const int size;
  const int lane;

 private:
  template <class Value>
  MORTAR_DEVICE Value butterfly(Value value, int lanes) const {
    using Word = std::conditional_t<sizeof(Value) % 8 == 0, unsigned long long, unsigned>;
    static_assert(sizeof(Value) <= kTotalBytes);
#pragma unroll 1
    for (int distance = 1; distance < lanes; distance *= 2) {
      Word words[sizeof(Value) / sizeof(Word)];
      memcpy(words, &value, sizeof(Value));
#pragma unroll
      for (Word& word : words) word = __shfl_xor_sync(mask_, word, distance);
      Value other;
      memcpy(&other, words, sizeof(Value));
      value = value + other;
    }
    return value;
  }

  unsigned mask_;
};

// Calls body(team, index) for each of this thread's teams. An aligned launch has a thread for every
// member, and a strided one may have more teams than a grid holds.
template <class L, class Body>
MORTAR_DEVICE void for_each_team(const Teams& teams, const Body& body) {
  const Team team(teams.size);
  for (int64_t i = team.index(); i < teams.count; i += int64_t{gridDim.x} * team.per_block()) {
    body(team, static_cast<typename L::Index>(i));
    if constexpr (std::is_same_v<L, Aligned>) break;
  }
}

}  // namespace mortar::cuda

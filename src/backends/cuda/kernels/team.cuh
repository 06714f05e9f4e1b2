// The threads that share a row, and their reductions. The order of a sum comes from the team's size
// alone, and that from the width, for batch invariance (N6).
#pragma once

#include <utility>

#include "backends/cuda/kernels/kernel.cuh"

namespace mortar::cuda {

template <class Value>
using Word = std::conditional_t<sizeof(Value) == 8, unsigned long long, unsigned>;

// A power of two of a warp's lanes, or a whole block of warps.
//
// The teams of one warp move in lockstep, as shuffles with the full mask are much the cheapest. So
// a team with no row goes along, idle, and one team's branch is taken by all, through `any`.
class Team {
 public:
  // `sub_warp` says that it is smaller than a warp, which the compiler may know.
  MORTAR_DEVICE Team(int threads, bool sub_warp)
      : size(threads),
        lane(static_cast<int>(sub_warp || threads == kWarp ? threadIdx.x & (threads - 1)
                                                           : threadIdx.x)),
        sub_warp_(sub_warp) {}

  // The same team, free to take branches of its own.
  MORTAR_DEVICE Team apart() const {
    Team team = *this;
    team.lockstep_ = false;
    return team;
  }

  // This thread's team, where teams of `threads` divide this one.
  MORTAR_DEVICE Team split(int threads, bool sub_warp) const {
    Team team(threads, sub_warp);
    team.idle = idle;
    team.lockstep_ = lockstep_;
    return team;
  }

  // These two count teams.
  MORTAR_DEVICE uint32_t per_block() const {
    return is_block() ? 1 : blockDim.x >> (31 - __clz(size));
  }
  MORTAR_DEVICE uint32_t in_block() const {
    return is_block() ? 0 : threadIdx.x >> (31 - __clz(size));
  }

  // Whether this thread writes what the team has one of.
  MORTAR_DEVICE bool leads() const { return lane == 0 && !idle; }

  // Of a condition that is the same for all members: whether it holds for any team in lockstep.
  MORTAR_DEVICE bool any(bool condition) const {
    return sub_warp_ && lockstep_ ? __any_sync(~0U, condition) != 0 : condition;
  }

  // After it, each member sees what the others have written.
  MORTAR_DEVICE void sync() const { is_block() ? __syncthreads() : __syncwarp(mask()); }

  // Gives every member the same bits, as a + b is b + a. Value{} must be neutral.
  template <class Value>
  MORTAR_DEVICE Value total(Value value) const {
    static_assert(sizeof(Value) <= kTotalBytes);
    value = butterfly<1, kWarp>(value, sub_warp_ ? size : kWarp);
    if (!is_block()) return value;
    auto* of_warps = reinterpret_cast<Value*>(shared_memory);
    if (threadIdx.x % kWarp == 0) of_warps[threadIdx.x / kWarp] = value;
    __syncthreads();
    const unsigned warps = static_cast<unsigned>(size) / kWarp;
    const int lanes = 1 << (32 - __clz(static_cast<int>(warps - 1)));
    const unsigned warp = threadIdx.x & (lanes - 1);
    value = warp < warps ? of_warps[warp] : Value{};
    __syncthreads();
    return butterfly<1, kMaxThreads / kWarp>(value, lanes);
  }

  // The totals of four values, for the shuffles of little more than one. A member gets that of
  // values[lane % 4]. The team has from 4 to 32 members, and the order of the sum must not matter.
  template <class Value>
  MORTAR_DEVICE Value one_total_of(const Value (&values)[4]) const {
    return butterfly<4, kWarp>(
        one_total_of(one_total_of(values[0], values[1]), one_total_of(values[2], values[3]), 2),
        size);
  }

  // The same for two values, and the two members that lie this far apart.
  template <class Value>
  MORTAR_DEVICE Value one_total_of(Value even, Value odd, int distance = 1) const {
    auto kept = std::bit_cast<Word<Value>>(even);
    auto sent = std::bit_cast<Word<Value>>(odd);
    if ((threadIdx.x & distance) != 0) sent = std::exchange(kept, sent);
    return std::bit_cast<Value>(kept) + from_lane(std::bit_cast<Value>(sent), distance);
  }

  // The value of the member that got total i, of the nearest `totals`.
  MORTAR_DEVICE float from_owner(float value, int i, int totals = 4) const {
    return __shfl_sync(mask(), value, i, totals);
  }

  int size;
  int lane;
  bool idle = false;

 private:
  MORTAR_DEVICE bool is_block() const { return !sub_warp_ && size > kWarp; }

  MORTAR_DEVICE unsigned mask() const {
    return lockstep_ || !sub_warp_ ? ~0U : ((1U << size) - 1) << (threadIdx.x % kWarp - lane);
  }

  template <class Value>
  MORTAR_DEVICE Value from_lane(Value value, int distance) const {
    return std::bit_cast<Value>(
        __shfl_xor_sync(mask(), std::bit_cast<Word<Value>>(value), distance));
  }

  template <int kFirstDistance, int kMaxLanes, class Value>
  MORTAR_DEVICE Value butterfly(Value value, int lanes) const {
    if (!lockstep_ && sub_warp_) {  // each shuffle with a partial mask takes much code
#pragma unroll 1
      for (int distance = kFirstDistance; distance < lanes; distance *= 2)
        value = value + from_lane(value, distance);
      return value;
    }
#pragma unroll
    for (int distance = kFirstDistance; distance < kMaxLanes; distance *= 2) {
      if (distance >= lanes) break;
      value = value + from_lane(value, distance);
    }
    return value;
  }

  bool sub_warp_;
  bool lockstep_ = true;
};

// Calls body(team, index) for each of this thread's teams. An aligned launch has a thread for every
// member, and a strided one may have more teams than a grid holds.
template <class L, class Body>
MORTAR_DEVICE void for_each_team(const Teams& teams, const Team& team, const Body& body) {
  wait_for_earlier_kernels();
  for (int64_t i = int64_t{blockIdx.x} * team.per_block() + team.in_block(); i < teams.count;
       i += int64_t{gridDim.x} * team.per_block()) {
    body(team, static_cast<typename L::Index>(i));
    if constexpr (std::is_same_v<L, Aligned>) break;
  }
}

// The same for teams that are apart.
template <class L, class Body>
MORTAR_DEVICE void for_each_team(const Teams& teams, const Body& body) {
  for_each_team<L>(teams, Team(teams.size, teams.size < kWarp).apart(), body);
}

}  // namespace mortar::cuda

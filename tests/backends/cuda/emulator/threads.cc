#include "emulator/threads.h"

#include <vector_types.h>

#include <array>
#include <bit>
#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>

#if defined(MORTAR_SANITIZE)
#include <sanitizer/asan_interface.h>
#endif

namespace mortar::cuda {
[[gnu::visibility("default")]] uint4 shared_memory[emulator::kMaxSharedBytes / sizeof(uint4)];
}

namespace mortar::emulator {

Index thread_index, block_index, block_size, grid_size;

namespace {

namespace context = boost::context;

constexpr unsigned kLanes = 32;
constexpr unsigned kMaxWarps = 32;
constexpr size_t kStackBytes = 256 << 10;

[[noreturn]] void fail(const char* what) {
  std::fprintf(stderr, "emulated CUDA: %s, in block %u\n", what, block_index.x);
  std::abort();
}

// ASan must be told of each change of stack.
struct Stack {
  const void* bottom = nullptr;
  size_t bytes = 0;

  void switch_to([[maybe_unused]] void** saved) const {
#if defined(MORTAR_SANITIZE)
    __sanitizer_start_switch_fiber(saved, bottom, bytes);
#endif
  }
  void left_for([[maybe_unused]] void* saved) {
#if defined(MORTAR_SANITIZE)
    __sanitizer_finish_switch_fiber(saved, &bottom, &bytes);
#endif
  }
};

// One end of a pair of fibers that pass control back and forth.
struct Peer {
  context::fiber fiber;
  Stack stack;

  void resume() {
    void* saved = nullptr;
    stack.switch_to(&saved);
    fiber = std::move(fiber).resume();
    stack.left_for(saved);
  }
};

struct Thread {
  Peer self;
  Peer scheduler;
  unsigned mask;
  unsigned flip;
  uint64_t offered;
  uint64_t received;
  bool any_offered;
};

// A bit for each lane.
struct Warp {
  unsigned ready;
  unsigned exchanging;
  unsigned at_barrier;
  unsigned done;
};

// Fibers are kept for the next launch, and never destroyed.
struct Machine {
  void (*kernel)(const void*);
  const void* params;
  std::array<Thread, kMaxWarps * kLanes> threads;
  std::array<Warp, kMaxWarps> warps;
};
Machine& machine = *new Machine{};  // NOLINT(bugprone-throwing-static-initialization)

Thread& own_thread() { return machine.threads[thread_index.x]; }
Warp& own_warp() { return machine.warps[thread_index.x / kLanes]; }
unsigned own_bit() { return 1U << thread_index.x % kLanes; }

void start(Thread& thread) {
  context::protected_fixedsize_stack stacks(kStackBytes);
  const context::stack_context stack = stacks.allocate();
  thread.self.stack = {static_cast<char*>(stack.sp) - stack.size, stack.size};
  thread.self.fiber = {std::allocator_arg, context::preallocated(stack.sp, stack.size, stack),
                       stacks, [&thread](context::fiber&& scheduler) -> context::fiber {
                         thread.scheduler.fiber = std::move(scheduler);
                         thread.scheduler.stack.left_for(nullptr);
                         for (;;) {
                           machine.kernel(machine.params);
                           own_warp().done |= own_bit();
                           thread.scheduler.resume();
                         }
                       }};
}

void run_warp(unsigned index, Order order) {
  Warp& warp = machine.warps[index];
  while (warp.ready != 0) {
    const unsigned lane = order == Order::forward ? std::countr_zero(warp.ready)
                                                  : kLanes - 1 - std::countl_zero(warp.ready);
    thread_index.x = index * kLanes + lane;
    warp.ready &= ~own_bit();
    if (!own_thread().self.fiber) start(own_thread());
    own_thread().self.resume();
  }
}

unsigned in_order(unsigned i, unsigned count, Order order) {
  return order == Order::forward ? i : count - 1 - i;
}

void run_block(unsigned warps, Order order) {
  for (bool done = false; !done;) {
    std::fill_n(machine.warps.begin(), warps, Warp{.ready = ~0U});
    bool at_barrier = done = true;
    for (unsigned i = 0; i < warps; ++i) {
      const unsigned index = in_order(i, warps, order);
      run_warp(index, order);
      at_barrier &= machine.warps[index].at_barrier == ~0U;
      done &= machine.warps[index].done == ~0U;
    }
    if (!done && !at_barrier) fail("threads wait for others that never come");
  }
}

}  // namespace

void run(void (*kernel)(const void*), const void* params, const Grid& grid, Order order) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  machine.kernel = kernel;
  machine.params = params;
  block_size.x = grid.threads;
  grid_size.x = grid.blocks;
#if defined(MORTAR_SANITIZE)
  ASAN_POISON_MEMORY_REGION(cuda::shared_memory, kMaxSharedBytes);
  ASAN_UNPOISON_MEMORY_REGION(cuda::shared_memory, grid.shared_bytes);
#endif
  for (unsigned i = 0; i < grid.blocks; ++i) {
    block_index.x = in_order(i, grid.blocks, order);
    std::memset(cuda::shared_memory, 0xFF, grid.shared_bytes);  // NaN, as any type of float
    run_block(grid.threads / kLanes, order);
  }
}

void wait_for_block() {
  own_warp().at_barrier |= own_bit();
  own_thread().scheduler.resume();
}

uint64_t exchange(unsigned mask, uint64_t value, unsigned flip) {
  Thread& thread = own_thread();
  Warp& warp = own_warp();
  const unsigned lane = thread_index.x % kLanes;
  if ((mask & own_bit()) == 0 || (mask >> (lane ^ flip) & 1) == 0)
    fail("a lane is outside its mask");
  thread.mask = mask;
  thread.flip = flip;
  thread.offered = value;
  warp.exchanging |= own_bit();
  if ((warp.exchanging & mask) == mask) {
    Thread* lanes = &thread - lane;
    bool any = false;
    for (unsigned rest = mask; rest != 0; rest &= rest - 1)
      any |= lanes[std::countr_zero(rest)].offered != 0;
    for (unsigned rest = mask; rest != 0; rest &= rest - 1) {
      const unsigned other = std::countr_zero(rest);
      if (lanes[other].mask != mask) fail("lanes meet with different masks");
      lanes[other].received = lanes[other ^ lanes[other].flip].offered;
      lanes[other].any_offered = any;
    }
    warp.exchanging &= ~mask;
    warp.ready |= mask;
  }
  thread.scheduler.resume();
  return thread.received;
}

bool vote(unsigned mask, bool condition) {
  exchange(mask, condition ? 1 : 0, 0);
  return own_thread().any_offered;
}

}  // namespace mortar::emulator

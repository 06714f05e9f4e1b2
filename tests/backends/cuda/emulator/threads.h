// Runs a kernel's threads as fibers. Each goes as far as it can before another starts, so a missing
// barrier gives a wrong result in one order or the other.
#pragma once

#include <cstddef>
#include <cstdint>

namespace mortar::emulator {

enum class Order : uint8_t { forward, backward };  // of blocks, of warps and of lanes

struct Grid {
  unsigned blocks;
  unsigned threads;
  size_t shared_bytes;
};

constexpr size_t kMaxSharedBytes = 48 << 10;

// Aborts if threads wait for each other in vain.
void run(void (*kernel)(const void* params), const void* params, const Grid& grid, Order order);

// ---- For the running thread

struct Index {
  unsigned x;
};

#pragma GCC visibility push(default)

extern Index thread_index, block_index, block_size, grid_size;

void wait_for_block();

// Waits for the lanes in `mask`, and returns the value of the one whose number is `flip` ^ its own.
uint64_t exchange(unsigned mask, uint64_t value, unsigned flip);

// Waits likewise, and says whether the condition holds for any of them.
bool vote(unsigned mask, bool condition);
#pragma GCC visibility pop

}  // namespace mortar::emulator

// Each fault is planted in a kernel made of the real parts. The emulator must pass the kernel
// without the fault, and catch it with.
#include <gtest/gtest.h>

#include <numeric>
#include <vector>

#include "emulator/builtins.h"
// It needs the builtins.
#include "backends/cuda/kernels/rows.cuh"

namespace mortar::cuda {
namespace {

using emulator::Order;

template <class Kernel>
void launch(const emulator::Grid& grid, const Kernel& kernel, Order order = Order::forward) {
  emulator::run([](const void* given) { (*static_cast<const Kernel*>(given))(); }, &kernel, grid,
                order);
}

// Whether each member of a team gets what the one at the other end wrote to shared memory.
bool swaps(int team_size, bool with_barrier, Order order) {
  bool right = true;
  const auto kernel = [&] {
    const Team team = Team(team_size, team_size < kWarp).apart();
    int* words = reinterpret_cast<int*>(shared_memory) + (threadIdx.x - team.lane);
    words[team.lane] = team.lane;
    if (with_barrier) team.sync();
    right &= words[team.size - 1 - team.lane] == team.size - 1 - team.lane;
  };
  launch({2, 128, 128 * sizeof(int)}, kernel, order);
  return right;
}

TEST(Planted, AMissingBarrier) {
  for (const Order order : {Order::forward, Order::backward}) {
    for (const int team_size : {8, 128}) {
      EXPECT_TRUE(swaps(team_size, true, order));
      EXPECT_FALSE(swaps(team_size, false, order));
    }
  }
}

TEST(Planted, AMissingBarrierThatOneOrderHides) {
  const auto arrives = [](Order order) {
    bool right = true;
    const auto kernel = [&] {
      if (threadIdx.x == 0) shared_memory[0].x = 7;
      right &= shared_memory[0].x == 7;
    };
    launch({1, 64, sizeof(uint4)}, kernel, order);
    return right;
  };
  EXPECT_TRUE(arrives(Order::forward));
  EXPECT_FALSE(arrives(Order::backward));
}

// Of a row of ones, of which only `stored` are there.
float sum_row(int stored, int width, int offset, size_t shared_bytes = 2 * size_t{kTotalBytes},
              unsigned leaving = ~0U) {
  std::vector<float> memory(offset + stored, 1);
  const Line<Aligned> line{reinterpret_cast<std::byte*>(&memory[offset]), DType::f32};
  float total = 0;
  launch({1, 64, shared_bytes}, [&] {
    if (threadIdx.x == leaving) return;
    const Team team(64, false);
    const Held<float, kRowChunks> row(line, {team, 0, width});
    float own = 0;
    row.for_each([&](auto, const Chunk& chunk) {
      own = std::accumulate(chunk.values, chunk.values + kChunk, own);
    });
    total = team.total(own);
  });
  return total;
}

class PlantedDeathTest : public testing::Test {
  void SetUp() override {
#if !defined(MORTAR_SANITIZE)
    GTEST_SKIP() << "this takes the sanitizers";
#endif
    ASSERT_EQ(sum_row(1040, 1040, 4), 1040);
  }
};

TEST_F(PlantedDeathTest, AnOverread) {
  EXPECT_DEATH(sum_row(1036, 1040, 4), "heap-buffer-overflow");
}

TEST_F(PlantedDeathTest, AMisalignedVectorLoad) {
  EXPECT_DEATH(sum_row(1040, 1040, 1), "misaligned address .* requires 16 byte alignment");
}

TEST_F(PlantedDeathTest, TooLittleSharedMemory) {
  EXPECT_DEATH(sum_row(1040, 1040, 4, 0), "use-after-poison");
}

TEST_F(PlantedDeathTest, ALaneThatMissesAShuffle) {
  EXPECT_DEATH(sum_row(1040, 1040, 4, 32, 37), "wait for others that never come");
}

}  // namespace
}  // namespace mortar::cuda

// A call takes no heap memory on any thread, and only a bounded stack.
#include <gtest/gtest.h>
#include <pthread.h>

#include <atomic>
#include <latch>
#include <thread>

#include "../../examples/decoder.h"
#include "calls.h"
#include "problems/families.h"

namespace {
std::atomic<int64_t> allocations = 0;
}

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming,
// readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility push(default)
extern "C" {
#if defined(MORTAR_SANITIZE)
void __sanitizer_malloc_hook(const volatile void*, size_t) { ++allocations; }
#else
// These take the place of glibc's, for Mortar's library and for operator new as well.
void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_realloc(void*, size_t);
void* __libc_memalign(size_t, size_t);

void* malloc(size_t size) { return ++allocations, __libc_malloc(size); }
void* calloc(size_t count, size_t size) { return ++allocations, __libc_calloc(count, size); }
void* realloc(void* old, size_t size) { return ++allocations, __libc_realloc(old, size); }
void* aligned_alloc(size_t align, size_t size) {
  return ++allocations, __libc_memalign(align, size);
}
int posix_memalign(void** made, size_t align, size_t size) {
  *made = aligned_alloc(align, size);
  return *made != nullptr ? 0 : ENOMEM;
}
#endif
}
#pragma GCC visibility pop
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming,
// readability-inconsistent-declaration-parameter-name)

namespace mortar::tools {
namespace {

template <class Work>
int64_t allocations_of(const Work& work) {
  const int64_t before = allocations;
  work();
  return allocations - before;
}

std::vector<Problem> draw_problems() {
  Random random(2);
  std::vector<Problem> problems;
  for (const Family& family : families()) {
    for (int draw = 0; draw < 30; ++draw) {
      const Shape shape = draw == 0 ? Shape{1, 3, 1, 100000} : draw_shape(random, family.min_width);
      // Huge values take the rare path.
      const Array x = bell_array(random, draw_float(random), shape, draw % 5 == 1 ? 1e30 : 1);
      problems.push_back(family.draw(random, x));
      Array& first = problems.back().inputs[0];
      if (draw % 3 == 2) first = first.slice(kColumnAxis, first.width() - 1, first.width(), -1);
    }
  }
  return problems;
}

TEST(Allocation, TheCounterSeesTheLibraryAllocate) {
  const mortar_rope_options options{.size = sizeof(options), .head_dim = 8, .base = 10};
  mortar_rope* rope = nullptr;
  EXPECT_GT(allocations_of([&] { mortar_rope_create(&options, &rope, nullptr); }), 0);
  mortar_rope_destroy(rope);
}

TEST(Allocation, NoCallAllocatesNotEvenTheFirst) {
  const std::vector<Problem> problems = draw_problems();
  std::vector<Context> contexts;
  contexts.emplace_back(ContextOptions{.device = "reference", .threads = 1});
  for (const std::string& isa : isas())
    contexts.emplace_back(ContextOptions{"cpu", isa.c_str(), 3});
#if defined(MORTAR_SANITIZE)
  usleep(200000);  // ASan allocates as each worker starts
#endif
  for (const Context& context : contexts) {
    for (const Problem& problem : problems) {
      EXPECT_EQ(allocations_of([&] { problem.run(context); }), 0) << problem.describe();
    }
  }
}

TEST(Allocation, NorDoesARefusalOrAQuery) {
  Calls calls;
  mortar_plan plan{sizeof(plan)};
  for (const Calls::Operation& operation : calls.operations) {
    mortar_status statuses[3];
    const int64_t made = allocations_of([&] {
      statuses[0] = operation.call();
      calls.launch.plan = &plan;
      statuses[1] = operation.call();
      calls.launch.plan = nullptr;
      operation.output->shape[0] = 1;
      statuses[2] = operation.call();
      operation.output->shape[0] = 2;
    });
    EXPECT_EQ(made, 0) << operation.name;
    EXPECT_EQ(statuses[0] | statuses[1], MORTAR_OK);
    EXPECT_EQ(statuses[2], MORTAR_INVALID_SHAPE);
  }
}

TEST(Allocation, NorDoesTheDecodeExamplesLoop) {
  static_assert(decode::kThreads == 2);
  decode::Decoder decoder;
  std::latch started(2);
  const std::jthread second([&] {
    started.arrive_and_wait();
    decoder.work(1);
  });
  started.arrive_and_wait();
  EXPECT_EQ(allocations_of([&] { decoder.work(0); }), 0);
}

TEST(Allocation, TheStackStaysSmallAtAnySize) {
#if defined(MORTAR_SANITIZE)
  GTEST_SKIP() << "ASan pads every frame";
#endif
  constexpr int64_t kPromised = 128 << 10;
  const Array stack(DType::uint8, {8 * kPromised});
  std::vector<Problem> problems = draw_problems();
  const auto run_all = [](void* all) -> void* {
    const Context context({.threads = 1});
    for (const Problem& problem : *static_cast<std::vector<Problem>*>(all)) problem.run(context);
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_t thread{};
  pthread_attr_init(&attributes);
  pthread_attr_setstack(&attributes, stack.data, stack.bytes());
  ASSERT_EQ(pthread_create(&thread, &attributes, run_all, &problems), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
  const std::span memory = stack.memory();
  const auto deepest = std::ranges::find_if(memory, [](std::byte b) { return b != Array::kGuard; });
  EXPECT_LE(memory.end() - deepest, kPromised);
  EXPECT_GT(memory.end() - deepest, kPromised / 2);
}

}  // namespace
}  // namespace mortar::tools

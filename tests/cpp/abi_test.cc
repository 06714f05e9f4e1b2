// Structs that grow, queries, and whose threads do the work.
#include <gtest/gtest.h>

#include <cstddef>
#include <thread>

#include "calls.h"
#include "problems/compare.h"

namespace mortar::tools {
namespace {

struct Abi : testing::Test, Calls {};

TEST_F(Abi, AnOlderCallersShorterStructWorks) {
  norm.size = offsetof(mortar_norm_args, mean);
  norm.mean = &x;  // past its end, so never read
  EXPECT_EQ(mortar_norm(context.get(), &norm, nullptr, &error), MORTAR_OK) << error.message;

  mortar_context_options options{offsetof(mortar_context_options, threads), nullptr, nullptr, -7};
  ASSERT_EQ(mortar_context_describe(context.get(), &options, &error), MORTAR_OK);
  EXPECT_STREQ(options.device, "cpu");
  EXPECT_EQ(options.threads, -7);
}

TEST_F(Abi, ANewerCallersUnknownFieldMustBeZero) {
  struct {
    mortar_norm_args known;
    int64_t unknown;
  } newer{norm, 1};
  newer.known.size = sizeof(newer);
  EXPECT_EQ(mortar_norm(context.get(), &newer.known, nullptr, &error), MORTAR_UNSUPPORTED);
  EXPECT_TRUE(outputs_untouched());
  newer.unknown = 0;
  EXPECT_EQ(mortar_norm(context.get(), &newer.known, nullptr, &error), MORTAR_OK);
}

TEST_F(Abi, AQueryNeedsNoDataAndRunsNothing) {
  mortar_plan plan{sizeof(plan), 99};
  launch.plan = &plan;
  x.data = codes.data = positions.data = parts.data = nullptr;
  for (const Operation& operation : operations) {
    ASSERT_EQ(operation.call(), MORTAR_OK) << error.message;
    EXPECT_EQ(plan.workspace_bytes, 0);
    EXPECT_TRUE(std::string(plan.kernel).starts_with(std::string("cpu/") + context.isa() + "/"));
  }
  EXPECT_TRUE(outputs_untouched());
  norm.eps = -1;
  EXPECT_EQ(operations[0].call(), MORTAR_OUT_OF_RANGE);
}

Problem norm_of(int64_t tokens) {
  Random random(1);
  return norm_problem(random, bell_array(random, DType::f32, {1, tokens, 1, 4096}), {});
}

// A thread for each chunk. Counts them in `user`.
void on_new_threads(void* user, int64_t count, void (*task)(void*, int64_t), void* data) {
  *static_cast<int64_t*>(user) += count;
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int64_t i = 0; i < count; ++i) threads.emplace_back(task, data, i);
}

TEST(Threads, TheCallersTakeLargeWorkButNotADecodeStep) {
  const Context context({.threads = 1});
  for (const int64_t tokens : {1, 64}) {
    const Problem problem = norm_of(tokens);
    int64_t chunks = 0;
    problem.run(context, {.parallel_for = on_new_threads, .user = &chunks});
    EXPECT_EQ(chunks > 1, tokens > 1);
    expect_same_bits(problem.outputs, problem.solve(context), "the caller's threads");
  }
}

TEST(Threads, APartWritesItsOwnRowsOnly) {
  const Context context;
  const Problem problem = norm_of(9);
  problem.run(context, {.part = 1, .parts = 3});
  EXPECT_TRUE(problem.outputs[0].slice(kTokenAxis, 3, 3).guards_intact());
  const Problem middle = problem.slice(kTokenAxis, 3, 3);
  expect_same_bits(middle.outputs, middle.solve(context), "the middle part");
}

TEST(Threads, ManyCallersShareOneContext) {
  const Context context({.threads = 3});
  const Problem problem = norm_of(40);
  const Arrays want = problem.solve(Context({.threads = 1}));
  std::vector<std::jthread> callers(4);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      for (int i = 0; i < 50; ++i)
        EXPECT_NO_THROW(expect_same_bits(problem.solve(context), want, ""));
    });
  }
}

}  // namespace
}  // namespace mortar::tools

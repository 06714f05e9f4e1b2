// Whose threads do the work, and what the pool survives. `make check-threads` runs these under
// TSan.
#include <gtest/gtest.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <thread>

#include "core/cpu_count.h"
#include "problems/compare.h"
#include "problems/families.h"

namespace mortar::tools {
namespace {

Problem norm_of(int64_t tokens) {
  Random random(1);
  return norm_problem(random, bell_array(random, DType::f32, {1, tokens, 1, 4096}), {});
}

// A call that is large enough for the pool, and the bits that one thread gives.
struct Work {
  Problem problem = norm_of(40);
  Arrays want = problem.solve(Context({.threads = 1}));

  void check(const Context& context) const { expect_same_bits(problem.solve(context), want, ""); }
};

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

TEST(Threads, ManyCallersShareOneContextAndOneRope) {
  const Context context({.threads = 3});
  Random random(2);
  for (const Family& family : families()) {
    const Problem problem = family.draw(random, bell_array(random, DType::f32, {1, 50, 4, 256}));
    const Arrays want = problem.solve(Context({.threads = 1}));
    std::vector<std::jthread> callers(3);
    for (std::jthread& caller : callers) {
      caller = std::jthread([&] {
        std::vector<std::byte> workspace(
            workspace_bytes([&](const Launch& query) { problem.run(context, query); }));
        EXPECT_NO_THROW(
            expect_same_bits(problem.solve(context, {.workspace = workspace}), want, ""))
            << problem.describe();
      });
    }
  }
}

TEST(Pool, WorksWhetherItsThreadsSpinOrSleep) {
  const Work work;
  for (int threads = 2; threads <= 5; ++threads) {
    const Context context({.threads = threads});
    for (const int pause : {0, 0, 20, 50, 100, 1000}) {
      std::this_thread::sleep_for(std::chrono::microseconds(pause));
      work.check(context);
    }
  }
}

// Runs `child` in a copy of this process, and says whether it returned true in good time.
bool holds_in_a_child(const std::function<bool()>& child) {
  const pid_t id = fork();
  if (id == 0) {
    alarm(120);
    try {
      _exit(child() ? 0 : 1);
    } catch (...) {
      _exit(2);
    }
  }
  int status = -1;
  return waitpid(id, &status, 0) == id && status == 0;
}

TEST(Pool, SurvivesAForkWhileIdleAndInTheMiddleOfACall) {
  const Work work;
  auto context = std::make_unique<Context>(ContextOptions{.threads = 3});
  // It allocates nothing, since a sanitizer's allocator may be locked in the child for good.
  const auto use = [&, mine = work.problem.with_fresh_outputs()] {
    mine.run(*context);
    return std::memcmp(mine.outputs[0].data, work.want[0].data, work.want[0].bytes()) == 0;
  };
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  EXPECT_TRUE(holds_in_a_child([&] { return use() && (context.reset(), true); }));

  std::atomic<bool> began = false;
  const std::jthread busy([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); began = true) work.problem.run(*context);
  });
  while (!began) std::this_thread::yield();
  for (int i = 0; i < 10; ++i) EXPECT_TRUE(holds_in_a_child(use));
}

// Leaves room for the stacks of this many more threads.
void allow_threads(rlim_t count) {
  constexpr rlim_t kStack = rlim_t{1} << 30;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStack);
  pthread_setattr_default_np(&attributes);
  rlim_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  const rlimit room{pages * getpagesize() + count * kStack + kStack / 2, RLIM_INFINITY};
  setrlimit(RLIMIT_AS, &room);
}

TEST(Pool, MakesDoWithTheThreadsThatStart) {
  const Work work;
  for (const int allowed : {0, 2}) {
    EXPECT_TRUE(holds_in_a_child([&] {
      allow_threads(allowed);
      const Context context({.threads = 6});
      work.check(context);
      return context.threads() == allowed + 1;
    })) << allowed;
  }
}

int64_t cores_with(const std::map<std::string, std::string>& files) {
  namespace fs = std::filesystem;
  const fs::path root = fs::path(testing::TempDir()) / ("mortar-" + std::to_string(getpid()));
  for (const auto& [name, text] : files) {
    fs::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text << '\n';
  }
  const int64_t cores = core::usable_cores(root);
  fs::remove_all(root);
  return cores;
}

TEST(Pool, HasNoMoreThreadsThanACpuQuotaPaysFor) {
  const int64_t all = cores_with({});
  if (all == 1) GTEST_SKIP() << "one core is within any quota";
  const auto version_2 = [](const char* outer, const char* inner) {
    return cores_with({{"proc/self/cgroup", "0::/pod/box"},
                       {"sys/fs/cgroup/pod/cpu.max", outer},
                       {"sys/fs/cgroup/pod/box/cpu.max", inner}});
  };
  EXPECT_EQ(version_2("max 100000", "max 100000"), all);
  EXPECT_EQ(version_2("max 100000", "30000 100000"), 1);
  EXPECT_EQ(version_2("max 100000", "100001 100000"), 2);
  EXPECT_EQ(version_2("100000 100000", "400000 100000"), 1);
  EXPECT_EQ(version_2("junk", "5 0"), all);

  const auto version_1 = [](const char* controllers, const char* quota) {
    return cores_with({{"proc/self/cgroup", std::string("5:memory:/\n4:") + controllers + ":/box"},
                       {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", quota},
                       {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000"}});
  };
  EXPECT_EQ(version_1("cpu,cpuacct", "100000"), 1);
  EXPECT_EQ(version_1("cpu,cpuacct", "-1"), all);
  EXPECT_EQ(version_1("cpuset", "100000"), all);
}

}  // namespace
}  // namespace mortar::tools

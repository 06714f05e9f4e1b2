// A call only puts kernels on the caller's stream, so a graph can hold it.
#include <sys/mman.h>

#include "../gpu/expect_error.h"
#include "gpu.h"

namespace mortar::tools {
namespace {

using Capture = OnGpu;

template <class Visit>
void for_each_problem(Random& random, int draws, const Visit& visit) {
  for (const Family& family : families()) {
    for (int draw = 0; draw < draws; ++draw) {
      const Shape shape =
          draw % 2 == 0 ? draw_aligned_shape(random) : draw_shape(random, family.min_width);
      const Problem problem = family.draw(random, bell_array(random, draw_float(random), shape));
      if (std::ranges::none_of(problem.outputs, &Array::operator bool)) continue;
      SCOPED_TRACE(problem.describe());
      visit(problem);
    }
  }
}

// Moves every value one place on, so positions, ids, slots and scales are new but still valid.
void change(const Array& array) {
  const Array before = array.copy();
  for (int64_t i = 0, count = array.count(); i < count; ++i) array.set(i, before[(i + 1) % count]);
}

TEST_F(Capture, AReplayReadsNewInputsForwardAndBackward) {
  const Stream stream;
  for_each_problem(random, 6, [&](const Problem& problem) {
    Mirror mirror(gpu);
    const Problem moved = mirror.of(problem);
    const Graph graph(stream, [&](const Launch& launch) { moved.run(gpu, launch); });
    EXPECT_FALSE(graph.kernels().empty());
    const Arrays untouched = problem.with_fresh_outputs().outputs;
    mirror.download(problem.outputs);
    expect_same_bits(problem.outputs, untouched, "before any replay");
    for (int replay = 0; replay < 2; ++replay) {
      for (const Array& input : problem.inputs) {
        if (input) change(input);
      }
      for (size_t i = 0; i < untouched.size(); ++i) {
        if (untouched[i]) problem.outputs[i].assign(untouched[i]);
      }
      mirror.upload(problem.inputs);
      mirror.upload(problem.outputs);
      graph.replay();
      mirror.download(problem.outputs);
      expect_same_bits(problem.outputs, problem.solve(staged), "a replay");
    }
  });
  synchronize(gpu, stream.launch());
}

TEST_F(Capture, AGraphOutlivesItsRopeAndItsContext) {
  const Array x = bell_array(random, DType::f32, {1, 2, 3, 128});
  const Array positions = Array::of(DType::int32, {2}, {131071, 7});
  const Array y(DType::f32, x.sizes());
  Mirror mirror(gpu);
  const RopeRotateArgs args{
      .x = mirror.of(x), .positions = mirror.of(positions), .out = mirror.of(y)};
  const Graph graph(Stream(), [&](const Launch& launch) {
    Rope({.head_dim = 128})(Context({.device = "cuda"}), args, launch);
  });
  graph.replay();
  mirror.download({y});
  const Array want(DType::f32, x.sizes());
  Rope({.head_dim = 128})(reference, {.x = x, .positions = positions, .out = want});
  for (int64_t i = 0; i < y.count(); ++i) ASSERT_NEAR(y[i], want[i], 4e-6);
}

// Nothing runs during a capture, so the operands can lie where any access is a crash.
TEST_F(Capture, TheHostReadsNoOperand) {
  const size_t bytes = size_t{1} << 32;
  void* nowhere =
      mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(nowhere, MAP_FAILED);
  const Stream stream;
  for_each_problem(random, 6, [&](Problem problem) {
    auto* next = static_cast<std::byte*>(nowhere);
    for (Arrays* arrays : {&problem.inputs, &problem.outputs}) {
      for (Array& array : *arrays) {
        if (array) array = array.in({next += bytes / 64, [](std::byte*) {}});
      }
    }
    const Graph graph(stream, [&](Launch launch) {
      launch.workspace = {next + bytes / 64, bytes / 2};
      problem.run(gpu, launch);
    });
    EXPECT_FALSE(graph.kernels().empty());
  });
  munmap(nowhere, bytes);
}

// While one stream is being captured, the driver refuses this thread any allocation. The card's
// free memory would count other processes too.
TEST_F(Capture, EagerCallsTakeNoDeviceMemory) {
  Mirror mirror(gpu);
  std::vector<Problem> problems;
  for_each_problem(random, 4,
                   [&](const Problem& problem) { problems.push_back(mirror.of(problem)); });
  const Stream eager;
  const Graph watch(Stream(), [&](const Launch&) {
    for (const Problem& problem : problems) problem.run(gpu, eager.launch());
  });
  EXPECT_TRUE(watch.kernels().empty());
  synchronize(gpu, eager.launch());
  expect_error(Status::device_error, "no device memory",
               [&] { const Graph spoilt(Stream(), [&](const Launch&) { allocate(gpu, 1); }); });
}

// In a process of its own, where no test has opened the device yet.
TEST(CaptureDeathTest, TheFirstContextCanBeMadeDuringACapture) {
  if (!has_gpu()) GTEST_SKIP() << kNoGpu;
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto open = [] {
    const Graph graph(Stream(), [](const Launch&) { const Context first({.device = "cuda"}); });
    std::_Exit(0);
  };
  EXPECT_EXIT(open(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace mortar::tools

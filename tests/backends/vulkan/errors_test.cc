// What an embedded context refuses, and what the driver refuses, is a status.
#include <cmath>

#include "../gpu/expect_error.h"
#include "embedded.h"
#include "gpu.h"
#include "problems/activations.h"
#include "problems/gradients.h"
#include "problems/softmax.h"

namespace mortar::tools {
namespace {

class Errors : public NeedsGpu {
 protected:
  static void expect_refusal(Embedded& on, const Problem& moved, Status status,
                             const std::string& cause) {
    const int64_t before = spy.dispatches;
    on.submit([&](const Launch& launch) {
      expect_error(status, cause, [&] { moved.run(on.context, launch); });
    });
    EXPECT_EQ(spy.dispatches, before);
  }

  const Array x = bell_array(random, DType::f32, {1, 3, 1, 64});
  const Problem sum = add_problem(x, x.copy());
};

TEST_F(Errors, ACallThatWasNotPrepared) {
  Embedded on;
  expect_refusal(on, on.of(sum), Status::invalid_argument, "prepare");
  EXPECT_EQ(spy.calls["vkCreateComputePipelines"], 0);
}

TEST_F(Errors, NoStream) {
  Embedded on;
  const Problem moved = on.of(sum);
  moved.run(on.context, {.prepare = true});
  expect_error(Status::invalid_argument, "stream", [&] { moved.run(on.context); });
}

TEST_F(Errors, AllocatingOnTheCallersDevice) {
  const Embedded on;
  expect_error(Status::unsupported, "", [&] { allocate(on.context, 256); });
}

TEST_F(Errors, ATensorOutsideTheImportedBuffers) {
  Embedded on;
  const Problem moved = on.of(sum);
  moved.run(on.context, {.prepare = true});
  const host::Buffer buffer(on.device, x.bytes());
  auto address = vulkan::import_buffer(on.context, buffer.handle, buffer.bytes);
  Array forgotten = x;
  forgotten.data = address.get();
  address.reset();
  Array past_the_end = moved.inputs[0];
  past_the_end.data = past_the_end.address(1);
  const Array before_the_start = moved.inputs[0].slice(kTokenAxis, 1, 3, -1);
  for (const Array& outside : {x, forgotten, past_the_end, before_the_start}) {
    Problem spoilt = moved;
    spoilt.inputs[0] = outside;
    expect_refusal(on, spoilt, Status::invalid_argument, "buffer");
  }
}

TEST_F(Errors, AFullStreamKeepsItsCallsAndCanBeginAgain) {
  Embedded on;
  vulkan::Stream stream(on.context, 2);
  for (int round = 0; round < 2; ++round) {
    const std::array problems = {sum.with_fresh_outputs(), sum.with_fresh_outputs()};
    const std::array moved = {on.of(problems[0]), on.of(problems[1])};
    moved[0].run(on.context, {.prepare = true});
    on.device.submit([&](VkCommandBuffer commands) {
      const Launch launch = stream.begin(commands);
      for (const Problem& problem : moved) problem.run(on.context, launch);
      expect_error(Status::out_of_memory, "stream", [&] { moved[0].run(on.context, launch); });
    });
    for (const Problem& problem : problems) {
      on.download(problem.outputs);
      expect_same_bits(problem.outputs, sum.solve(reference), "the sum");
    }
  }
}

TEST_F(Errors, Gradients) {
  Embedded on;
  const Problem moved =
      on.of(norm_gradient_problem(random, norm_problem(random, x, {}), {}, {.dx = DType::f32}));
  expect_error(Status::unsupported, "", [&] { moved.run(on.context, {.prepare = true}); });
  expect_refusal(on, moved, Status::unsupported, "");
}

TEST_F(Errors, TooFewStorageBuffersForOneCall) {
  Embedded on({.spy = {.storage_buffers = 15}});
  const Problem scaled = on.of(scaled_add_problem(x, x.copy(), x.copy()));
  expect_error(Status::unsupported, "too few storage buffers",
               [&] { scaled.run(on.context, {.prepare = true}); });
  const Problem smoothed = quantize_problem(random, x, {}, DType::f32);
  expect_same_bits(on.solve(smoothed), smoothed.solve(reference), "the codes");
}

TEST_F(Errors, ABadTargetInTheCallersStream) {
  Embedded on;
  const Problem problem = loss_problem(random, x, {.targets = DType::int32});
  problem.inputs[1].set(1, INT32_MAX);
  expect_error(Status::out_of_range, "targets must be", [&] { on.run(problem); });
  on.download(problem.outputs);
  for (const int64_t row : {0, 1, 2}) EXPECT_EQ(std::isnan(problem.outputs[0][row]), row == 1);
}

TEST_F(Errors, AFaultInTheCallersStreamIsReportedOnce) {
  Embedded on;
  const Problem problem = quantize_problem(random, x, {.is_static = true});
  problem.inputs[2].set(1, -1);
  expect_error(Status::out_of_range, "a static scale must", [&] { on.run(problem); });
  EXPECT_NO_THROW(on.submit([](const Launch&) {}));
}

// Each call fails in turn, from making the context to recording. The layers report any leak
// when the device ends.
TEST_F(Errors, EveryFailureOfTheDriverIsAStatus) {
  constexpr std::pair<VkResult, Status> kFailures[] = {
      {VK_ERROR_OUT_OF_HOST_MEMORY, Status::out_of_memory},
      {VK_ERROR_OUT_OF_DEVICE_MEMORY, Status::out_of_memory},
      {VK_ERROR_DEVICE_LOST, Status::device_error}};
  const host::Device device(instance());
  Embedded({.device = &device}).solve(sum);
  std::set<std::string> failed;
  for (int64_t call = 1, calls = spy.fallible_calls; call <= calls; ++call) {
    const auto [result, status] = kFailures[call % std::ssize(kFailures)];
    const Embedded::Options failing{.spy = {.failing_call = call, .failure = result},
                                    .device = &device};
    expect_error(status, "", [&] { Embedded(failing).solve(sum); });
    failed.insert(spy.failed);
  }
  EXPECT_TRUE(failed.contains("vkAllocateMemory") && failed.contains("vkCreateComputePipelines"));
}

TEST_F(Errors, APrepareThatFailedCanBeRepeated) {
  Embedded on;
  spy.failing_call = spy.fallible_calls + 1;
  spy.failure = VK_ERROR_OUT_OF_DEVICE_MEMORY;
  expect_error(Status::out_of_memory, "", [&] { on.solve(sum); });
  expect_same_bits(on.solve(sum), sum.solve(reference), "the sum");
}

using OwnDevice = OnGpu;

TEST_F(OwnDevice, NoMemoryIsAStatus) {
  expect_error(Status::out_of_memory, "", [&] { allocate(gpu, size_t{1} << 50); });
}

TEST_F(OwnDevice, ACardThatIsNotThere) {
  expect_error(Status::unsupported, "vulkan", [] { const Context none({.device = "vulkan:999"}); });
}

}  // namespace
}  // namespace mortar::tools

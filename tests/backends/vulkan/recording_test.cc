// All that is slow or can run out happens beforehand, and nothing of it while recording.
#include <bit>

#include "embedded.h"
#include "gpu.h"
#include "problems/fusions.h"

namespace mortar::tools {
namespace {

class Recording : public NeedsGpu {
 protected:
  // Fails if recording makes any call that creates or allocates.
  static void record(Embedded& on, const std::vector<Problem>& problems) {
    std::vector<Problem> moved;
    moved.reserve(problems.size());
    for (const Problem& problem : problems) moved.push_back(on.of(problem));
    const Spy before = spy;
    on.submit([&](const Launch& launch) {
      for (const Problem& problem : moved) problem.run(on.context, launch);
    });
    EXPECT_GE(spy.dispatches, before.dispatches + std::ssize(problems));
    for (const char* name : {"vkAllocateMemory", "vkCreateBuffer", "vkCreateComputePipelines",
                             "vkCreateShaderModule", "vkCreateDescriptorPool"}) {
      EXPECT_EQ(spy.calls[name], before.calls.at(name)) << name;
    }
    for (const Problem& problem : problems) on.download(problem.outputs);
  }

  Array draw(int64_t tokens, int64_t width, DType dtype = DType::f16) {
    return bell_array(random, dtype, {1, tokens, 1, width});
  }
};

TEST_F(Recording, PreparingMakesPipelinesOnceThroughTheCallersCache) {
  const Embedded on;
  const Tensor rows(nullptr, DType::f16, {3, 64});
  const auto pipelines_made = [&] {
    const int64_t before = spy.calls["vkCreateComputePipelines"];
    rms_norm(on.context, {.x = rows, .out = rows}, {.prepare = true});
    return spy.calls["vkCreateComputePipelines"] - before;
  };
  EXPECT_GT(pipelines_made(), 0);
  EXPECT_EQ(pipelines_made(), 0);
  EXPECT_EQ(spy.caches, std::set{on.device.pipeline_cache});
  EXPECT_EQ(spy.dispatches, 0);
}

TEST_F(Recording, OtherTokenCountsAndBoundsNeedNothingNew) {
  const auto fused = [&](int64_t tokens, int32_t least, int32_t most) {
    const Quant quant{.scheme = Scheme::asymmetric, .quant_min = least, .quant_max = most};
    return fused_row_problem(random, draw(tokens, 256, DType::f32), draw(tokens, 256, DType::f32),
                             {.weight = DType::f32}, QuantSpec{quant});
  };
  const std::vector problems = {fused(3, -128, 127), fused(1, -128, 127), fused(70, -8, 7)};
  Embedded on;
  on.of(problems[0]).run(on.context, {.prepare = true});
  record(on, problems);
  for (const Problem& problem : problems) {
    const Arrays want = problem.solve(reference);
    const Arrays& got = problem.outputs;
    expect_same_bits(got[kSumOutput], want[kSumOutput], "the sum");
    // The norm is not exact, so a value may fall on the other side of a tie.
    for (int64_t i = 0; i < want[0].count(); ++i) ASSERT_NEAR(got[0][i], want[0][i], 1) << i;
    for (int64_t i = 0; i < want[1].count(); ++i) {
      ASSERT_NEAR(got[1][i] / want[1][i], 1, 1e-6) << i;
      ASSERT_NEAR(got[2][i], want[2][i], 1) << i;
    }
  }
}

TEST_F(Recording, OtherWidthsNeedNothingNew) {
  const QuantSpec spec{{.scheme = Scheme::executorch}};
  std::vector<Problem> problems;
  for (const int64_t width : {128, 1, 67, 5000}) {
    problems.push_back(quantize_problem(random, draw(3, width), spec));
  }
  Embedded on;
  on.of(problems[0]).run(on.context, {.prepare = true});
  record(on, problems);
  for (const Problem& problem : problems) {
    expect_same_bits(problem.outputs, problem.solve(reference), problem.describe());
  }
}

// The validation layers find a missing barrier, which a software driver may forgive.
TEST_F(Recording, ACallSeesEarlierCallsAndTransfers) {
  Embedded on;
  const Array x = draw(5, 64, DType::f32);
  const Array sum(DType::f32, x.sizes());
  const host::Buffer ones(on.device, x.bytes());
  const auto address = vulkan::import_buffer(on.context, ones.handle, ones.bytes);
  const AddArgs first{on.of(x), x.in(address), on.of(sum)};
  const AddArgs second{on.of(sum), x.in(address), on.of(sum)};
  add(on.context, first, {.prepare = true});
  vulkan::Stream stream(on.context);
  on.device.submit([&](VkCommandBuffer commands) {
    const Launch launch = stream.begin(commands);
    vkCmdFillBuffer(commands, ones.handle, 0, ones.bytes, std::bit_cast<uint32_t>(1.0F));
    add(on.context, first, launch);
    add(on.context, second, launch);
  });
  on.download({sum});
  const Array want = x.copy();
  const Array one = Array::of(DType::f32, x.sizes(), {1});
  for (int step = 0; step < 2; ++step) add(reference, {want, one, want});
  expect_same_bits(sum, want, "x + 1 + 1");
}

}  // namespace
}  // namespace mortar::tools

// What a device lacks changes no bit: a wide storage range, small storage, or a fine alignment.
#include <cmath>
#include <utility>

#include "embedded.h"
#include "gpu.h"
#include "problems/fusions.h"

namespace mortar::tools {
namespace {

constexpr uint32_t kTinyRange = 4096;

struct Solved {
  Problem problem;
  Arrays outputs;
};

// The tests share these two, and so their pipelines.
Embedded& plain() {
  static auto* const kPlain = new Embedded;
  return *kPlain;
}

Embedded& tiny() {
  static auto* const kTiny = new Embedded({.spy = {.storage_range = kTinyRange}});
  return *kTiny;
}

// The conformance suite has the fine measures. This shows that equal bits are not equally wrong.
void expect_close(const Problem& problem, const Array& got, const Array& want) {
  double error = 0;
  double size = 0;
  for (int64_t i = 0; i < want.count(); ++i) {
    error += std::abs(got[i] - want[i]);
    size += std::abs(want[i]);
  }
  EXPECT_LE(error, 1e-3 * size) << problem.describe();
}

class Limits : public NeedsGpu {
 protected:
  std::vector<Solved> solve_plainly(const std::vector<Problem>& problems) {
    std::vector<Solved> all;
    for (const Problem& problem : problems) {
      all.push_back({problem, plain().solve(problem)});
      expect_close(problem, all.back().outputs[0], problem.solve(reference)[0]);
    }
    return all;
  }

  // Of each forward family, one with aligned rows and one whose rows share words.
  const std::vector<Solved>& every_family() {
    static const std::vector<Solved> kSolved = [&] {
      Random random(7);  // its own, so that no test's draws depend on which ran first
      std::vector<Problem> problems;
      for (const Family& family : families()) {
        if (std::string_view(family.name).find("backward") != std::string_view::npos) continue;
        problems.push_back(
            family.draw(random, bell_array(random, draw_float(random), {2, 13, 3, 64})));
        problems.push_back(family.draw(random, bell_array(random, DType::f16, {2, 13, 3, 67})));
      }
      return solve_plainly(problems);
    }();
    return kSolved;
  }

  static void expect_same_in_a_tiny_range(const std::vector<Solved>& all) {
    Embedded& on = tiny();
    spy.widest_binding = 0;
    for (const auto& [problem, want] : all) {
      const int64_t before = spy.dispatches;
      expect_same_bits(on.solve(problem), want, problem.describe());
      EXPECT_GT(spy.dispatches, before + 1) << problem.describe();
      ASSERT_LE(spy.widest_binding, kTinyRange) << problem.describe();
    }
    EXPECT_GT(spy.widest_binding, 0);
  }

  // Each operand starts a few elements into its buffer, and has a gap after each row.
  Problem scattered(const Problem& problem) {
    const auto room_for = [&](const Array& array) {
      Shape shape = array.sizes();
      shape.back() += random.integer(0, 1);
      return Array(array.type(), shape, random.pick({1, 3, 67}))
          .slice(kColumnAxis, 0, array.width());
    };
    Problem moved = problem;
    for (Array& input : moved.inputs) {
      if (!input) continue;
      const Array values = std::exchange(input, room_for(input));
      input.assign(values);
    }
    for (Array& output : moved.outputs) {
      if (output) output = room_for(output);
    }
    return moved;
  }

  static void expect_outputs(Embedded& on, const Problem& problem, const Arrays& want) {
    on.run(problem);
    expect_same_bits(problem.outputs, want, problem.describe());
    for (const Array& output : problem.outputs) {
      EXPECT_TRUE(!output || output.guards_intact()) << problem.describe();
    }
  }

  Array draw(const Shape& shape, DType dtype) { return bell_array(random, dtype, shape); }
};

TEST_F(Limits, ATinyStorageRange) { expect_same_in_a_tiny_range(every_family()); }

// The host can't know which part of these a token needs.
TEST_F(Limits, ACacheAndAGatheredTablePastTheRange) {
  const QkvSpec spec{
      .rotation = {Rope({.head_dim = 64})},
      .cache = {.k = DType::f16, .v = DType::fp8_e4m3, .block_size = 3, .pads = true}};
  const auto heads = [&] { return draw({1, 90, 2, 64}, DType::f16); };
  const Array q = heads(), k = heads(), v = heads();
  const Problem cached = qkv_problem(random, q, k, v, spec);
  const Problem gathered =
      table_problem(random, draw({1, 20, 2, 256}, DType::f16), {.gathered = true});
  ASSERT_GT(cached.outputs[3].bytes(), 2 * kTinyRange);
  ASSERT_GT(gathered.inputs[1].bytes(), 2 * kTinyRange);
  Problem in_place = gathered;  // where a token that is rotated twice would show
  in_place.outputs[0] = in_place.inputs[0] = gathered.inputs[0].copy();

  const std::vector<Solved> solved = solve_plainly({cached, gathered});
  expect_same_in_a_tiny_range(solved);
  tiny().run(in_place);
  expect_same_bits(in_place.outputs, solved[1].outputs, "in place");
}

TEST_F(Limits, UnalignedOffsets) {
  for (const auto& [problem, want] : every_family()) {
    expect_outputs(plain(), scattered(problem), want);
  }
}

TEST_F(Limits, SmallStorage) {
  if (!has_small_storage()) GTEST_SKIP() << "this device has no 8-bit and 16-bit storage";
  Embedded on({.small_storage = true});
  for (const auto& [problem, want] : every_family()) {
    expect_outputs(on, random.coin() ? scattered(problem) : problem.with_fresh_outputs(), want);
  }
}

// 128 MiB is lavapipe's range, and the least that Vulkan allows.
TEST_F(Limits, ATensorPast128MiB) {
  VkPhysicalDeviceProperties device;
  vkGetPhysicalDeviceProperties(instance().physical_device, &device);
  if (device.limits.maxStorageBufferRange > 128 << 20) GTEST_SKIP() << "this range is wider";
  constexpr int64_t kPeriod = 7;
  constexpr int64_t kRepeats = 1172;
  const Problem few = norm_problem(random, draw({1, kPeriod, 1, 4096}, DType::f32), {});
  const Array x(DType::f32, {kRepeats, kPeriod, 1, 4096});
  ASSERT_GT(x.bytes(), 128 << 20);
  for (int64_t i = 0; i < kRepeats; ++i) x.slice(kBatchAxis, i, 1).assign(few.inputs[0]);
  Problem many = few;
  many.outputs[0] = many.inputs[0] = x;
  Embedded().run(many);
  const Array first = x.slice(kBatchAxis, 0, 1);
  Accuracy().add(few, first, few.solve(reference)[0]);
  for (int64_t i = 1; i < kRepeats; ++i) {
    expect_same_bits(x.slice(kBatchAxis, i, 1), first, "repeat " + std::to_string(i));
  }
}

}  // namespace
}  // namespace mortar::tools

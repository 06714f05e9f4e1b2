// What the host can't see is refused inside the kernel. Each back end's tests bring their gpu.h.
#include <cmath>

#include "expect_error.h"
#include "gpu.h"
#include "problems/fusions.h"

namespace mortar::tools {
namespace {

class Faults : public OnGpu {
 protected:
  static constexpr int64_t kWidths[] = {64, 66};  // for an aligned kernel, and a strided one

  // Of three tokens, the middle one has `bad` in an input. The others must be as without it.
  void expect_refusal(const Problem& problem, size_t input, double bad, Status status,
                      const std::string& cause) {
    const Arrays want = problem.solve(staged);
    const Array& victim = problem.inputs[input];
    victim.set(victim.count() / 3, bad);
    Mirror mirror(gpu);
    mirror.of(problem).run(gpu);
    expect_error(status, cause, [&] { synchronize(gpu); });
    synchronize(gpu);  // it is reported once
    mirror.download(problem.outputs);
    for (const int64_t token : {0, 2}) {
      expect_same_bits(problem.outputs[0].slice(kTokenAxis, token, 1),
                       want[0].slice(kTokenAxis, token, 1), "another token");
    }
  }

  static void expect_middle_is_nan(const Array& output) {
    const Array middle = output.slice(kTokenAxis, 1, 1);
    for (int64_t i = 0; i < middle.count(); ++i) ASSERT_TRUE(std::isnan(middle[i])) << i;
  }

  Array draw(int64_t width, int64_t heads = 1) {
    return bell_array(random, DType::f16, {1, 3, heads, width});
  }
};

TEST_F(Faults, APositionOutsideTheTable) {
  for (const int64_t width : kWidths) {
    for (const double id : {11.0, -1.0, 0x1p32 + 1}) {
      Problem problem = table_problem(random, draw(width, 2), {.rotary_dim = 32, .gathered = true});
      problem.inputs[3] = problem.inputs[3].as(DType::int64);
      expect_refusal(problem, 3, id, Status::out_of_range, "position_ids must index");
      expect_middle_is_nan(problem.outputs[0]);
    }
  }
}

TEST_F(Faults, ASlotOutsideTheCache) {
  for (const int64_t width : kWidths) {
    for (const double slot : {16.0, -2.0, 0x1p32 + 1}) {
      const QkvSpec spec{.rotation = {Rope({.head_dim = width})},
                         .cache = {.k = DType::f16, .v = DType::fp8_e4m3, .slots = DType::int64}};
      const Problem problem = qkv_problem(random, draw(width, 4), draw(width), draw(width), spec);
      problem.inputs[6].set(1, -1);
      const Arrays skipped = problem.solve(staged);
      expect_refusal(problem, 6, slot, Status::out_of_range, "slots must be");
      for (const size_t i : {0, 1}) expect_middle_is_nan(problem.outputs[i]);
      for (const size_t i : {2, 3}) expect_same_bits(problem.outputs[i], skipped[i], "a cache");
    }
  }
}

TEST_F(Faults, AStaticScaleOrZeroPointThatIsNoGood) {
  for (const int64_t width : kWidths) {
    for (const double scale : {0.0, -1.0, HUGE_VAL, std::nan("")}) {
      const Problem problem = quantize_problem(random, draw(width), {.is_static = true});
      expect_refusal(problem, 2, scale, Status::out_of_range, "a static scale must");
      expect_middle_is_nan(problem.outputs[1]);
    }
    for (const double zero_point : {128.0, 0.5}) {
      const Problem problem =
          quantize_problem(random, draw(width), {.is_static = true, .zero_point = DType::f32});
      expect_refusal(problem, 3, zero_point, Status::out_of_range, "a static zero_point must");
      expect_middle_is_nan(problem.outputs[1]);
    }
  }
}

TEST_F(Faults, StatisticsOfAnotherKind) {
  const Array x = draw(64);
  const Array parts(DType::f32, {2, 3, 1, kStatsWidth});
  const Array stats = parts.slice(0, 0, 1);
  partial_stats(reference, {.x = x, .kind = StatsKind::layer, .out = stats});
  partial_stats(reference, {.x = x, .kind = StatsKind::rms, .out = parts.slice(0, 1, 1)});
  const Array y(DType::f32, x.sizes());
  const Array combined(DType::f32, {3, 1, kStatsWidth});
  const Array codes(DType::int8, x.sizes());
  const Array scale(DType::f32, {1, 3, 1, 1});
  Mirror on(gpu);
  const auto expect_fault = [&](const Array& spoilt) {
    expect_error(Status::invalid_argument, "stats must be", [&] { synchronize(gpu); });
    on.download({spoilt});
    EXPECT_TRUE(std::isnan(spoilt[0]));
  };
  rms_norm(gpu, {.x = on.of(x), .out = on.of(y), .stats = on.of(stats)});
  expect_fault(y);
  quantize(gpu, {.x = on.of(x), .out = {on.of(codes), on.of(scale)}, .stats = on.of(stats)});
  expect_fault(scale);
  combine_stats(gpu, {on.of(parts), on.of(combined)});
  expect_fault(combined);
}

}  // namespace
}  // namespace mortar::tools

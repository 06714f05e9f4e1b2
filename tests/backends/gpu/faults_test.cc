// What the host can't see is refused inside the kernel. Each back end's tests bring their gpu.h.
#include <cmath>

#include "expect_error.h"
#include "gpu.h"
#include "problems/fusions.h"
#include "problems/quantizers.h"
#include "problems/softmax.h"
#include "problems/splits.h"

namespace mortar::tools {
namespace {

class Faults : public OnGpu {
 protected:
  static constexpr int64_t kWidths[] = {64, 66};  // for an aligned kernel, and a strided one

  // Of three tokens, the middle one has `bad` in an input. The others must be as without it.
  void expect_refusal(const Problem& problem, size_t input, double bad, Status status,
                      const std::string& cause, int64_t column = 0) {
    const Arrays want = problem.solve(staged);
    const Array& victim = problem.inputs[input];
    victim.set(victim.count() / 3 + column, bad);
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

  // A call whose second input is the statistics of its first, and whose third is the targets.
  Problem with_stats(int64_t width, bool is_loss) {
    const Problem whole = loss_problem(random, draw(width), {.keeps_stats = true});
    const Array& x = whole.inputs[0];
    return {"given statistics",
            {x, whole.solve(reference)[1], whole.inputs[1]},
            {is_loss ? whole.outputs[0] : Array(DType::f32, x.sizes())},
            [=](const Context& context, const Arrays& in, const Arrays& out, const Launch& launch) {
              if (is_loss)
                return run_loss(context, {.stats = in[1]}, in[0], in[2], out[0], {}, launch);
              softmax(context, {.x = in[0], .stats = in[1], .out = out[0]}, launch);
            }};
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

TEST_F(Faults, AnOuterScaleThatIsNoGood) {
  const QuantSpec spec{.quant = {.dtype = DType::fp4_e2m1, .scheme = Scheme::nvfp4},
                       .is_static = true};
  for (const int64_t width : kWidths) {
    for (const double scale : {0.0, -1.0, 0x1p-116, HUGE_VAL, std::nan("")}) {
      const Problem problem = quantize_problem(random, draw(width), spec);
      expect_refusal(problem, 2, scale, Status::out_of_range, "outer_scale must");
      expect_middle_is_nan(problem.outputs[1]);
    }
  }
}

TEST_F(Faults, AZeroPointWithoutTheWeightsSums) {
  const RescaleSpec spec{.zero_point = DType::int32, .weight_sums = DType::none};
  for (const int64_t width : kWidths) {
    const Problem problem = rescale_problem(random, {1, 3, 1, width}, spec, DType::f16);
    for (const int64_t token : {0, 1, 2}) problem.inputs[2].set(token, 0);
    expect_refusal(problem, 2, 5, Status::invalid_argument, "without weight_sums");
    expect_middle_is_nan(problem.outputs[0]);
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

TEST_F(Faults, ATargetOutsideTheRow) {
  for (const int64_t width : kWidths) {
    for (const double target :
         {static_cast<double>(width), -1.0, 0x1p32 + 1, 0x1p56, -0x1p32 - 100}) {
      for (const bool splits : {false, true}) {
        const Problem whole = loss_problem(random, draw(width), {});
        const Problem problem = splits ? split_loss_problem(random, whole, {}, false) : whole;
        expect_refusal(problem, 1, target, Status::out_of_range, "targets must be");
        expect_middle_is_nan(problem.outputs[0]);
      }
    }
  }
}

TEST_F(Faults, SoftmaxStatisticsOfAnotherKindCountOrGain) {
  constexpr std::pair<int64_t, double> kSpoilt[] = {{0, 101}, {1, 63}, {3, 2}};  // place, number
  for (const int64_t width : kWidths) {
    for (const auto& [place, number] : kSpoilt) {
      for (const bool is_loss : {false, true}) {
        const Problem problem = with_stats(width, is_loss);
        expect_refusal(problem, 1, number, Status::invalid_argument, "stats must be", place);
        expect_middle_is_nan(problem.outputs[0]);
      }
    }
  }
}

// The second shard is told that it starts past the target, or where the first does.
TEST_F(Faults, ATargetThatNoShardOrSeveralHeld) {
  const Array x = draw(64);
  const Array parts(DType::f32, {2, 3, 1, kStatsWidth});
  const Array stats(DType::f32, {1, 3, 1, kStatsWidth});
  const Array loss(DType::f32, {1, 3, 1});
  for (const auto& [target, second] : {std::pair{32.0, 33}, {5.0, 0}}) {
    const Array targets = Array::of(DType::int32, {1, 3, 1}, {kIgnoreIndex, target, kIgnoreIndex});
    Mirror on(gpu);
    for (const int64_t rank : {0, 1}) {
      partial_stats(gpu, {.x = on.of(x).slice(kColumnAxis, 32 * rank, 32),
                          .kind = StatsKind::softmax,
                          .out = on.of(parts).slice(0, rank, 1),
                          .targets = on.of(targets),
                          .first_column = rank * second});
    }
    combine_stats(gpu, {on.of(parts), on.of(stats).drop_axis(0)});
    synchronize(gpu);
    cross_entropy(
        gpu,
        {.logits = on.of(x), .targets = on.of(targets), .stats = on.of(stats), .out = on.of(loss)});
    expect_error(Status::invalid_argument, "stats must be", [&] { synchronize(gpu); });
    on.download({loss});
    expect_near(loss, {0, std::nan(""), 0}, 0, "the losses");
  }
}

}  // namespace
}  // namespace mortar::tools

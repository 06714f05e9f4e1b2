// The backward passes beside the reference's, and what the norms' promise beyond that.
#include <cfloat>

#include "checks/inputs.h"
#include "checks/suite.h"
#include "problems/norms.h"

namespace mortar::tools {
namespace {

void expect_as_reference(Trial& trial, const Problem& problem) {
  Arrays before;
  for (const Array& input : problem.inputs) before.push_back(input.copy());
  const Arrays got = problem.solve(trial.device);
  expect_same_bits(problem.inputs, before, "the inputs of " + problem.describe());
  const Arrays want = problem.solve(trial.reference);
  for (size_t i = 0; i < want.size(); ++i) expect_close(got[i], want[i], 2e-6, problem.describe());
}

// In narrower rows all of dx can cancel, and there is then no largest value to measure by.
constexpr int64_t kMinWidth = 16;

void ordinary_gradients(Trial& trial, const Family& family) {
  for (int draw = 0; draw < 80; ++draw) {
    const Shape shape = draw_shape(trial.random, kMinWidth);
    Problem problem = trial.draw(family, shape);
    if (problem.outputs.back() && problem.outputs.back().width() < kMinWidth) continue;
    expect_as_reference(trial, problem);
  }
}

Problem norm_gradient(Trial& trial, const Array& x, NormKind kind, float eps) {
  const NormSpec spec{.kind = kind, .weight = DType::f32, .eps = eps};
  const GradientSpec wanted{.dx = DType::f32, .first = DType::f32, .second = DType::f32};
  return norm_gradient_problem(trial.random, norm_problem(trial.random, x, spec), spec, wanted);
}

void gradients_with_a_large_mean(Trial& trial) {
  for (const int64_t width : {64, 769, 4096}) {
    const Array x = bell_array(trial.random, DType::f32, {1, 3, 1, width}, 0.01, 1e4);
    expect_as_reference(trial, norm_gradient(trial, x, NormKind::layer, 1e-12F));
  }
}

void extreme_gradients(Trial& trial) {
  for (int draw = 0; draw < 24; ++draw) {
    const Array x =
        extreme_rows(trial.random, DType::f32, trial.random.pick({64, 300, 1500}), FLT_MAX);
    const float eps = trial.random.pick({1e-12F, 1e-6F});
    expect_as_reference(trial, norm_gradient(trial, x, NormKind{draw % 4}, eps));
  }
}

void many_rows(Trial& trial) {
  const Array x = bell_array(trial.random, DType::f32, {3, 3001, 2, 64});
  const Problem problem = norm_gradient(trial, x, NormKind::layer, 1e-5F);
  const Arrays got = problem.solve(trial.device);
  const Arrays want = problem.solve(trial.reference);
  for (const size_t i : {2, 3}) expect_close(got[i], want[i], 4e-6, problem.describe());
  const Context three = trial.on_three_threads();
  expect_same_bits(problem.solve(three), got, "three threads");
}

void gradients_of_split_rows(Trial& trial) {
  for (int draw = 0; draw < 24; ++draw) {
    const int64_t width = trial.random.pick({64, 300, 2500});
    const int64_t cut = trial.random.integer(1, width - 1);
    const Array x =
        bell_array(trial.random, DType::f32, {1, 3, 1, width}, 1, trial.random.pick({0, 100}));
    const auto kind = NormKind{draw % 4};
    const Problem whole = norm_gradient(trial, x, kind, 1e-6F);
    const auto shard = [&](const Array& array, int64_t rank) {
      return array.slice(kColumnAxis, rank * cut, rank == 0 ? cut : width - cut);
    };
    const Array parts(DType::f32, {2, 1, 3, 1, kStatsWidth});
    const Array stats(DType::f32, {1, 3, 1, kStatsWidth});
    const Array sums(DType::f32, {2, 1, 3, 1, 2});
    const auto of_rank = [](const Array& array, int64_t rank) {
      return array.slice(0, rank, 1).drop_axis(0);
    };
    for (const int64_t rank : {0, 1}) {
      partial_stats(trial.device, {.x = shard(x, rank),
                                   .kind = StatsKind{std::min(draw % 4, 2)},
                                   .out = of_rank(parts, rank)});
    }
    combine_stats(trial.device, {parts, stats});
    const auto args = [&](int64_t rank) {
      return NormBackwardArgs{.kind = kind,
                              .dy = shard(whole.inputs[1], rank),
                              .x = shard(x, rank),
                              .weight = shard(whole.inputs[2], rank),
                              .eps = 1e-6F,
                              .stats = stats};
    };
    for (const int64_t rank : {0, 1}) {
      NormBackwardArgs first = args(rank);
      first.row_sums_out = Tensor(of_rank(sums, rank));
      norm_backward(trial.device, first);
    }
    const Array total =
        Array::generate(DType::f32, {1, 3, 1, 2}, [&](int64_t i) { return sums[i] + sums[6 + i]; });
    for (const int64_t rank : {0, 1}) {
      NormBackwardArgs second = args(rank);
      second.row_sums = Tensor(total);
      second.dx = Tensor(shard(whole.outputs[0], rank));
      norm_backward(trial.device, second);
    }
    expect_close(whole.outputs[0], whole.solve(trial.reference)[0], 2e-6, whole.describe());
  }
}

void gradients_of_no_tokens(Trial& trial) {
  const Arrays got = norm_gradient(trial, Array(DType::f32, {1, 0, 1, 7168}), NormKind::rms, 1e-6F)
                         .solve(trial.device);
  for (const size_t i : {2, 3}) expect_near(got[i], {0}, 0, "the weight's or the bias's gradient");
}

void residual_gradient(Trial& trial) {
  const Array x = bell_array(trial.random, DType::bf16, {3, 100});
  const Array dsum = bell_array(trial.random, DType::bf16, x.sizes());
  const Array zeros = Array::of(DType::bf16, x.sizes(), {0});
  const Array dx(DType::bf16, x.sizes());
  norm_backward(trial.device, {.dy = zeros, .x = x, .dsum = dsum, .dx = dx});
  expect_same_bits(dx, dsum, "dx where dy is 0");
}

void add_gradient_checks(Suite& suite) {
  constexpr Applies kCompared = Applies::beside_reference;
  suite.add_where("the reference's gradients", ordinary_gradients, kCompared, kCloseGradient);
  suite.add("N4 gradients with a large mean", gradients_with_a_large_mean, kCompared);
  suite.add("N5 gradients from subnormal to largest", extreme_gradients, kCompared);
  suite.add("N9 weight gradients of many rows", many_rows, kCompared);
  suite.add("gradients of split rows", gradients_of_split_rows);
  suite.add("no tokens give gradients of zero", gradients_of_no_tokens);
  suite.add("a residual's gradient through the norm", residual_gradient);
}
const Checks kGradientChecks(add_gradient_checks);

}  // namespace
}  // namespace mortar::tools

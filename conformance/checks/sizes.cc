// Sizes at which a GPU works another way, and pipelines that were prepared for one call.
#include "checks/expectations.h"
#include "checks/suite.h"
#include "problems/fusions.h"

namespace mortar::tools {
namespace {

void a_million_columns(Trial& trial) {
  constexpr int64_t kWidth = 1'000'000;
  // Its mean is large, so that it takes every pass there is.
  const Array x = bell_array(trial.random, DType::f16, {1, 1, 1, kWidth}, 1, 100);
  const NormSpec norm{.kind = NormKind::layer, .weight = DType::f16, .bias = DType::f32};
  Accuracy accuracy;
  for (const Problem& problem :
       {norm_problem(trial.random, x, {.out = DType::f32}), norm_problem(trial.random, x, norm),
        table_problem(trial.random, x, {.tables = DType::f16})}) {
    expect_accurate(trial, problem, accuracy);
  }
  accuracy.expect_share();
  for (const int64_t group_size : {0, 64}) {
    const QuantSpec quant{.quant = {.scheme = Scheme::asymmetric, .group_size = group_size},
                          .code_sums = true};
    const Problem alone = quantize_problem(trial.random, x, quant);
    expect_reference_bits(trial, alone);
    const Problem fused = fused_row_problem(trial.random, x, x, norm, quant);
    expect_separate_bits(trial, fused);
  }
}

// The first shape's heads are many enough for a team to take several.
void prepared(Trial& trial, const Family& family) {
  for (const Shape& shape : {Shape{1, 190, 11, 128}, draw_aligned_shape(trial.random),
                             draw_shape(trial.random, family.min_width)}) {
    const Problem problem = trial.draw(family, shape);
    const Arrays want = problem.solve(trial.device);
    problem.run(trial.device, {.prepare = true});
    expect_same_bits(problem.outputs, problem.with_fresh_outputs().outputs,
                     "preparing " + problem.describe());
    expect_same_bits(problem.solve(trial.device), want, problem.describe());
  }
}

void add_size_checks(Suite& suite) {
  suite.add("a row of a million elements", a_million_columns, Applies::beside_reference);
  suite.add_each("N6 a prepared pipeline", prepared, Applies::to_vulkan);
}
const Checks kSizeChecks(add_size_checks);

}  // namespace
}  // namespace mortar::tools

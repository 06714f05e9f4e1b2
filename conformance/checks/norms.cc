// What the norms promise beyond the checks that every family gets: N2, N4 and N5.
#include <cfloat>
#include <cmath>

#include "checks/expectations.h"
#include "checks/inputs.h"
#include "checks/suite.h"
#include "problems/norms.h"

namespace mortar::tools {
namespace {

// After one large square, every later f32 addition drops the same low bits.
void rows_with_an_outlier(Trial& trial, const Family& family) {
  Accuracy accuracy;
  for (int draw = 0; draw < 60; ++draw) {
    const int64_t width = trial.random.pick({512, 4096, 8192});
    const double rest = trial.random.uniform(0.5, 2);
    const Array x = bell_array(trial.random, draw_float(trial.random, DType::f32), {1, 1, 1, width},
                               trial.random.pick({0.0, 1.0}), rest);
    x.set(trial.random.integer(0, 63), trial.random.uniform(100, 20000));
    Problem problem = family.draw(trial.random, x);
    if (problem.rounds_stepwise) continue;
    problem.outputs[0] = Array(DType::f32, x.sizes());
    expect_accurate(trial, problem, accuracy);
  }
}

void statistics(Trial& trial) {
  for (int draw = 0; draw < 60; ++draw) {
    const Array x = bell_array(trial.random, draw_float(trial.random), draw_shape(trial.random), 1,
                               trial.random.pick({0, 0, 1, 50}));
    const NormKind kind = trial.random.pick({NormKind::rms, NormKind::layer});
    const Problem problem = norm_problem(trial.random, x, {.kind = kind, .statistics = true});
    const Arrays got = problem.solve(trial.device);
    const Arrays want = problem.solve(trial.reference);
    const std::string what = problem.describe();
    for (int64_t row = 0; row < want[2].count(); ++row) {
      expect(std::abs(got[2][row] - want[2][row]) <= 3 * ulp(DType::f32, want[2][row]),
             "inv_std of " + what);
      if (kind != NormKind::layer) continue;
      const double size = std::max(std::abs(want[1][row]), 1 / want[2][row]);
      expect(std::abs(got[1][row] - want[1][row]) <= ulp(DType::f32, size), "mean of " + what);
    }
  }
}

void large_mean(Trial& trial) {
  expect_large_means(trial, [](const Problem& whole, const NormSpec&) { return whole; });
}

// A row that is constant but for one value, a single step away.
void least_deviation(Trial& trial) {
  Accuracy accuracy;
  for (int draw = 0; draw < 40; ++draw) {
    const DType dtype = draw_float(trial.random);
    const Array x = Array::of(dtype, {1, 1, 1, draw_shape(trial.random, 2).back()},
                              {trial.random.uniform(-6e4, 6e4)});
    x.set(1, x[0] + ulp(dtype, x[0]));
    const NormSpec spec{.kind = NormKind::layer, .eps = 0, .out = DType::f32};
    expect_accurate(trial, norm_problem(trial.random, x, spec), accuracy);
  }
}

void extreme_norms(Trial& trial) {
  Accuracy accuracy;
  for (int draw = 0; draw < 100; ++draw) {
    const float eps = trial.random.pick({0.0F, 1e-44F, 1e-12F, 1e-6F, 1e30F});
    const DType dtype = draw_float(trial.random);
    const Array x = extreme_rows(trial.random, dtype, trial.random.pick({1, 5, 64, 300, 1500}),
                                 FLT_MAX, min_magnitude(trial.device) * (1 + eps));
    NormSpec spec = draw_norm(trial.random, x, NormKind{draw % 4});
    spec.eps = eps;
    expect_accurate(trial, norm_problem(trial.random, x, spec), accuracy);
  }
  accuracy.expect_share();
}

// Without eps, a norm is the same for a row and for 2^k times that row. So the expected values come
// from an ordinary row, and no code for extreme ones, which a back end may share with the
// reference.
void scaled_norms(Trial& trial) {
  const int64_t least = min_magnitude(trial.device) > 0 ? -90 : -130;
  for (int draw = 0; draw < 64; ++draw) {
    const DType dtype = trial.random.pick({DType::f32, DType::bf16});
    // Eighths up to 7 stay exact in both types, as subnormals too.
    const Array x = Array::generate(
        dtype, {1, 8, 1, trial.random.pick({40, 64, 300})},
        [&](int64_t) { return static_cast<double>(trial.random.integer(-56, 56)) / 8; });
    Problem problem =
        norm_problem(trial.random, x, {.kind = NormKind{draw % 4}, .eps = 0, .out = DType::f32});
    const Array want = problem.solve(trial.reference)[0];
    for (int64_t token = 0; token < 8; ++token) {
      const int64_t power =
          token < 2 ? (token == 0 ? least : 125) : trial.random.integer(least, 125);
      const Array row = x.slice(kTokenAxis, token, 1);
      for (int64_t i = 0; i < row.count(); ++i)
        row.set(i, std::ldexp(row[i], static_cast<int>(power)));
    }
    Accuracy().add(problem, problem.solve(trial.device)[0], want);
  }
}

void add_norm_checks(Suite& suite) {
  constexpr Applies kCompared = Applies::beside_reference;
  suite.add_for("N2 rows with an outlier", rows_with_an_outlier, kCompared,
                {"rms_norm", "layer_norm", "l2_norm"});
  suite.add("N2 statistics", statistics, kCompared);
  suite.add("N4 a large mean", large_mean, kCompared);
  suite.add("N4 the least deviation", least_deviation, kCompared);
  suite.add("N5 norms from subnormal to largest", extreme_norms, kCompared);
  suite.add("N5 norms are the same at any power of two", scaled_norms);
}
const Checks kNormChecks(add_norm_checks);

}  // namespace
}  // namespace mortar::tools

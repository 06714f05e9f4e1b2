#include "checks/expectations.h"

#include <cmath>

#include "checks/inputs.h"

namespace mortar::tools {

void expect_guards(const Problem& problem) {
  for (const Array& output : problem.outputs) {
    expect(output.guards_intact(), "wrote outside an output: " + problem.describe());
  }
}

void expect_accurate(Trial& trial, const Problem& problem, Accuracy& accuracy) {
  accuracy.add(problem, problem.solve(trial.device)[0], problem.solve(trial.reference)[0]);
}

void expect_reference_bits(Trial& trial, const Problem& problem) {
  expect_same_bits(problem.solve(trial.device), problem.solve(trial.reference), problem.describe());
}

void expect_separate_bits(Trial& trial, const Problem& problem) {
  expect_same_bits(problem.solve(trial.device), solve_separately(problem, trial.device),
                   problem.describe());
}

void expect_in_place(Trial& trial, Problem problem,
                     const std::vector<std::pair<size_t, size_t>>& places) {
  const Arrays want = problem.solve(trial.device);
  for (const auto& [output, input] : places) {
    if (!problem.outputs[output] || problem.outputs[output].type() != problem.inputs[input].type())
      continue;
    problem.inputs[input] = scatter(trial.random, problem.inputs[input], trial.random.coin());
    problem.outputs[output] = problem.inputs[input];
  }
  problem.run(trial.device);
  expect_same_bits(problem.outputs, want, problem.describe());
  expect_guards(problem);
}

void expect_large_means(Trial& trial,
                        const std::function<Problem(const Problem&, const NormSpec&)>& arrange) {
  const NormSpec spec{.kind = NormKind::layer, .eps = 1e-12F};
  for (const int64_t width : {2, 7, 64, 769, 4096, 20000}) {
    for (const double mean : {1e4, -1e4, 3.0, 0.02}) {
      const Array x = bell_array(trial.random, DType::f32, {1, 3, 1, width}, 0.01, mean);
      const Problem whole = norm_problem(trial.random, x, spec);
      const Array got = arrange(whole, spec).solve(trial.device)[0];
      const Array want = whole.solve(trial.reference)[0];
      const std::string what = whole.describe();
      for (int64_t i = 0; i < x.count(); ++i) expect(std::abs(got[i] - want[i]) <= 2e-6, what);
    }
  }
}

}  // namespace mortar::tools

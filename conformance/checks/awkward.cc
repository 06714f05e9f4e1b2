// N6 and N7 on inputs for which the CPU has ways of its own: transposed ones, and rare values.
#include <cmath>

#include "checks/suite.h"
#include "problems/fusions.h"

namespace mortar::tools {
namespace {

// The same values, with the tokens of a column adjacent.
Array transposed(const Array& array) {
  Shape shape = array.sizes();
  std::swap(shape[kTokenAxis], shape[kColumnAxis]);
  const Array turned = Array(array.type(), shape).swap_axes(kTokenAxis, kColumnAxis);
  turned.assign(array);
  return turned;
}

void transposed_operands(Trial& trial, const Family& family) {
  for (const int64_t width : {2, 3, 4, 24, 96, 96, 256, 1030, 4100}) {
    const int64_t tokens = width > 1000 ? 37 : trial.random.pick({3, 70, 256});
    Problem problem = trial.draw(family, {1, tokens, 1, std::max(width, family.min_width)});
    const Arrays want = problem.solve(trial.device);
    for (Arrays* arrays : {&problem.inputs, &problem.outputs}) {
      for (Array& array : *arrays) {
        if (array && array.shape[kTokenAxis] == tokens && trial.random.coin())
          array = transposed(array);
      }
    }
    problem.run(trial.device);
    expect_same_bits(problem.outputs, want, problem.describe());
  }
}

// Runs of tokens, each of one kind: usual, off centre, constant, zero, faint, tiny, huge or
// infinite.
Array runs_of_rare_rows(Random& random, DType dtype, int64_t width) {
  constexpr std::pair<double, double> kKinds[] = {
      {1, 0}, {1, 0},    {1, 0},     {1, 3},     {0.01, 1e4}, {0, 0.3},
      {0, 0}, {5e-7, 0}, {1e-21, 0}, {1e-39, 0}, {1e30, 0},   {HUGE_VAL, 0}};
  const int64_t tokens = std::min<int64_t>(150, 40'000 / width);
  const Array x(dtype, {1, tokens, 1, width});
  for (int64_t first = 0, count = 0; first < tokens; first += count) {
    count = std::min(tokens - first, random.pick<int64_t>({1, 1, 3, 20}));
    const auto [deviation, mean] = kKinds[random.integer(0, std::ssize(kKinds) - 1)];
    x.slice(kTokenAxis, first, count)
        .assign(bell_array(random, dtype, {1, count, 1, width}, deviation, mean));
  }
  return x;
}

void expect_each_row_alone(Trial& trial, const Problem& problem) {
  const Context portable({"cpu", "portable", 1});
  for (int64_t token = 0; token < problem.inputs[0].shape[kTokenAxis]; ++token)
    problem.slice(kTokenAxis, token, 1).run(portable);
  expect_same_bits(problem.solve(trial.device), problem.outputs, problem.describe());
}

void rare_rows(Trial& trial, const Family& family) {
  for (int draw = 0; draw < 12; ++draw) {
    const int64_t width = trial.random.pick({16, 64, 128, 300, 1100});
    const Array x = runs_of_rare_rows(trial.random, draw_float(trial.random), width);
    expect_each_row_alone(trial, family.draw(trial.random, x));
  }
}

// These take many rows in one loop, which a rare row interrupts.
void rare_rows_in_usual_norms(Trial& trial) {
  const NormSpec weighed{.weight = DType::f32};
  for (const int64_t width : {256, 300, 512, 1100, 2080}) {
    const Array x = runs_of_rare_rows(trial.random, DType::f32, width);
    for (const NormSpec& spec :
         {weighed, {.kind = NormKind::l2}, {NormKind::layer, DType::f32, DType::f32}})
      expect_each_row_alone(trial, norm_problem(trial.random, x, spec));
    expect_each_row_alone(trial, fused_row_problem(trial.random, x, x, weighed, std::nullopt));
  }
}

void add_awkward_checks(Suite& suite) {
  suite.add_each("N6 transposed operands", transposed_operands, Applies::to_simd);
  suite.add_where("N6 and N7 rare rows among usual ones", rare_rows, Applies::to_simd,
                  &Family::by_rows);
  suite.add("N6 and N7 rare rows in the usual norms", rare_rows_in_usual_norms, Applies::to_simd);
}
const Checks kAwkwardChecks(add_awkward_checks);

}  // namespace
}  // namespace mortar::tools

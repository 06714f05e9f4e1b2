// What the activations and the gated norms promise beyond the checks that every family gets.
#include <cfloat>
#include <cmath>

#include "checks/expectations.h"
#include "checks/inputs.h"
#include "checks/suite.h"
#include "problems/activations.h"

namespace mortar::tools {
namespace {

std::vector<ActivateArgs> activation_functions() {
  return {{.kind = Activation::silu},   {.kind = Activation::silu, .alpha = 1.702F},
          {.kind = Activation::gelu},   {.kind = Activation::gelu_tanh},
          {.kind = Activation::relu},   {.kind = Activation::relu2},
          {.kind = Activation::sigmoid}};
}

// A row for each value, so that each is measured by its own size.
Array as_rows(const Array& values) {
  return Array::of(values.type(), {1, values.count(), 1, 1}, values.values());
}

// Subnormal results count as 0 on a device that flushes them.
void expect_accurate_if_normal(Trial& trial, const Problem& problem, Accuracy& accuracy) {
  accuracy.add(problem, without_subnormals(trial, problem.solve(trial.device)[0]),
               without_subnormals(trial, problem.solve(trial.reference)[0]));
}

void every_input(Trial& trial) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    const Array x = as_rows(without_subnormals(trial, every_value(dtype)));
    // Half of this one is subnormal in f32, though it rounds to a normal bf16.
    for (int64_t i = 0, count = min_magnitude(trial.device) > 0 ? x.count() : 0; i < count; ++i) {
      if (std::abs(x[i]) == 0x1.fep-126) x.set(i, 0);
    }
    for (const ActivateArgs& function : activation_functions()) {
      Accuracy accuracy;
      expect_accurate_if_normal(trial, activation_problem(trial.random, x, {function}), accuracy);
      accuracy.expect_share();
    }
  }
}

// Far into the negative tail, where the usual formulas cancel or underflow too soon.
Array across_the_range(Trial& trial) {
  const Array x = Array::generate(DType::f32, {1, 30'000, 1, 1}, [&](int64_t i) {
    const double any_size =
        std::ldexp(trial.random.uniform(-1, 1), static_cast<int>(trial.random.integer(-140, 126)));
    return i % 3 == 0 ? any_size : trial.random.uniform(-1, 0.25) * (i % 3 == 1 ? 15 : 110);
  });
  return without_subnormals(trial, x);
}

void each_value_alone(Trial& trial) {
  const Array x = across_the_range(trial);
  for (const ActivateArgs& function : activation_functions()) {
    Accuracy accuracy;
    expect_accurate_if_normal(trial, activation_problem(trial.random, x, {function}), accuracy);
  }
}

// A slope that passes through 0 is measured by the function's steepest.
void gradients_across_the_range(Trial& trial) {
  const Array x = across_the_range(trial);
  const Array tail = Array::generate(DType::f32, {1, 500, 1, 1},
                                     [&](int64_t) { return trial.random.uniform(-9, -3); });
  for (const ActivateArgs& function : activation_functions()) {
    for (const auto& [values, least_size] : {std::pair{x, 1.0}, {tail, 0.0}}) {
      const Problem problem = activation_gradient_problem(
          trial.random, activation_problem(trial.random, values, {function}), {function},
          {.dx = DType::f32});
      expect_close(problem.solve(trial.device)[0], problem.solve(trial.reference)[0], 2e-6,
                   problem.describe(), least_size);
    }
  }
}

void gated_norms(Trial& trial, const Family& family) {
  Accuracy accuracy;
  // In a narrow row, a bias may cancel just where the gate is large.
  for (int draw = 0; draw < 120; ++draw)
    expect_accurate_if_normal(trial, trial.draw(family, draw_shape(trial.random, 32)), accuracy);
  accuracy.expect_share();
}

void extreme_gated_norms(Trial& trial) {
  for (int draw = 0; draw < 24; ++draw) {
    const GateSpec gate{Activation::sigmoid, draw % 2 == 0};
    // With a gate that comes first, the product is an f32.
    const double smallest = gate.first ? 1e-30 : min_magnitude(trial.device);
    const Array x = extreme_rows(trial.random, DType::f32, trial.random.pick({64, 300, 9000}),
                                 FLT_MAX, smallest);
    Accuracy accuracy;
    expect_accurate_if_normal(
        trial, gated_norm_problem(trial.random, x, {.weight = DType::f32, .eps = 0}, gate),
        accuracy);
  }
}

// Other checks write to arrays of their own, and so never to the parts of a projection.
void in_one_projection(Trial& trial, const Family& family) {
  for (int draw = 0; draw < 120; ++draw) {
    Problem problem = trial.draw(family);
    Problem apart = problem;
    for (Array& input : apart.inputs) input = input ? input.copy() : input;
    const Arrays want = apart.solve(trial.device);
    const bool backward = problem.outputs.size() > 1;
    for (size_t i = 0; draw % 2 == 0 && i < problem.outputs.size(); ++i) {
      const Array& input = problem.inputs[backward ? 2 * i : draw / 2 % 2];
      if (input && input.type() == problem.outputs[i].type()) problem.outputs[i] = input;
    }
    problem.run(trial.device);
    expect_same_bits(problem.outputs, want, problem.describe());
  }
}

// On x, or on the input beside it.
template <size_t kOutput>
void floats_in_place(Trial& trial, const Family& family) {
  for (size_t draw = 0; draw < 80; ++draw)
    expect_in_place(trial, trial.draw(family), {{kOutput, draw % 2}});
}

void limits_clamp(Trial& trial) {
  const double nan = std::nan("");
  const Array x = Array::of(DType::f32, {6}, {1, 7, 9, nan, 2, HUGE_VAL});
  const Array up = Array::of(DType::f32, {6}, {-9, 7, 2, 2, nan, -HUGE_VAL});
  const Array y(DType::f32, {6});
  activate(trial.device, {.x = x,
                          .up = up,
                          .kind = Activation::relu,
                          .x_limit = 7,
                          .up_limit = 7,
                          .up_offset = 1,
                          .out = y});
  expect_near(y, {-6, 56, 21, nan, nan, -42}, 0, "a NaN stays, and all else is clamped");
}

void gradients_at_limits(Trial& trial) {
  const Array x = Array::of(DType::bf16, {4}, {1, 7, 9, 3});
  const Array up = Array::of(DType::bf16, {4}, {-9, 2, 2, -7});
  const Array dy = Array::of(DType::bf16, {4}, {1});
  const Array dx(DType::f32, {4});
  const Array dup(DType::f32, {4});
  activate_backward(trial.device, {.dy = dy,
                                   .x = x,
                                   .up = up,
                                   .kind = Activation::relu,
                                   .x_limit = 7,
                                   .up_limit = 7,
                                   .dx = dx,
                                   .dup = dup});
  expect_near(dx, {-7, 0, 0, -7}, 0, "dx");
  expect_near(dup, {0, 7, 7, 0}, 0, "dup");
  activate_backward(trial.device,
                    {.dy = dy, .x = x, .kind = Activation::relu2, .activation_limit = 9, .dx = dx});
  expect_near(dx, {2, 0, 0, 0}, 0, "dx under activation_limit");
}

// Such rows are joined or cut up before a back end sees them.
void very_narrow_and_very_wide(Trial& trial) {
  for (const Shape& shape :
       {Shape{3, 70, 5, 1}, {2, 1031, 1, 3}, {1, 1, 1, 98'304}, {1, 2, 1, 35'001}}) {
    const Problem problem = activation_problem(
        trial.random, bell_array(trial.random, DType::f32, shape), {.up = DType::bf16});
    Accuracy accuracy;
    const Array x = problem.inputs[0];
    const Array up = problem.inputs[1];
    const Array want = Array::generate(
        DType::f32, shape, [&](int64_t i) { return x[i] / (1 + std::exp(-x[i])) * up[i]; });
    accuracy.add(problem, problem.solve(trial.device)[0], want);
  }
}

void add_activation_checks(Suite& suite) {
  constexpr Applies kCompared = Applies::beside_reference;
  suite.add("N2 activate on every 16-bit input", every_input, kCompared);
  suite.add("N5 activate on each value alone, into the tails", each_value_alone, kCompared);
  suite.add("N5 activate's gradients into the tails", gradients_across_the_range, kCompared);
  suite.add_for("N2 ordinary rows", gated_norms, kCompared, {"gated norm"});
  suite.add("N5 gated norms from subnormal to largest", extreme_gated_norms, kCompared);
  suite.add_for("N6 the parts of one projection", in_one_projection, Applies::always,
                {"activate", "activate backward"});
  suite.add_for("N6 on either input", floats_in_place<0>, Applies::always,
                {"activate", "gated norm", "scaled add"});
  suite.add_for("N6 float_out on either input", floats_in_place<kFloatOutput>, Applies::always,
                {"activate+quantize", "gated norm+quantize", "scaled add+norm+quantize"});
  suite.add("activate's limits", limits_clamp);
  suite.add("activate's gradients at its limits", gradients_at_limits);
  suite.add("activate on very narrow and very wide rows", very_narrow_and_very_wide);
}
const Checks kActivationChecks(add_activation_checks);

}  // namespace
}  // namespace mortar::tools

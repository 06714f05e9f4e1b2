// What RoPE promises beyond the checks that every family gets: N3, N5 and its gradient.
#include <cmath>

#include "checks/expectations.h"
#include "checks/inputs.h"
#include "checks/suite.h"
#include "problems/rope.h"

namespace mortar::tools {
namespace {

void angles(Trial& trial) {
  for (int draw = 0; draw < 120; ++draw) {
    const Array x = bell_array(trial.random, draw_float(trial.random), draw_shape(trial.random, 2));
    PositionSpec spec = draw_positions(trial.random, x);
    spec.rounding = Rounding::once;
    const Problem problem = position_problem(trial.random, x, spec);
    problem.inputs[1].set(0, trial.random.pick({-0x1p31, 0x1p31 - 1, 0.0}));
    expect_angles(problem, problem.solve(trial.device)[0], problem.solve(trial.reference)[0]);
  }
}

void tables_agree(Trial& trial) {
  for (int draw = 0; draw < 60; ++draw) {
    const Array x = bell_array(trial.random, draw_float(trial.random), draw_shape(trial.random, 2));
    PositionSpec spec = draw_positions(trial.random, x);
    spec.shift = false;
    const Problem problem = position_problem(trial.random, x, spec);
    Array positions = problem.inputs[1].swap_axes(2, 3).swap_axes(1, 2).swap_axes(0, 1);
    if (spec.rope.num_axes() == 1) positions = positions.drop_axis(0);
    const Table table = trial.random.pick({Table::column, Table::pair});
    const Shape shape = {x.shape[0], x.shape[1], 1,
                         spec.rope.rotary_dim() / (table == Table::pair ? 2 : 1)};
    const Array cos(DType::f32, shape);
    const Array sin(DType::f32, shape);
    spec.rope.tables(trial.device, {positions, table, cos, sin});
    apply_rope(trial.device, {x,
                              cos,
                              sin,
                              spec.rope.pairing(),
                              table,
                              spec.rope.rotary_dim(),
                              {},
                              spec.rounding,
                              problem.outputs[0]});
    expect_same_bits(problem.outputs, problem.solve(trial.device), problem.describe());
  }
}

void extreme_rotations(Trial& trial) {
  Accuracy accuracy;
  for (int draw = 0; draw < 30; ++draw) {
    // Rotating a pair can lengthen a member by the root of 2.
    const Array x = extreme_rows(trial.random, draw_float(trial.random), 128, 2.3e38,
                                 min_magnitude(trial.device));
    const TableSpec spec{.pairing = draw_pairing(trial.random, 128), .table = Table::pair};
    expect_accurate(trial, table_problem(trial.random, x, spec), accuracy);
  }
  accuracy.expect_share();
}

// A rotation is linear, so for any x and dy, y . dy = x . dx.
void transposes(Trial& trial) {
  const auto dot = [](const Array& a, const Array& b) {
    double total = 0;
    for (int64_t i = 0; i < a.count(); ++i) total += a[i] * b[i];
    return total;
  };
  for (int draw = 0; draw < 60; ++draw) {
    const Array x = bell_array(trial.random, DType::f32, draw_shape(trial.random, 2));
    PositionSpec spec = draw_positions(trial.random, x);
    spec.out = DType::f32;
    const Problem forward = position_problem(trial.random, x, spec);
    const Problem backward = position_gradient_problem(trial.random, forward, spec);
    const double error = dot(forward.solve(trial.device)[0], backward.inputs[0]) -
                         dot(x, backward.solve(trial.device)[0]);
    expect(std::abs(error) <= 2e-6 * std::sqrt(x.count()), backward.describe());
  }
}

void add_rope_checks(Suite& suite) {
  constexpr Applies kCompared = Applies::beside_reference;
  suite.add("N3 angles at any position", angles, kCompared);
  suite.add("N3 a rope's tables give its bits", tables_agree, kCompared);
  suite.add("N5 rotations from subnormal to largest", extreme_rotations, kCompared);
  suite.add("a rotation's gradient is its transpose", transposes);
}
const Checks kRopeChecks(add_rope_checks);

}  // namespace
}  // namespace mortar::tools

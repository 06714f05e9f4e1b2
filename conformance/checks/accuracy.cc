// N1 to N5: how close the float results are to the reference's.
#include <cfloat>
#include <cmath>

#include "checks/suite.h"
#include "core/formats.h"

namespace mortar::tools {
namespace {

constexpr DType kHalves[] = {DType::f16, DType::bf16};

void expect_accurate(Trial& trial, const Problem& problem, Accuracy& accuracy) {
  accuracy.add(problem, problem.solve(trial.device)[0], problem.solve(trial.reference)[0]);
}

// ---- N1

void one_rounding(Trial& trial, const Family& family) {
  for (int draw = 0; draw < 40; ++draw) {
    // Narrower rows may be computed in f64, whose one rounding is not the f32 result's.
    Problem problem = trial.draw(family, draw_shape(trial.random, 32));
    const auto solve_as = [&](DType dtype) {
      problem.outputs[0] = Array(dtype, problem.outputs[0].sizes());
      return problem.solve(trial.device)[0];
    };
    const Array wide = solve_as(DType::f32);
    for (const DType dtype : kHalves) {
      const Array narrow = solve_as(dtype);
      expect_same_bits(narrow, wide.as(dtype), problem.describe());
    }
  }
}

void every_value_loads(Trial& trial) {
  for (const DType dtype : kHalves) {
    // With a partner of 0, a cosine of 1 and a sine of 0, a column comes out as it went in.
    const Array values = without_subnormals(trial, every_value(dtype));
    const Array cos = Array::of(DType::f32, {256}, {1});
    const Array sin = Array::of(DType::f32, {256}, {0});
    for (const Pairing pairing : {Pairing::half, Pairing::interleave}) {
      for (const int64_t member : {0, 1}) {
        const auto members = [&](const Array& head) {
          return pairing == Pairing::half ? head.slice(1, 128 * member, 128)
                                          : head.slice(1, member, 128, 2);
        };
        const Array x = Array::of(dtype, {512, 256}, {0});
        const Array y(DType::f32, x.sizes());
        members(x).assign(values);
        apply_rope(trial.device, {.x = x, .cos = cos, .sin = sin, .pairing = pairing, .out = y});
        expect_near(members(y), values.values(), 0, std::string("loading ") + name_of(dtype));
      }
    }
  }
}

// The midpoint above each value of a dtype, and the f32 values on either side of it. Above the
// finite values come NaNs whose payload would carry into the sign.
Array around_every_tie(DType dtype) {
  const Array values = every_value(dtype);
  Array ties(DType::f32, {3 * values.shape[0], values.width()});
  for (int64_t i = 0; i < values.count(); ++i) {
    const double tie = values[i] + std::copysign(ulp(dtype, values[i]) / 2, values[i]);
    const uint32_t bits = std::isfinite(tie) ? std::bit_cast<uint32_t>(static_cast<float>(tie))
                                             : 0x7FFFFFFE | static_cast<uint32_t>(i) << 31;
    for (const uint32_t step : {0, 1, 2}) core::write(ties.address(3 * i + step), bits + step - 1);
  }
  return ties;
}

void every_tie_rounds(Trial& trial) {
  for (const DType dtype : kHalves) {
    const Array ties = without_subnormals(trial, around_every_tie(dtype));
    const Array want = ties.as(dtype);
    const Array y(dtype, ties.sizes());
    const Array zeros = Array::of(DType::f32, {ties.width()}, {0});
    for (const DType x_dtype : {dtype, DType::f32}) {
      const Array ones = Array::of(x_dtype, ties.sizes(), {1});
      rms_norm(trial.device, {.x = ones, .weight = ties, .eps = 0, .out = y});
      expect_same_bits(y, want, "rms_norm");
      for (const Pairing pairing : {Pairing::half, Pairing::interleave}) {
        apply_rope(trial.device,
                   {.x = ones, .cos = ties, .sin = zeros, .pairing = pairing, .out = y});
        expect_same_bits(y, want, "apply_rope");
      }
    }
  }
}

// ---- N2

void ordinary_rows(Trial& trial, const Family& family) {
  Accuracy accuracy;
  for (int draw = 0; draw < 120; ++draw) expect_accurate(trial, trial.draw(family), accuracy);
  accuracy.expect_share();
}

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

// ---- N3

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

// ---- N4

void large_mean(Trial& trial) {
  for (const int64_t width : {2, 7, 64, 769, 4096, 20000}) {
    for (const double mean : {1e4, -1e4, 3.0, 0.02}) {
      const Array x = bell_array(trial.random, DType::f32, {1, 3, 1, width}, 0.01, mean);
      const Problem problem =
          norm_problem(trial.random, x, {.kind = NormKind::layer, .eps = 1e-12F});
      const Array got = problem.solve(trial.device)[0];
      const Array want = problem.solve(trial.reference)[0];
      const std::string what = problem.describe();
      for (int64_t i = 0; i < x.count(); ++i) expect(std::abs(got[i] - want[i]) <= 2e-6, what);
    }
  }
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

// ---- N5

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

}  // namespace

void add_accuracy_checks(Suite& suite) {
  constexpr Applies kCompared = Applies::beside_reference;
  const std::vector<std::string> norms = {"rms_norm", "layer_norm", "l2_norm"};
  suite.add_each("N1 16-bit results are the f32 result, rounded", one_rounding, kCompared,
                 {"rms_norm", "layer_norm", "l2_norm", "apply_rope", "rope", "dequantize",
                  "activate", "softmax"});
  suite.add("N1 every 16-bit value loads exactly", every_value_loads);
  suite.add("N1 every tie rounds to even", every_tie_rounds);
  suite.add_each("N2 ordinary rows", ordinary_rows, kCompared,
                 {"rms_norm", "layer_norm", "l2_norm", "apply_rope", "dequantize", "add",
                  "scaled add", "activate", "softmax", "split softmax"});
  suite.add_each("N2 rows with an outlier", rows_with_an_outlier, kCompared, norms);
  suite.add("N2 statistics", statistics, kCompared);
  suite.add("N3 angles at any position", angles, kCompared);
  suite.add("N3 a rope's tables give its bits", tables_agree, kCompared);
  suite.add("N4 a large mean", large_mean, kCompared);
  suite.add("N4 the least deviation", least_deviation, kCompared);
  suite.add("N5 norms from subnormal to largest", extreme_norms, kCompared);
  suite.add("N5 norms are the same at any power of two", scaled_norms);
  suite.add("N5 rotations from subnormal to largest", extreme_rotations, kCompared);
}

}  // namespace mortar::tools

// A row that is split between ranks keeps N2, N4 and N5, and is quantised as the whole row is.
#include <cfloat>

#include "checks/expectations.h"
#include "checks/inputs.h"
#include "checks/suite.h"
#include "problems/splits.h"

namespace mortar::tools {
namespace {

// Against the reference on the whole row.
void expect_accurate_split(Trial& trial, const Array& x, const NormSpec& spec, Accuracy& accuracy) {
  const Problem whole = norm_problem(trial.random, x, spec);
  const Problem split = split_norm_problem(trial.random, whole, spec);
  accuracy.add(split, split.solve(trial.device)[0], whole.solve(trial.reference)[0]);
}

void ordinary_split_rows(Trial& trial) {
  Accuracy accuracy;
  for (int draw = 0; draw < 160; ++draw) {
    const DType dtype = draw_float(trial.random);
    const Array x = bell_array(trial.random, dtype, draw_shape(trial.random));
    if (draw % 5 == 0) x.set(0, trial.random.uniform(100, 20000));
    expect_accurate_split(trial, x, draw_norm(trial.random, x, NormKind{draw % 4}), accuracy);
  }
  accuracy.expect_share();
}

void split_rows_with_a_large_mean(Trial& trial) {
  expect_large_means(trial, [&](const Problem& whole, const NormSpec& spec) {
    return split_norm_problem(trial.random, whole, spec);
  });
}

void extreme_split_rows(Trial& trial) {
  Accuracy accuracy;
  for (int draw = 0; draw < 100; ++draw) {
    const DType dtype = draw_float(trial.random);
    const float eps = trial.random.pick({0.0F, 1e-44F, 1e-12F, 1e-6F, 1e30F});
    const Array x = extreme_rows(trial.random, dtype, trial.random.pick({2, 5, 64, 300, 1500}),
                                 FLT_MAX, min_magnitude(trial.device) * (1 + eps));
    NormSpec spec = draw_norm(trial.random, x, NormKind{draw % 4});
    spec.eps = eps;
    expect_accurate_split(trial, x, spec, accuracy);
  }
  accuracy.expect_share();
}

// Each rank alone would give all ones.
void two_ranks(Trial& trial) {
  const Array x = Array::of(DType::f32, {2, 2}, {1, 1, 7, 7});
  const Array parts(DType::f32, {2, kStatsWidth});
  const Array stats(DType::f32, {kStatsWidth});
  const Array y(DType::f32, {2, 2});
  partial_stats(trial.device, {.x = x, .kind = StatsKind::rms, .out = parts});
  combine_stats(trial.device, {parts, stats});
  for (const int64_t rank : {0, 1}) {
    const auto shard = [&](const Array& array) { return array.slice(0, rank, 1).drop_axis(0); };
    rms_norm(trial.device, {.x = shard(x), .eps = 0, .out = shard(y), .stats = stats});
  }
  expect_near(y, {0.2, 0.2, 1.4, 1.4}, 2e-7, "(1, 1, 7, 7) over two ranks");
}

void same_codes(Trial& trial) {
  for (int draw = 0; draw < 120; ++draw) {
    const DType dtype = draw_float(trial.random);
    const Shape shape = draw_shape(trial.random);
    const Array x = bell_array(trial.random, dtype, shape, 1, trial.random.pick({0, 0, 5, -5}));
    if (draw % 4 == 0) {
      x.set(trial.random.integer(0, x.count() - 1), draw_non_finite(trial.random));
    }
    const QuantSpec spec = draw_row_quant(trial.random);
    const DType smooth = trial.random.pick({DType::none, DType::none, DType::f32});
    const DType rounded_to = draw_float(trial.random, dtype);
    const Problem whole = quantize_problem(trial.random, x, spec, smooth, rounded_to);
    const Problem split = split_quantize_problem(trial.random, whole, spec, rounded_to);
    expect_same_bits(split.solve(trial.device), whole.solve(trial.device), split.describe());
  }
}

void add_split_checks(Suite& suite) {
  suite.add("N2 split rows", ordinary_split_rows);
  suite.add("N4 split rows with a large mean", split_rows_with_a_large_mean);
  suite.add("N5 split rows from subnormal to largest", extreme_split_rows);
  suite.add("a norm over a sharded axis", two_ranks);
  suite.add("split rows get the whole row's codes", same_codes);
}
const Checks kSplitChecks(add_split_checks);

}  // namespace
}  // namespace mortar::tools

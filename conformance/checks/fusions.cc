// N8: a fused call gives the bits of the separate calls.
#include "problems/fusions.h"
#include "checks/expectations.h"
#include "checks/inputs.h"
#include "checks/suite.h"

namespace mortar::tools {
namespace {

void any_values(Trial& trial, const Family& family) {
  for (int draw = 0; draw < 150; ++draw) {
    const double deviation = trial.random.pick({1.0, 1.0, 1.0, 1e-3, 1e-39, 1e4, 1e19});
    const double mean = trial.random.pick({0, 0, 100}) * deviation;
    const DType dtype = draw_float(trial.random);
    const Shape shape = draw_shape(trial.random, family.min_width);
    const Problem problem =
        family.draw(trial.random, bell_array(trial.random, dtype, shape, deviation, mean));
    // x and the input beside it, or q and k.
    const Array& victim = problem.inputs[trial.random.integer(0, 1)];
    if (victim && draw % 4 == 0) {
      victim.set(trial.random.integer(0, victim.count() - 1), draw_non_finite(trial.random));
    }
    expect_separate_bits(trial, problem);
  }
}

void rows_in_place(Trial& trial, const Family& family) {
  for (size_t draw = 0; draw < 80; ++draw) {
    expect_in_place(trial, trial.draw(family), {{0, draw % 2}, {kSumOutput, 1 - draw % 2}});
  }
}

void heads_in_place(Trial& trial, const Family& family) {
  for (int draw = 0; draw < 80; ++draw)
    expect_in_place(trial, trial.draw(family), {{0, 0}, {1, 1}});
}

Problem packed_problem(Trial& trial, const Array& packed, int64_t kv_heads, DType cache) {
  const int64_t q_heads = packed.shape[kHeadAxis] - 2 * kv_heads;
  const Array q = packed.slice(kHeadAxis, 0, q_heads);
  QkvSpec spec{draw_positions(trial.random, q), NormSpec{.weight = q.type()}};
  spec.rotation.shift = false;
  spec.rotation.out = DType::none;
  spec.cache = {.k = cache, .v = cache, .scales = kv_heads, .pads = true};
  return qkv_problem(trial.random, q, packed.slice(kHeadAxis, q_heads, kv_heads),
                     packed.slice(kHeadAxis, q_heads + kv_heads, kv_heads), spec);
}

void packed_in_place(Trial& trial) {
  for (int draw = 0; draw < 20; ++draw) {
    const int64_t kv_heads = trial.random.integer(1, 4);
    const DType dtype = draw_float(trial.random);
    const Shape shape = {trial.random.integer(1, 2), trial.random.integer(1, 9),
                         kv_heads * trial.random.integer(3, 10),
                         trial.random.pick({6, 64, 80, 128})};
    const Array packed = bell_array(trial.random, dtype, shape);
    Problem problem =
        packed_problem(trial, packed, kv_heads, trial.random.pick({dtype, DType::fp8_e4m3}));
    const Arrays want = solve_separately(problem, trial.device);
    const Array v = problem.inputs[5].copy();
    std::copy_n(problem.inputs.begin(), 2, problem.outputs.begin());
    problem.run(trial.device);
    expect_same_bits(problem.outputs, want, problem.describe());
    expect_same_bits(problem.inputs[5], v, "v of " + problem.describe());
  }
}

// Once q's output passes 16 MiB, the CPU writes the caches another way.
void large_caches(Trial& trial) {
  for (const int64_t width : {126, 128}) {
    Array packed = bell_array(trial.random, DType::f32, {1, 7, 36, width});
    packed.shape[kBatchAxis] = 150;
    packed.strides[kBatchAxis] = 0;
    for (const DType cache : {DType::f32, DType::fp8_e4m3}) {
      expect_separate_bits(trial, packed_problem(trial, packed, 2, cache));
    }
  }
}

// Likewise for the sum. The later stages must still find it, even for a row that takes a rare path.
void large_sums(Trial& trial) {
  for (const int64_t width : {126, 2048, 8200}) {
    Array x = bell_array(trial.random, DType::f32, {1, 5, 1, width});
    x.set(width + 1, 1e30);
    x.shape[kBatchAxis] = (int64_t{16} << 20) / x.bytes() + 1;
    x.strides[kBatchAxis] = 0;
    expect_separate_bits(
        trial, fused_row_problem(trial.random, x, x, {.kind = NormKind::layer}, QuantSpec{}));
  }
}

void add_fusion_checks(Suite& suite) {
  suite.add_where("N8 the bits of the separate calls", any_values, Applies::always, kFused);
  suite.add_for("N6 in place", rows_in_place, Applies::always, {"add+norm", "add+norm+quantize"});
  suite.add_for("N6 in place", heads_in_place, Applies::always, {"qk_norm_rope+cache"});
  suite.add("N8 q, k and v in place in one projection", packed_in_place);
  suite.add("N8 large caches", large_caches, Applies::to_simd);
  suite.add("N8 large sums", large_sums, Applies::to_simd);
}
const Checks kFusionChecks(add_fusion_checks);

}  // namespace
}  // namespace mortar::tools

// N6, N7, N9 and N10: what a row's bits do not depend on.
#include <cmath>

#include "checks/expectations.h"
#include "checks/inputs.h"
#include "checks/suite.h"
#include "core/formats.h"
#include "problems/mirror.h"
#include "problems/norms.h"

namespace mortar::tools {
namespace {

constexpr int kDraws = 40;

void any_batch(Trial& trial, const Family& family) {
  for (int draw = 0; draw < kDraws; ++draw) {
    const Problem problem = trial.draw(family);
    const int axis = static_cast<int>(trial.random.integer(kBatchAxis, kHeadAxis));
    for (int64_t first = 0, size = problem.inputs[0].shape[axis]; first < size;) {
      const int64_t count = std::min(size - first, trial.random.pick<int64_t>({1, 1, 2, 7}));
      problem.slice(axis, first, count).run(trial.device);
      first += count;
    }
    expect_same_bits(problem.outputs, problem.solve(trial.device), problem.describe());
  }
}

void any_layout(Trial& trial, const Family& family) {
  for (int draw = 0; draw < 2 * kDraws; ++draw) {
    Problem problem = trial.draw(family);
    const Arrays want = problem.solve(trial.device);
    const bool dense_rows = trial.random.coin();
    for (Arrays* arrays : {&problem.inputs, &problem.outputs}) {
      for (Array& array : *arrays) array = scatter(trial.random, array, dense_rows);
    }
    problem.run(trial.device);
    expect_same_bits(problem.outputs, want, problem.describe());
    expect_guards(problem);
  }
}

void in_place(Trial& trial, const Family& family) {
  for (int draw = 0; draw < 2 * kDraws; ++draw) {
    Problem problem = trial.draw(family);
    problem.outputs[0] = problem.inputs[0];
    const Arrays want = problem.solve(trial.device);
    problem.inputs[0] = scatter(trial.random, problem.inputs[0], trial.random.coin());
    problem.outputs[0] = problem.inputs[0];
    problem.run(trial.device);
    expect_same_bits(problem.outputs, want, problem.describe());
    expect_guards(problem);
  }
}

void backwards(void*, int64_t count, void (*task)(void*, int64_t), void* data) {
  while (count-- > 0) task(data, count);
}

void any_threads(Trial& trial, const Family& family) {
  const Context three = trial.on_three_threads();
  for (const Shape& shape : {Shape{1, 41, 1, 4099}, {3, 131, 5, 96}, {1, 2, 1031, 64}}) {
    const Problem problem = trial.draw(family, shape);
    const Arrays want = problem.solve(trial.device);
    if (!is_gpu(three))
      expect_same_bits(problem.solve(three), want, "three threads, " + problem.describe());
    expect_same_bits(problem.solve(three, {.parallel_for = backwards}), want,
                     "the caller's threads, " + problem.describe());
    if (!problem.runs_in_parts) continue;
    const int64_t parts = trial.random.integer(2, is_gpu(three) ? 2 : 50);  // part 0 does all there
    for (int64_t part = 0; part < parts; ++part) problem.run(three, {.part = part, .parts = parts});
    expect_same_bits(problem.outputs, want, "in parts, " + problem.describe());
  }
}

// Past 16 MiB, the CPU writes its output in one of two other ways, by its alignment. The input
// repeats, to be quick to make.
template <bool kAligned>
void large_output(Trial& trial, const Family& family) {
  const int64_t width =
      kAligned ? trial.random.pick({128, 2048}) : trial.random.pick({126, 1022, 2050});
  const Problem small = trial.draw(family, {1, 5, 3, width});
  const Arrays want = small.solve(trial.device);
  const int64_t batch = (int64_t{16} << 20) / want[0].bytes() + 1;
  Problem large = small;
  for (Array& input : large.inputs) {
    if (!input || input.shape[kTokenAxis] == 1) continue;
    input.shape[kBatchAxis] = batch;
    input.strides[kBatchAxis] = 0;
  }
  for (Array& output : large.outputs) {
    if (!output) continue;
    Shape shape = output.sizes();
    shape[kBatchAxis] = batch + 1;
    output = Array(output.type(), shape, kAligned ? 0 : trial.random.integer(1, 15));
  }
  const Arrays untouched = small.with_fresh_outputs().outputs;
  large.slice(kBatchAxis, 0, batch).run(trial.device);
  const std::string what = small.describe();
  for (int64_t i = 0; i <= batch; ++i) {
    expect_same_bits(large.slice(kBatchAxis, i, 1).outputs, i < batch ? want : untouched, what);
  }
}

// A large f32 norm whose rows follow one another sums some rows while it stores others. A few
// rows are of the kinds that interrupt that.
template <int64_t kCopies>  // of a mebibyte
void large_dense_norm(Trial& trial) {
  for (const NormSpec& spec : {NormSpec{.kind = NormKind::l2},
                               {.weight = DType::f32},
                               {.weight = DType::f32, .statistics = true},
                               {.weight = DType::f32, .weight_offset = 1},
                               {NormKind::layer, DType::f32, DType::f32}}) {
    const int64_t width = trial.random.pick({2048, 2080, 4096, 9024});
    const int64_t tokens = (1 << 18) / width + 1;
    const Array x = bell_array(trial.random, DType::f32, {1, tokens, 1, width});
    for (const auto& [deviation, mean] : {std::pair{1e30, 0.0}, {0.01, 1e4}, {HUGE_VAL, 0.0}}) {
      x.slice(kTokenAxis, trial.random.integer(0, tokens - 1), 1)
          .assign(bell_array(trial.random, DType::f32, {width}, deviation, mean));
    }
    const Problem small = norm_problem(trial.random, x, spec);
    Problem large = small;
    const auto widen = [](Array& array) {
      if (array) array = Array(DType::f32, {kCopies, array.shape[kTokenAxis], 1, array.width()});
    };
    widen(large.inputs[0]);
    std::ranges::for_each(large.outputs, widen);
    for (int64_t i = 0; i < kCopies; ++i) large.inputs[0].slice(kBatchAxis, i, 1).assign(x);
    large.run(trial.device);
    const Arrays want = small.solve(trial.device);
    for (int64_t i = 0; i < kCopies; ++i) {
      expect_same_bits(large.slice(kBatchAxis, i, 1).outputs, want, large.describe());
    }
  }
}

void every_instruction_set(Trial& trial, const Family& family) {
  const Context portable({"cpu", "portable", 1});
  for (int draw = 0; draw < 2 * kDraws; ++draw) {
    const double deviation = trial.random.pick({1.0, 1.0, 1e-3, 1e-39, 1e4, 1e19});
    const double mean = trial.random.pick({0, 0, 100}) * deviation;
    const DType dtype = draw_float(trial.random);
    const Shape shape = draw_shape(trial.random, family.min_width);
    const Problem problem =
        family.draw(trial.random, bell_array(trial.random, dtype, shape, deviation, mean));
    expect_same_bits(problem.solve(trial.device), problem.solve(portable), problem.describe());
  }
}

void non_finite_stays_in_its_row(Trial& trial, const Family& family) {
  for (int draw = 0; draw < kDraws; ++draw) {
    const Problem problem = trial.draw(family);
    const Arrays want = problem.solve(trial.device);
    // Integer codes can't hold one, so there the scale does.
    const Array& victim = problem.inputs[core::is_float(problem.inputs[0].type()) ? 0 : 1];
    const int64_t index = trial.random.integer(0, victim.count() - 1);
    victim.set(index, draw_non_finite(trial.random));
    const Arrays got = problem.solve(trial.device);
    const Arrays reference = problem.solve(trial.reference);

    const int64_t row = index / victim.width();
    const std::string differs = "the row differs from the reference's: " + problem.describe();
    for (size_t k = 0; k < got.size(); ++k) {
      if (!got[k]) continue;
      for (int64_t i = row * got[k].width(); i < (row + 1) * got[k].width(); ++i) {
        expect(std::isfinite(got[k][i]) == std::isfinite(reference[k][i]) &&
                   std::isnan(got[k][i]) == std::isnan(reference[k][i]),
               differs);
        got[k].set(i, want[k][i]);
      }
    }
    expect_same_bits(got, want, problem.describe());
  }
}

void add_invariance_checks(Suite& suite) {
  suite.add_where("N6 any batch", any_batch, Applies::always, &Family::by_rows);
  suite.add_each("N6 any strides and alignment", any_layout);
  suite.add_where("N6 in place", in_place, Applies::always, kInPlace);
  suite.add_each("N6 and N9 any threads", any_threads);
  suite.add_where("N6 a large output", large_output<false>, Applies::to_simd,
                  &Family::has_output_like_x);
  suite.add_where("N6 a large aligned output", large_output<true>, Applies::to_simd,
                  &Family::has_output_like_x);
  suite.add("N6 a large dense norm", large_dense_norm<5>, Applies::to_simd);
  suite.add("N6 a large dense norm that streams", large_dense_norm<17>, Applies::to_simd);
  suite.add_each("N7 every instruction set", every_instruction_set, Applies::to_simd);
  suite.add_where("N10 a NaN or infinity stays in its row", non_finite_stays_in_its_row,
                  Applies::always, &Family::by_rows);
}
const Checks kInvarianceChecks(add_invariance_checks);

}  // namespace
}  // namespace mortar::tools

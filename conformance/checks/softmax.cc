// What softmax and the loss promise beyond the checks that every family gets.
#include <cfloat>
#include <cmath>

#include "checks/expectations.h"
#include "checks/inputs.h"
#include "checks/suite.h"
#include "problems/softmax.h"
#include "problems/splits.h"

namespace mortar::tools {
namespace {

constexpr double kFourUlps = 0x1p-21;

void expect_loss(Trial& trial, const Problem& problem, const LossSpec& spec, size_t output = 0) {
  expect_close(problem.solve(trial.device)[output], problem.solve(trial.reference)[output],
               kFourUlps, problem.describe(), spec.options.softcap.value_or(1));
}

void expect_loss_gradient(Trial& trial, const Problem& problem, const LossSpec& spec) {
  // Under a cap, z is rounded in f32. Smoothing may cancel all of a narrow row's gradient.
  const CrossEntropyArgs& options = spec.options;
  const double share = 2e-6 * std::max(options.softcap.value_or(0) / 4, 1.0F);
  const bool is_absolute = options.softcap || options.label_smoothing != 0;
  expect_close(problem.solve(trial.device)[0], problem.solve(trial.reference)[0], share,
               problem.describe(), is_absolute ? options.scale : 0);
}

Array draw_logits(Trial& trial, const Shape& shape) {
  const DType dtype = draw_float(trial.random);
  const double deviation = trial.random.pick({0.1, 1.0, 3.0});
  return bell_array(trial.random, dtype, shape, deviation, trial.random.pick({0, 0, 4}));
}

template <bool kBackward>
void ordinary_losses(Trial& trial) {
  for (int draw = 0; draw < 120; ++draw) {
    LossSpec spec = draw_loss(trial.random);
    const bool splits = draw % 3 == 0;
    spec.keeps_stats &= !splits;
    Problem problem =
        loss_problem(trial.random, draw_logits(trial, draw_shape(trial.random)), spec);
    if (kBackward)
      problem = loss_gradient_problem(trial.random, problem, spec, draw_float(trial.random));
    if (splits) problem = split_loss_problem(trial.random, problem, spec, kBackward);
    if (kBackward) expect_loss_gradient(trial, problem, spec);
    expect_loss(trial, problem, spec, kBackward ? 1 : 0);
  }
}

// The reference's shards are measured by its whole rows, which share nothing with them.
void shards_make_the_whole(Trial& trial) {
  for (int draw = 0; draw < 40; ++draw) {
    LossSpec spec = draw_loss(trial.random);
    spec.keeps_stats = false;
    const Array x = draw_logits(trial, draw_shape(trial.random));
    const Problem loss = loss_problem(trial.random, x, spec);
    expect_close(split_loss_problem(trial.random, loss, spec, false).solve(trial.device)[0],
                 loss.solve(trial.reference)[0], kFourUlps, loss.describe(),
                 spec.options.softcap.value_or(1));
    const SoftmaxSpec options = draw_softmax(trial.random, x);
    const Problem whole = softmax_problem(x, options);
    Accuracy().add(whole,
                   split_softmax_problem(trial.random, whole, options).solve(trial.device)[0],
                   whole.solve(trial.reference)[0]);
  }
}

template <bool kBackward>
void a_large_vocabulary(Trial& trial) {
  const Array x = bell_array(trial.random, DType::bf16, {1, 2, 1, 262'147}, 3);
  const LossSpec spec{{.label_smoothing = 0.1F, .z_loss = 1e-4F}};
  const Problem loss = loss_problem(trial.random, x, spec);
  if (kBackward)
    return expect_loss_gradient(trial, loss_gradient_problem(trial.random, loss, spec, DType::f32),
                                spec);
  expect_loss(trial, loss, spec);
  Accuracy accuracy;
  for (const SoftmaxSpec& options : {SoftmaxSpec{.out = DType::f32}, {.log = true}, {}}) {
    const Problem problem = softmax_problem(x, options);
    expect_accurate(trial, problem, accuracy);
  }
  accuracy.expect_share();
}

void extreme_logits(Trial& trial) {
  for (int draw = 0; draw < 30; ++draw) {
    const Array x =
        extreme_rows(trial.random, draw_float(trial.random), trial.random.pick({7, 300, 5000}),
                     FLT_MAX, min_magnitude(trial.device));
    const float scale = trial.random.pick({1.0F, 0.0884F, -1e-30F, 2e-38F, 0.0F});
    const Problem problem = softmax_problem(x, {scale, false, DType::f32});
    Accuracy().add(problem, problem.solve(trial.device)[0], problem.solve(trial.reference)[0]);
    const LossSpec spec{{.scale = scale / 4}};
    if (std::isnormal(spec.options.scale))
      expect_loss(trial, loss_problem(trial.random, x, spec), spec);
  }
}

// Whole stretches and shards are masked, as padded vocabularies and causal masks have them.
void masked_logits(Trial& trial) {
  for (const int64_t width : {9, 300, 13'000}) {
    for (const double mask : {-HUGE_VAL, -double{FLT_MAX}}) {
      const Array x = bell_array(trial.random, DType::f32, {1, 4, 1, width});
      x.slice(kTokenAxis, 0, 1)
          .slice(kColumnAxis, 0, width - 2)
          .assign(Array::of(DType::f32, {width - 2}, {mask}));
      x.slice(kTokenAxis, 1, 1)
          .slice(kColumnAxis, 1, width - 1)
          .assign(Array::of(DType::f32, {width - 1}, {mask}));
      x.slice(kTokenAxis, 2, 1).assign(Array::of(DType::f32, {width}, {mask}));
      for (const bool log : {false, true}) {
        const SoftmaxSpec spec{0.3F, log};
        const Problem whole = softmax_problem(x, spec);
        const Array want = whole.solve(trial.reference)[0];
        for (const Problem& problem : {whole, split_softmax_problem(trial.random, whole, spec)})
          Accuracy().add(problem, problem.solve(trial.device)[0], want);
      }
      for (const float smoothing : {0.0F, 0.1F}) {
        const LossSpec spec{{.label_smoothing = smoothing}};
        const Problem loss = loss_problem(trial.random, x, spec);
        loss.inputs[1].assign(
            Array::of(DType::int64, {4}, {static_cast<double>(width - 1), 0, 3, 3}));
        expect_loss(trial, loss, spec);
      }
    }
  }
}

// 1 + e^-30 is 1 in f32, and so both would be 0.
template <bool kBackward>
void a_confident_row(Trial& trial) {
  const Array x = Array::of(DType::f32, {1, 1, 1, 3}, {-25, 5, -HUGE_VAL});
  Problem problem = loss_problem(trial.random, x, {});
  problem.inputs[1].set(0, 1);
  const double other = std::exp(-30);
  if (!kBackward)
    return expect_near(problem.solve(trial.device)[0], {other}, 1e-6 * other, "the loss");
  problem = loss_gradient_problem(trial.random, problem, {}, DType::f32);
  problem.inputs[2].set(0, 1);
  expect_near(problem.solve(trial.device)[0], {other, -other, 0}, 1e-6 * other, "the gradient");
}

template <bool kBackward>
void ignored_rows(Trial& trial) {
  Problem problem = loss_problem(
      trial.random, Array::of(DType::bf16, {1, 2, 1, 40}, {std::nan("")}), {{.z_loss = 1}});
  problem.inputs[1].assign(Array::of(DType::int64, {2}, {kIgnoreIndex}));
  if (kBackward) problem = loss_gradient_problem(trial.random, problem, {}, DType::bf16);
  expect_near(problem.solve(trial.device)[0], {0}, 0, problem.describe());
}

void softmax_gradients(Trial& trial, const Family& family) {
  for (int draw = 0; draw < 80; ++draw) {
    const Problem problem = trial.draw(family, draw_shape(trial.random, 16));
    // Where one probability is nearly 1, its dy cancels.
    const std::vector<double> y = problem.inputs[1].values();
    expect_close(problem.solve(trial.device)[0], problem.solve(trial.reference)[0], 2e-6,
                 problem.describe(), std::ranges::max(y));
  }
}

void split_softmax_gradient(Trial& trial) {
  for (const bool log : {false, true}) {
    const SoftmaxSpec spec{0.5F, log};
    const Array x = bell_array(trial.random, DType::f32, {1, 3, 1, 300});
    const Problem whole =
        softmax_gradient_problem(trial.random, softmax_problem(x, spec), spec, DType::f32);
    const auto args = [&](int64_t first, int64_t count) {
      return SoftmaxBackwardArgs{whole.inputs[0].slice(kColumnAxis, first, count),
                                 whole.inputs[1].slice(kColumnAxis, first, count), spec.scale, log};
    };
    const Array own(DType::f32, {1, 3, 1, 2});
    for (const int64_t rank : {0, 1}) {
      SoftmaxBackwardArgs first = args(100 * rank, 100 * (rank + 1));
      first.row_sums_out = Tensor(own.slice(kColumnAxis, rank, 1));
      softmax_backward(trial.device, first);
    }
    const Array total = Array::generate(DType::f32, {1, 3, 1, 1},
                                        [&](int64_t i) { return own[2 * i] + own[2 * i + 1]; });
    for (const int64_t rank : {0, 1}) {
      SoftmaxBackwardArgs second = args(100 * rank, 100 * (rank + 1));
      second.row_sums = Tensor(total);
      second.dx = Tensor(whole.outputs[0].slice(kColumnAxis, 100 * rank, 100 * (rank + 1)));
      softmax_backward(trial.device, second);
    }
    expect_close(whole.outputs[0], whole.solve(trial.reference)[0], 2e-6, whole.describe());
  }
}

void add_softmax_checks(Suite& suite) {
  constexpr Applies kCompared = Applies::beside_reference;
  suite.add("N2 ordinary rows: cross_entropy", ordinary_losses<false>, kCompared);
  suite.add("the reference's gradients: cross_entropy backward", ordinary_losses<true>, kCompared);
  suite.add_for("the reference's gradients", softmax_gradients, kCompared, {"softmax backward"});
  suite.add("softmax and cross_entropy of split rows", shards_make_the_whole);
  suite.add("softmax gradients of split rows", split_softmax_gradient);
  suite.add("softmax and cross_entropy of 262,147 columns", a_large_vocabulary<false>, kCompared);
  suite.add("cross_entropy gradients of 262,147 columns", a_large_vocabulary<true>, kCompared);
  suite.add("N5 softmax and cross_entropy from subnormal to largest", extreme_logits, kCompared);
  suite.add("softmax and cross_entropy of masked logits", masked_logits);
  suite.add("cross_entropy of a confident row", a_confident_row<false>);
  suite.add("cross_entropy gradients of a confident row", a_confident_row<true>);
  suite.add("cross_entropy of ignored rows", ignored_rows<false>);
  suite.add("cross_entropy gradients of ignored rows", ignored_rows<true>);
}
const Checks kSoftmaxChecks(add_softmax_checks);

}  // namespace
}  // namespace mortar::tools

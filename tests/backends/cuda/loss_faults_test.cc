// The targets and statistics that only the loss's kernel can refuse.
#include <cmath>

#include "../gpu/expect_error.h"
#include "gpu.h"
#include "problems/gradients.h"

namespace mortar::tools {
namespace {

// For a preset, and for the strided kernel. The middle one of three rows is spoilt.
class LossFaults : public OnGpu, public testing::WithParamInterface<int64_t> {
 protected:
  void expect_refusal(const Problem& problem, const Arrays& unspoilt, Status status,
                      const std::string& cause) {
    Mirror mirror(gpu);
    mirror.of(problem).run(gpu);
    expect_error(status, cause, [&] { synchronize(gpu); });
    synchronize(gpu);  // it is reported once
    mirror.download(problem.outputs);
    for (size_t i = 0; i < unspoilt.size(); ++i) {
      if (!unspoilt[i]) continue;
      const Array want = unspoilt[i].copy();
      want.slice(kTokenAxis, 1, 1).assign(Array::of(want.type(), {want.width()}, {std::nan("")}));
      expect_same_bits(problem.outputs[i], want, problem.describe());
    }
  }

  const int64_t width = GetParam();
  const Array x = bell_array(random, DType::bf16, {1, 3, 1, width});
};

TEST_P(LossFaults, ATargetOutsideTheRow) {
  for (const double target : {-1.0, static_cast<double>(width), 0x1p32 + 1}) {
    const Problem loss = loss_problem(random, x, {});
    const Problem gradient = loss_gradient_problem(random, loss, {}, x.type());
    const Arrays losses = loss.solve(staged);
    const Arrays gradients = gradient.solve(staged);
    loss.inputs[1].set(1, target);
    expect_refusal(loss, losses, Status::out_of_range, "targets must be");
    expect_refusal(gradient, gradients, Status::out_of_range, "targets must be");
  }
}

TEST_P(LossFaults, StatisticsThatAreNotTheRows) {
  const Array targets = Array::of(DType::int64, {1, 3, 1}, {5});
  const Array dloss = Array::of(DType::f32, {1, 3, 1}, {1});
  const auto stats_of = [&](const std::vector<PartialStatsArgs>& shards) {
    const Array parts(DType::f32, {std::ssize(shards), 1, 3, 1, kStatsWidth});
    for (int64_t i = 0; PartialStatsArgs shard : shards) {
      shard.out = Tensor(parts.slice(0, i++, 1).drop_axis(0));
      partial_stats(staged, shard);
    }
    const Array stats(DType::f32, {1, 3, 1, kStatsWidth});
    combine_stats(staged, {parts, stats});
    return stats;
  };
  const PartialStatsArgs whole{.x = x, .kind = StatsKind::softmax, .targets = targets};
  const Problem problem{
      "the loss's gradient from statistics",
      {x, targets, dloss, stats_of({whole})},
      {x.copy(), Array(DType::f32, {1, 3, 1, 1})},
      [](const Context& context, const Arrays& in, const Arrays& out, const Launch& launch) {
        cross_entropy_backward(context,
                               {.dloss = in[2],
                                .logits = in[0],
                                .targets = in[1],
                                .stats = in[3],
                                .dlogits = out[0],
                                .loss = without_columns(out[1])},
                               launch);
      }};
  const Arrays want = problem.solve(staged);
  const Array part = x.slice(kColumnAxis, 0, width - 1);
  for (const Array& bad : {
           stats_of({{.x = x, .kind = StatsKind::rms}}),
           stats_of({{.x = x, .kind = StatsKind::softmax, .scale = 2, .targets = targets}}),
           stats_of({{.x = part, .kind = StatsKind::softmax, .targets = targets}}),
           stats_of({{.x = x, .kind = StatsKind::softmax}}),  // no shard held the target,
           stats_of({whole, whole}),                          // or two did
       }) {
    problem.inputs[3].slice(kTokenAxis, 1, 1).assign(bad.slice(kTokenAxis, 1, 1));
    expect_refusal(problem, want, Status::invalid_argument, "stats must be");
  }
}

INSTANTIATE_TEST_SUITE_P(Widths, LossFaults, testing::Values(1024, 66));

}  // namespace
}  // namespace mortar::tools

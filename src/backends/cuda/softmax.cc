#include "backends/cuda/pipelines.h"

namespace mortar::cuda {
namespace {

OptionBits options_of(const core::SoftmaxTask& task) {
  const core::LogitRule& rule = task.logits;
  const bool smooths = task.loss && task.loss->label_smoothing != 0;
  return type_option(task.x.dtype, {task.out.dtype}) | width_options(task.grid.columns.count) |
         when(rule.factor != 1 || rule.gain != 1, kScaled) | when(rule.softcap != 0, kCapped) |
         when(task.log, kLog) | when(task.loss.has_value(), kTargets) |
         when(smooths || task.split.partial, kDepth) | when(bool{task.split.combined}, kSplit) |
         when(!task.out, kNoOutput);
}

template <class L>
SoftmaxParams<L> params_of(const core::SoftmaxTask& task, Views<L>& views, Faults faults) {
  const int64_t width = task.grid.columns.count;
  SoftmaxParams<L> params{.options = options_of(task) | views.options(),
                          .teams = {task.grid.rows.count, row_team(width)},
                          .width = static_cast<typename L::Index>(width),
                          .grid = views.grid(),
                          .x = views.chunks(task.x),
                          .out = views.chunks(task.out),
                          .partial = views.entries(task.split.partial),
                          .combined = views.entries(task.split.combined),
                          .logits = task.logits,
                          .faults = faults};
  if (const auto& loss = task.loss) {
    params.targets = views.entries(loss->targets);
    params.loss = views.entries(loss->out);
    params.dloss = views.entries(loss->dloss);
    params.first_column = loss->first_column;
    params.ignore_index = loss->ignore_index;
    params.label_smoothing = loss->label_smoothing;
    params.z_loss = loss->z_loss;
  }
  return params;
}

template <class L>
SoftmaxGradientParams<L> params_of(const core::SoftmaxGradientTask& task, Views<L>& views) {
  const int64_t width = task.grid.columns.count;
  return {when(task.log, kLog) | views.options(),
          {task.grid.rows.count, row_team(width)},
          static_cast<typename L::Index>(width),
          views.grid(),
          views.chunks(task.dy),
          views.chunks(task.y),
          views.chunks(task.dx),
          views.entries(task.row_sums),
          views.entries(task.row_sums_out),
          task.scale};
}

}  // namespace

void launch(const Launcher& launcher, const core::SoftmaxTask& task) {
  launch_fitting(launcher, Family::softmax, task.grid,
                 [&](auto& views) { return params_of(task, views, launcher.faults()); });
}

void launch(const Launcher& launcher, const core::SoftmaxGradientTask& task) {
  launch_fitting(launcher, Family::softmax_gradient, task.grid,
                 [&](auto& views) { return params_of(task, views); });
}

}  // namespace mortar::cuda

#include <cfloat>
#include <cinttypes>

#include "core/stats.h"
#include "mortar/softmax.hpp"
#include "ops/ops.h"

namespace mortar::ops {
namespace {

bool choose_rule(Checker& check, const float* scale, const float* softcap, core::LogitRule& rule) {
  rule.scale = scale != nullptr ? *scale : 1;
  rule.softcap = softcap != nullptr ? *softcap : 0;
  if (!check.finite("scale", rule.scale)) return false;
  if (softcap != nullptr) {
    if (!check.positive("softcap", rule.softcap)) return false;
    rule.factor = rule.scale / rule.softcap;
    rule.gain = rule.softcap;
    return rule.scale == 0 || std::isnormal(rule.factor) ||
           check.fail(Status::out_of_range, "scale / softcap must fit in f32, got %g / %g",
                      rule.scale, rule.softcap);
  }
  // Under a scale below 1, the difference of two logits may count though it overflows.
  const float size = rule.scale == 0 ? 0 : (std::abs(rule.scale) < 1 ? 0.5F : 1);
  rule.factor = std::copysign(size, rule.scale);
  rule.gain = rule.scale == 0 ? 1 : rule.scale / rule.factor;
  return true;
}

bool lower_targets(Checker& check, const mortar_tensor* targets, int64_t first_column,
                   const Shape& rows, Lowering& lowering, core::LossStage& loss) {
  constexpr int64_t kMaxColumn = int64_t{1} << 48;  // as many as the statistics can count
  const bool valid =
      check.given("targets", targets) && check.input("targets", targets, kIndices) &&
      check.shape("targets", targets, rows) &&
      ((first_column >= 0 && first_column <= kMaxColumn) ||
       check.fail(Status::out_of_range, "first_column must be from 0 to 2^48, got %" PRId64,
                  first_column));
  if (!valid) return false;
  loss.first_column = first_column;
  lowering.bind_per_row(loss.targets, targets);
  return true;
}

bool check_record(Checker& check, const core::SoftmaxTask& task, const core::RowLogits& given) {
  const int64_t end = (task.loss ? task.loss->first_column : 0) + task.grid.columns.count;
  return (given.gain == task.logits.gain ||
          check.fail(Status::invalid_argument,
                     "stats must be of the call's own scale and softcap, got others")) &&
         (static_cast<double>(end) <= given.count ||
          check.fail(Status::invalid_argument,
                     "stats must cover this shard's columns, up to %" PRId64 ", got %.0f", end,
                     given.count));
}

bool check_target(Checker& check, const core::SoftmaxTask& task, int64_t row,
                  const core::RowLogits& whole) {
  const core::LossStage& loss = *task.loss;
  const int64_t target = core::load_index(loss.targets.dtype, task.grid.address(loss.targets, row));
  if (target == loss.ignore_index) return true;
  if (target < 0 || static_cast<double>(target) >= whole.count) {
    return check.fail(Status::out_of_range,
                      "targets must be ignore_index (%" PRId64
                      ") or index the row's %.0f columns, got %" PRId64,
                      loss.ignore_index, whole.count, target);
  }
  return whole.target < INFINITY || std::isnan(whole.rest) ||
         check.fail(Status::invalid_argument,
                    "stats must come from shards that were given the targets and each its "
                    "first_column, got %s with target %" PRId64,
                    std::isnan(whole.target) ? "none" : "several", target);
}

bool finish(Checker& check, Lowering& lowering, const core::SoftmaxTask& task) {
  lowering.merge_rows();
  if (!check.disjoint()) return false;
  const core::Grid& grid = task.grid;
  const core::View& stats = task.split.combined;
  for (int64_t row = 0; check.sees_values() && (stats || task.loss) && row < grid.rows.count;
       ++row) {
    const core::RowLogits whole = stats ? core::StatsRecord(grid, stats, row).logits()
                                        : core::RowLogits{static_cast<double>(grid.columns.count)};
    if ((stats && !check_record(check, task, whole)) ||
        (task.loss && !check_target(check, task, row, whole)))
      return false;
  }
  return true;
}

// For the arguments of either pass, whose logits have been checked.
template <class Args>
bool lower_loss(Checker& check, const Args& args, int64_t first_column, Named out,
                Lowering& lowering, core::SoftmaxTask& task) {
  const Shape rows = Shape::of(*args.logits).leading();
  core::LossStage& loss = task.loss.emplace();
  const bool valid =
      choose_rule(check, args.scale, args.softcap, task.logits) &&
      lower_targets(check, args.targets, first_column, rows, lowering, loss) &&
      ((args.label_smoothing >= 0 && args.label_smoothing <= 1) ||
       check.fail(Status::out_of_range, "label_smoothing must be from 0 to 1, got %g",
                  args.label_smoothing)) &&
      check.not_negative("z_loss", args.z_loss) &&
      check_stats(check, args.stats, StatsKind::softmax, rows) &&
      check.output(out.name, out.tensor, kF32, rows);
  if (!valid) return false;
  loss.ignore_index = args.ignore_index != nullptr ? *args.ignore_index : kIgnoreIndex;
  loss.label_smoothing = args.label_smoothing;
  loss.z_loss = args.z_loss;
  lowering.bind(task.x, args.logits);
  lowering.bind_per_row(loss.out, out.tensor);
  lowering.bind_records(task.split.combined, args.stats);
  return true;
}

}  // namespace

bool lower(Checker& check, const mortar_softmax_args& args, core::SoftmaxTask& task) {
  if (!check.rows("x", args.x, kFloats)) return false;
  const Shape shape = Shape::of(*args.x);
  const bool valid =
      choose_rule(check, args.scale, nullptr, task.logits) && check.option("log", args.log, 1) &&
      check_stats(check, args.stats, StatsKind::softmax, shape.leading()) &&
      check.given("out", args.out) && check.output("out", args.out, kFloats, shape, {"x"});
  if (!valid) return false;
  task.log = args.log != 0;
  Lowering lowering(task.grid, shape, shape.rank - 1);
  lowering.bind(task.x, args.x);
  lowering.bind(task.out, args.out);
  lowering.bind_records(task.split.combined, args.stats);
  return finish(check, lowering, task);
}

bool lower(Checker& check, const mortar_cross_entropy_args& args, core::SoftmaxTask& task) {
  if (!check.rows("logits", args.logits, kFloats)) return false;
  const Shape shape = Shape::of(*args.logits);
  Lowering lowering(task.grid, shape, shape.rank - 1);
  const bool valid =
      check.given("out", args.out) &&
      lower_loss(check, args, 0, {"out", args.out}, lowering, task) &&
      (args.stats == nullptr || args.stats_out == nullptr ||
       check.fail(Status::invalid_argument, "one of stats and stats_out must be null, got both")) &&
      check.output("stats_out", args.stats_out, kF32,
                   shape.leading().followed_by(MORTAR_STATS_WIDTH));
  if (!valid) return false;
  lowering.bind_records(task.split.partial, args.stats_out);
  return finish(check, lowering, task);
}

bool lower(Checker& check, const mortar_cross_entropy_backward_args& args,
           core::SoftmaxTask& task) {
  if (!check.rows("logits", args.logits, kFloats)) return false;
  const Shape shape = Shape::of(*args.logits);
  Lowering lowering(task.grid, shape, shape.rank - 1);
  const bool valid =
      lower_loss(check, args, args.first_column, {"loss", args.loss}, lowering, task) &&
      check.goes_with("first_column", args.first_column != 0, "stats", args.stats != nullptr) &&
      check.given("dloss", args.dloss) && check.input("dloss", args.dloss, kF32) &&
      check.broadcasts("dloss", args.dloss, shape.leading()) &&
      check.output("dlogits", args.dlogits, kFloats, shape, {"logits"});
  if (!valid) return false;
  if (args.dlogits != nullptr) lowering.bind_per_row(task.loss->dloss, args.dloss);
  lowering.bind(task.out, args.dlogits);
  if (args.dlogits == nullptr && args.loss == nullptr) task.grid.rows.count = 0;
  return finish(check, lowering, task);
}

bool lower_logit_stats(Checker& check, const mortar_partial_stats_args& args,
                       core::SoftmaxTask& task) {
  const Shape shape = Shape::of(*args.x);
  Lowering lowering(task.grid, shape, shape.rank - 1);
  const bool has_targets = args.targets != nullptr;
  const bool valid =
      choose_rule(check, args.scale, args.softcap, task.logits) &&
      check.goes_with("first_column", args.first_column != 0, "targets", has_targets) &&
      (!has_targets || lower_targets(check, args.targets, args.first_column, shape.leading(),
                                     lowering, task.loss.emplace()));
  if (!valid) return false;
  lowering.bind(task.x, args.x);
  lowering.bind_records(task.split.partial, args.out);
  lowering.merge_rows();
  return check.disjoint();
}

bool lower(Checker& check, const mortar_softmax_backward_args& args,
           core::SoftmaxGradientTask& task) {
  if (!check.rows("y", args.y, kFloats)) return false;
  const Shape shape = Shape::of(*args.y);
  const Shape sums = shape.leading().followed_by(1);
  task.scale = args.scale != nullptr ? *args.scale : 1;
  task.log = args.log != 0;
  const bool valid = check.finite("scale", task.scale) && check.option("log", args.log, 1) &&
                     check.given("dy", args.dy) && check.like("dy", args.dy, shape) &&
                     check.output("dx", args.dx, kFloats, shape, {"dy", "y"}) &&
                     check.input("row_sums", args.row_sums, kF32) &&
                     check.shape("row_sums", args.row_sums, sums) &&
                     check.output("row_sums_out", args.row_sums_out, kF32, sums);
  if (!valid) return false;
  Lowering lowering(task.grid, shape, shape.rank - 1);
  lowering.bind(task.dy, args.dy);
  lowering.bind(task.y, args.y);
  lowering.bind(task.dx, args.dx);
  lowering.bind_records(task.row_sums, args.row_sums);
  lowering.bind_records(task.row_sums_out, args.row_sums_out);
  lowering.merge_rows();
  if (!task.dx && !task.row_sums_out) task.grid.rows.count = 0;
  return check.disjoint();
}

}  // namespace mortar::ops

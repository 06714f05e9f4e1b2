#include "ops/ops.h"

namespace mortar::ops {
namespace {

bool take_limit(Checker& check, const char* name, const float* given, float& limit) {
  if (given != nullptr) limit = *given;
  return limit == INFINITY || check.finite(name, limit);
}

// For the arguments of either pass, with x and up.
template <class Args>
bool lower_rule(Checker& check, const Args& args, core::ActivationRule& rule) {
  if (!check.option<Activation>("kind", args.kind)) return false;
  rule = {.kind = Activation{args.kind},
          .alpha = args.alpha != nullptr ? *args.alpha : 1,
          .up_offset = args.up_offset};
  const bool has_up = args.up != nullptr;
  return check.rows("x", args.x, kFloats) && check.like("up", args.up, Shape::of(*args.x)) &&
         (rule.alpha == 1 || rule.kind == Activation::silu ||
          check.fail(Status::invalid_argument, "alpha must go with kind silu, got %s",
                     word(rule.kind))) &&
         ((rule.alpha >= 1e-6F && rule.alpha <= 1e6F) ||
          check.fail(Status::out_of_range, "alpha must be from 1e-6 to 1e6, got %g", rule.alpha)) &&
         take_limit(check, "x_limit", args.x_limit, rule.x_limit) &&
         take_limit(check, "activation_limit", args.activation_limit, rule.activation_limit) &&
         take_limit(check, "up_limit", args.up_limit, rule.up_limit) &&
         (rule.up_limit >= 0 || check.not_negative("up_limit", rule.up_limit)) &&
         check.finite("up_offset", rule.up_offset) &&
         check.goes_with("up_limit", rule.up_limit != INFINITY, "up", has_up) &&
         check.goes_with("up_offset", rule.up_offset != 0, "up", has_up);
}

}  // namespace

bool lower(Checker& check, const mortar_activate_args& args, core::RowTask& task) {
  core::ActivationStage& stage = task.activation.emplace();
  if (!lower_rule(check, args, stage.rule) || !check.option<Rounding>("rounding", args.rounding))
    return false;
  if (Rounding{args.rounding} == Rounding::before_weight) {
    return check.fail(Status::invalid_argument,
                      "rounding must be once, before_up or each_step, got before_weight");
  }
  if (DType{args.x->dtype} != DType::f32) stage.rule.rounding = Rounding{args.rounding};

  Lowering lowering(task.grid, Shape::of(*args.x), args.x->rank - 1);
  lowering.bind(task.x, args.x);
  lowering.bind(stage.up, args.up);
  if (!lower_result(check, {args.out, args.out_dtype, args.quant, args.smooth, args.float_out},
                    *args.x, {"x", "up"}, lowering, task)) {
    return false;
  }
  lowering.merge_rows();
  if (!task.quant) lowering.even_out();
  return check.disjoint();
}

bool lower(Checker& check, const mortar_activate_backward_args& args,
           core::ActivationGradientTask& task) {
  if (!lower_rule(check, args, task.rule)) return false;
  const Shape shape = Shape::of(*args.x);
  const bool valid = check.given("dy", args.dy) && check.like("dy", args.dy, shape) &&
                     check.goes_with({"dup", args.dup}, "up", args.up != nullptr) &&
                     check.output("dx", args.dx, kFloats, shape, {"x", "dy"}) &&
                     check.output("dup", args.dup, kFloats, shape, {"up", "dy"});
  if (!valid) return false;

  Lowering lowering(task.grid, shape, shape.rank - 1);
  lowering.bind(task.dy, args.dy);
  lowering.bind(task.x, args.x);
  lowering.bind(task.up, args.up);
  lowering.bind(task.dx, args.dx);
  lowering.bind(task.dup, args.dup);
  lowering.merge_rows();
  lowering.even_out();
  if (!task.dx && !task.dup) task.grid.rows.count = 0;
  return check.disjoint();
}

}  // namespace mortar::ops

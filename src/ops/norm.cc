#include "core/stats.h"
#include "ops/ops.h"

namespace mortar::ops {
namespace {

constexpr Replaceable kInputs = {"x", "residual"};

const char* name_of(NormKind kind, bool adds) {
  if (kind == NormKind::rms) return adds ? "add_rms_norm" : "rms_norm";
  if (kind == NormKind::layer) return adds ? "add_layer_norm" : "layer_norm";
  return "l2_norm";
}

bool lower_add(Checker& check, const mortar_tensor& x, const mortar_tensor* residual,
               const mortar_tensor* x_scale, Named sum, Lowering& lowering, core::RowTask& task) {
  const Shape shape = Shape::of(x);
  const bool valid = check.given("residual", residual) && check.like("residual", residual, shape) &&
                     check.beside("x_scale", x_scale, shape) && check.given(sum.name, sum.tensor) &&
                     check.output(sum.name, sum.tensor, kFloats, shape, kInputs);
  if (!valid) return false;
  if (sum.tensor->dtype != residual->dtype) {
    return check.fail(Status::unsupported_dtype, "%s must be %s as the residual is, got %s",
                      sum.name, name_of(DType{residual->dtype}), name_of(DType{sum.tensor->dtype}));
  }
  core::AddStage& add = task.add.emplace();
  lowering.bind(add.residual, residual);
  lowering.bind(add.sum, sum.tensor);
  if (x_scale != nullptr) lowering.bind(add.x_scale.emplace().view, x_scale);
  return true;
}

bool check_statistics(Checker& check, const mortar_norm_args& args, int axis) {
  if (args.mean != nullptr && NormKind{args.kind} != NormKind::layer) {
    return check.fail(Status::invalid_argument, "mean must be null, as only layer_norm has one");
  }
  Shape kept = Shape::of(*args.x);
  std::fill(kept.sizes.begin() + axis, kept.sizes.end(), 1);
  return check.output("mean", args.mean, kF32, kept) &&
         check.output("inv_std", args.inv_std, kF32, kept);
}

}  // namespace

bool lower_gate(Checker& check, const Gate& gate, NormKind kind, bool adds, const Shape& shape,
                Lowering& lowering, std::optional<core::GateStage>& stage) {
  if (!check.option<Activation>("gate_kind", gate.kind) ||
      !check.option("gate_first", gate.first, 1))
    return false;
  if (gate.tensor == nullptr) return true;
  if (kind != NormKind::rms || adds) {
    return check.fail(Status::unsupported, "gate must go with rms_norm, got %s",
                      name_of(kind, adds));
  }
  if (!check.like("gate", gate.tensor, shape)) return false;
  stage = {Activation{gate.kind}, gate.first != 0};
  lowering.bind(stage->view, gate.tensor);
  return true;
}

bool lower(Checker& check, const mortar_norm_args& args, core::RowTask& task) {
  if (!check.option<NormKind>("kind", args.kind)) return false;
  const bool adds = args.residual != nullptr || args.residual_out != nullptr;
  check.rename(name_of(NormKind{args.kind}, adds));
  int32_t axis = args.axis != nullptr ? *args.axis : -1;
  if (!check.rows("x", args.x, kFloats, axis)) return false;
  const Shape shape = Shape::of(*args.x);
  if (axis < 0) axis += shape.rank;

  Lowering lowering(task.grid, shape, axis);
  const bool valid =
      (!adds || lower_add(check, *args.x, args.residual, args.x_scale,
                          {"residual_out", args.residual_out}, lowering, task)) &&
      check.goes_with({"x_scale", args.x_scale}, "a residual", adds) &&
      lower_gate(check, {args.gate, args.gate_kind, args.gate_first}, NormKind{args.kind}, adds,
                 shape, lowering, task.gate) &&
      check.rounding(args.rounding, Rounding::before_weight) &&
      check.not_negative("eps", args.eps) && check.finite("weight_offset", args.weight_offset) &&
      check.beside("weight", args.weight, shape) && check.beside("bias", args.bias, shape) &&
      check_statistics(check, args, axis) &&
      check_stats(check, args.stats, core::stats_kind(NormKind{args.kind}), shape.first(axis)) &&
      (args.quant == nullptr || axis == shape.rank - 1 ||
       check.fail(Status::unsupported, "axis must be the last when quantising, got %d",
                  *args.axis)) &&
      lower_result(check, {args.out, args.out_dtype, args.quant, args.smooth, args.float_out},
                   *args.x, adds ? kInputs : Replaceable{"x", "gate"}, lowering, task);
  if (!valid) return false;

  core::NormStage& norm = task.norm.emplace();
  norm.kind = NormKind{args.kind};
  norm.round_before_weight = Rounding{args.rounding} == Rounding::before_weight;
  norm.eps = args.eps;
  norm.weight_offset = args.weight_offset;

  lowering.bind(task.x, args.x);
  lowering.bind(norm.weight, args.weight);
  lowering.bind(norm.bias, args.bias);
  lowering.bind(norm.mean, args.mean);
  lowering.bind(norm.inv_std, args.inv_std);
  lowering.bind_records(norm.split.combined, args.stats);
  lowering.merge_rows();
  return check.disjoint();
}

bool lower(Checker& check, const mortar_add_args& args, core::RowTask& task) {
  if (!check.rows("x", args.x, kFloats)) return false;
  Lowering lowering(task.grid, Shape::of(*args.x), args.x->rank - 1);
  lowering.bind(task.x, args.x);
  if (!lower_add(check, *args.x, args.residual, args.x_scale, {"out", args.out}, lowering, task))
    return false;
  lowering.merge_rows();
  return check.disjoint();
}

}  // namespace mortar::ops

#include "ops/ops.h"

namespace mortar::ops {
namespace {

const char* name_of(NormKind kind) {
  if (kind == NormKind::rms) return "rms_norm";
  return kind == NormKind::layer ? "layer_norm" : "l2_norm";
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

bool check_destination(Checker& check, const mortar_norm_args& args, int axis) {
  if (args.quant == nullptr) {
    return check.given("out", args.out) &&
           check.output("out", args.out, kFloats, Shape::of(*args.x), args.x);
  }
  if (args.out != nullptr) {
    return check.fail(Status::invalid_argument, "one of out and quant must be null, got both");
  }
  return axis == args.x->rank - 1 ||
         check.fail(Status::unsupported, "axis must be the last when quantising, got %d",
                    *args.axis);
}

}  // namespace

bool lower(Checker& check, const mortar_norm_args& args, core::RowTask& task) {
  if (!check.option("kind", args.kind, NormKind::l2_floor)) return false;
  check.rename(name_of(NormKind{args.kind}));
  int32_t axis = args.axis != nullptr ? *args.axis : -1;
  if (!check.rows("x", args.x, kFloats, axis)) return false;
  const Shape shape = Shape::of(*args.x);
  if (axis < 0) axis += shape.rank;

  const bool valid =
      check.rounding(args.rounding, Rounding::before_weight) &&
      check.not_negative("eps", args.eps) && check.finite("weight_offset", args.weight_offset) &&
      check.input("weight", args.weight, kFloats) &&
      check.broadcasts("weight", args.weight, shape) && check.input("bias", args.bias, kFloats) &&
      check.broadcasts("bias", args.bias, shape) && check_statistics(check, args, axis) &&
      check_destination(check, args, axis);
  if (!valid) return false;

  core::NormStage& norm = task.norm.emplace();
  norm.kind = NormKind{args.kind};
  norm.round_before_weight = Rounding{args.rounding} == Rounding::before_weight;
  norm.eps = args.eps;
  norm.weight_offset = args.weight_offset;

  Lowering lowering(task.grid, shape, axis);
  lowering.bind(task.x, args.x);
  lowering.bind(task.out, args.out);
  lowering.bind(norm.weight, args.weight);
  lowering.bind(norm.bias, args.bias);
  lowering.bind(norm.mean, args.mean);
  lowering.bind(norm.inv_std, args.inv_std);
  if (args.quant != nullptr &&
      !lower_quant(check, args.quant, *args.x, args.out_dtype, lowering, task)) {
    return false;
  }
  lowering.merge_rows();
  return check.disjoint();
}

}  // namespace mortar::ops

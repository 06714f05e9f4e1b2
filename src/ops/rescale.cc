#include <cinttypes>

#include "ops/ops.h"

namespace mortar::ops {
namespace {

// Up to it, a sum of codes fits in int32, with or without their zero point.
constexpr int64_t kMaxDepth = int64_t{1} << 23;

bool check_x(Checker& check, const mortar_rescale_args& args, const Shape& per_row) {
  const auto is_per_row = [&](const char* name, const mortar_tensor* tensor, const DTypes& dtypes) {
    return check.input(name, tensor, dtypes) && check.broadcasts(name, tensor, per_row);
  };
  return check.given("x's scale", args.x_scale) && is_per_row("x's scale", args.x_scale, kF32) &&
         is_per_row("x's zero_point", args.x_zero_point, kZeroPoints) &&
         is_per_row("x's code_sums", args.x_code_sums, {DType::int32});
}

bool check_weight(Checker& check, const mortar_rescale_args& args, const Shape& shape) {
  return check.given("weight_scale", args.weight_scale) &&
         check.beside("weight_scale", args.weight_scale, shape) &&
         check.input("weight_sums", args.weight_sums, kIndices) &&
         check.broadcasts("weight_sums", args.weight_sums, shape) &&
         check.input("weight_zero_point", args.weight_zero_point, kZeroPoints) &&
         check.broadcasts("weight_zero_point", args.weight_zero_point, shape);
}

// Each side's zero point needs the other's sums.
bool check_zero_points(Checker& check, const mortar_rescale_args& args) {
  if (!check.goes_with({"weight_zero_point", args.weight_zero_point}, "x's code_sums",
                       args.x_code_sums != nullptr)) {
    return false;
  }
  if (args.weight_zero_point != nullptr && (args.x_width < 1 || args.x_width > kMaxDepth)) {
    return check.fail(Status::out_of_range,
                      "x's width must be from 1 to 2^23 beside weight_zero_point, got %" PRId64,
                      args.x_width);
  }
  if (args.x_zero_point == nullptr || args.weight_sums != nullptr || !check.sees_values())
    return true;
  return all_elements(*args.x_zero_point, [&](const std::byte* address) {
    const double zero = core::load(DType{args.x_zero_point->dtype}, address);
    return zero == 0 || check.fail(Status::invalid_argument,
                                   "without weight_sums, x's zero point must be 0, got %g", zero);
  });
}

}  // namespace

bool lower(Checker& check, const mortar_rescale_args& args, core::RescaleTask& task) {
  if (!check.rows("product", args.product, {DType::int32})) return false;
  const Shape shape = Shape::of(*args.product);
  const bool valid = check_x(check, args, shape.leading().followed_by(1)) &&
                     check_weight(check, args, shape) && check.beside("bias", args.bias, shape) &&
                     check_zero_points(check, args) && check.given("out", args.out) &&
                     check.output("out", args.out, kFloats, shape) && check.disjoint();
  if (!valid) return false;

  Lowering lowering(task.grid, shape, shape.rank - 1);
  task.depth = args.weight_zero_point != nullptr ? args.x_width : 0;
  lowering.bind(task.product, args.product);
  lowering.bind(task.scale, args.x_scale);
  lowering.bind(task.zero_point, args.x_zero_point);
  if (args.weight_zero_point != nullptr) lowering.bind(task.code_sums, args.x_code_sums);
  lowering.bind(task.weight_scale, args.weight_scale);
  if (args.x_zero_point != nullptr) lowering.bind(task.weight_sums, args.weight_sums);
  lowering.bind(task.weight_zero_point, args.weight_zero_point);
  lowering.bind(task.bias, args.bias);
  lowering.bind(task.out, args.out);
  lowering.merge_rows();
  if (task.weight_sums.dtype == DType::int64) {  // as NumPy and PyTorch sum. The low words hold all
    task.weight_sums.dtype = DType::int32;
    task.weight_sums.dense = false;
  }
  return true;
}

}  // namespace mortar::ops

#include "core/quant_formats.h"
#include "ops/ops.h"
#include "ops/scales.h"

namespace mortar::ops {
namespace {

constexpr DTypes kScales{DType::f32, DType::fp8_e4m3, DType::fp8_e8m0};

// The scales' dtype tells which kind of format this is.
bool choose_codes(Checker& check, const mortar_dequantize_args& args, DType& codes) {
  const DType scale{args.scale->dtype};
  codes = DType{args.values->dtype};
  if (!check.goes_with({"outer_scale", args.outer_scale}, "e4m3 scales", scale == DType::fp8_e4m3))
    return false;
  if (scale == DType::f32) return true;
  const DTypes stored = scale == DType::fp8_e4m3
                            ? DTypes{DType::uint8}
                            : DTypes{DType::uint8, DType::fp8_e4m3, DType::fp8_e5m2};
  if (codes == DType::uint8) codes = DType::fp4_e2m1;
  return check.dtype("values beside scales of one byte", args.values->dtype, stored) &&
         check.goes_with({"zero_point", args.zero_point}, "f32 scales", false);
}

}  // namespace

bool lower(Checker& check, const mortar_dequantize_args& args, core::DequantizeTask& task) {
  if (!check.rows("values", args.values, core::kByteCodes) || !check.given("scale", args.scale) ||
      !check.input("scale", args.scale, kScales) || !choose_codes(check, args, task.codes)) {
    return false;
  }
  Shape shape = Shape::of(*args.values);
  if (task.codes == DType::fp4_e2m1) shape.sizes[shape.rank - 1] *= 2;
  Groups groups;
  const bool valid =
      groups.choose(check, shape, DType{args.scale->dtype}, args.group_size, args.scale_layout) &&
      (groups.padded ? groups.check_padded(check, args.scale)
                     : check.broadcasts("scale", args.scale, groups.shape)) &&
      check.input("zero_point", args.zero_point, kZeroPoints) &&
      check.broadcasts("zero_point", args.zero_point, groups.shape) &&
      check.given("out", args.out) && check.output("out", args.out, kFloats, shape);
  if (!valid) return false;

  Lowering lowering(task.grid, shape, shape.rank - 1);
  if (!lower_outer_scale(check, args.outer_scale, shape, lowering, task.outer_scale)) return false;
  task.group_size = groups.size;
  task.padded = groups.padded;
  lowering.bind(task.values, args.values);
  groups.bind(lowering, task.scale, args.scale);
  lowering.bind(task.zero_point, args.zero_point);
  lowering.bind(task.out, args.out);
  lowering.merge_rows();
  return check.disjoint();
}

}  // namespace mortar::ops

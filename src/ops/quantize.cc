#include <cinttypes>
#include <cmath>

#include "core/quant_formats.h"
#include "ops/ops.h"
#include "ops/scales.h"

namespace mortar::ops {
namespace {

using core::QuantFormat;

bool check_static_values(Checker& check, const mortar_quant& quant, const QuantFormat& format) {
  const bool fp8 = core::is_fp8(format.dtype);
  const auto usable_zero_point = [&](double zero) {
    const double min = fp8 ? 0 : format.min;
    const double max = fp8 ? 0 : format.max;
    return (zero >= min && zero <= max && zero == std::rint(zero)) ||
           check.fail(Status::out_of_range,
                      "the static zero_point must be a whole number from %g to %g, got %g", min,
                      max, zero);
  };
  if (!check_scales(check, "the static scale", quant.static_scale)) return false;
  if (quant.static_zero_point == nullptr) return usable_zero_point(0);
  return all_elements(*quant.static_zero_point, [&](const std::byte* address) {
    return usable_zero_point(core::load(DType{quant.static_zero_point->dtype}, address));
  });
}

bool check_parameters(Checker& check, const mortar_quant& quant, const QuantFormat& format,
                      const Shape& groups) {
  if (!check.output("zero_point", quant.zero_point, kZeroPoints, groups)) return false;
  if (quant.static_scale == nullptr) {
    if (quant.static_zero_point != nullptr) {
      return check.fail(Status::invalid_argument,
                        "a static zero_point must come with a static scale, got none");
    }
    return check.given("scale", quant.scale) &&
           (core::traits_of(format.scheme).centred || check.given("zero_point", quant.zero_point));
  }
  return check.input("the static scale", quant.static_scale, kF32) &&
         check.broadcasts("the static scale", quant.static_scale, groups) &&
         check.input("the static zero_point", quant.static_zero_point, kZeroPoints) &&
         check.broadcasts("the static zero_point", quant.static_zero_point, groups) &&
         (!check.sees_values() || check_static_values(check, quant, format));
}

bool check_code_sums(Checker& check, const mortar_quant& quant, int64_t group_size,
                     const Shape& groups) {
  constexpr int64_t kMaxSummed = int64_t{1} << 23;
  if (quant.code_sums == nullptr) return true;
  if (!core::is_int8(DType{quant.dtype})) {
    return check.fail(Status::invalid_argument, "code_sums must go with an integer dtype, got %s",
                      name_of(DType{quant.dtype}));
  }
  if (group_size > kMaxSummed) {
    return check.fail(Status::overflow,
                      "code_sums must be over at most 2^23 codes, to fit in int32, got %" PRId64,
                      group_size);
  }
  return check.given("values", quant.values) &&
         check.output("code_sums", quant.code_sums, {DType::int32}, groups);
}

bool check_values(Checker& check, const mortar_tensor* values, DType codes, const Shape& rows) {
  if (codes != DType::fp4_e2m1) return check.output("values", values, {codes}, rows);
  if (rows.last() % 2 != 0) {
    return check.fail(Status::invalid_shape,
                      "x must have an even width for fp4, two codes to a byte, got %" PRId64,
                      rows.last());
  }
  return check.output("values", values, {DType::uint8},
                      rows.leading().followed_by(rows.last() / 2));
}

bool check_scale(Checker& check, const mortar_tensor* scale, DType dtype, const Groups& groups) {
  if (!groups.padded) return check.output("scale", scale, {dtype}, groups.shape);
  return check.given("scale", scale) && check.output("scale", scale, {dtype}, Shape::of(*scale)) &&
         groups.check_padded(check, scale);
}

bool check_outer_values(Checker& check, const mortar_tensor& given) {
  return !check.sees_values() || all_elements(given, [&](const std::byte* address) {
    const auto scale = core::read<float>(address);
    return (scale >= core::kMinOuterScale && scale <= core::kMaxOuterScale) ||
           check.fail(Status::out_of_range, "outer_scale must be from 2^-115 to 2^117, got %g",
                      scale);
  });
}

bool lower_blocks(Checker& check, const mortar_quant& quant, const Shape& rows, Lowering& lowering,
                  core::QuantStage& stage) {
  const Scheme scheme = stage.format.scheme;
  const auto lacks = [&](const char* name, const mortar_tensor* tensor, const char* schemes) {
    return tensor == nullptr ||
           check.fail(Status::invalid_argument, "%s must go with %s, got scheme %s", name, schemes,
                      word(scheme));
  };
  const bool is_nvfp4 = core::traits_of(scheme).scale == DType::fp8_e4m3;
  if (!is_nvfp4 && !(lacks("outer_scale", quant.static_outer_scale, "NVFP4") &&
                     lacks("outer_scale", quant.outer_scale, "NVFP4"))) {
    return false;
  }
  if (!core::is_block_scaled(scheme)) return true;
  if (!lacks("a static scale", quant.static_scale, "f32 scales") ||
      !lacks("zero_point", quant.zero_point, "f32 scales")) {
    return false;
  }
  core::BlockStage& blocks = stage.blocks.emplace();
  blocks.mx = mx_rule_of(stage.format);
  if (!is_nvfp4) return true;

  const mortar_tensor* given = quant.static_outer_scale;
  const bool valid =
      check.output("outer_scale", quant.outer_scale, kF32, rows.leading().followed_by(1)) &&
      lower_outer_scale(check, given, rows, lowering, blocks.static_outer_scale) &&
      (given != nullptr ? check_outer_values(check, *given)
                        : check.given("outer_scale", quant.outer_scale));
  if (valid) lowering.bind(blocks.outer_scale, quant.outer_scale);
  return valid;
}

bool lower_split_range(Checker& check, const mortar_quantize_args& args, Lowering& lowering,
                       core::QuantStage& stage) {
  if (args.stats == nullptr) return true;
  const Shape shape = Shape::of(*args.x);
  if (stage.static_scale || stage.blocks || stage.group_size != shape.last()) {
    return check.fail(Status::invalid_argument,
                      "stats must go with one dynamic scale per row, got %s",
                      stage.static_scale ? "a static scale" : "a group_size");
  }
  if (!check_stats(check, args.stats, StatsKind::range, shape.leading())) return false;
  lowering.bind_records(stage.split.combined, args.stats);
  return true;
}

}  // namespace

bool lower_quant(Checker& check, const mortar_quant* given, const mortar_tensor& x,
                 mortar_dtype out_dtype, Lowering& lowering, core::RowTask& task) {
  mortar_quant quant;
  if (!check.read("quant", given, quant)) return false;
  core::QuantStage& stage = task.quant.emplace();
  const Shape shape = Shape::of(x);
  if (out_dtype == 0) out_dtype = x.dtype;
  stage.input_dtype = DType{out_dtype};
  if (!check.dtype("out_dtype", out_dtype, kFloats) || !choose_format(check, quant, stage.format))
    return false;

  const DType scale = core::traits_of(stage.format.scheme).scale;
  Groups groups;
  const bool valid = groups.choose(check, shape, scale, quant.group_size, quant.scale_layout) &&
                     check_values(check, quant.values, stage.format.dtype, shape) &&
                     check_scale(check, quant.scale, scale, groups) &&
                     lower_blocks(check, quant, shape, lowering, stage) &&
                     check_parameters(check, quant, stage.format, groups.shape) &&
                     check_code_sums(check, quant, groups.size, groups.shape);
  if (!valid) return false;

  stage.group_size = groups.size;
  stage.padded = groups.padded;
  lowering.bind(task.out, quant.values);
  lowering.bind(stage.static_scale, quant.static_scale);
  lowering.bind(stage.static_zero_point, quant.static_zero_point);
  groups.bind(lowering, stage.scale, quant.scale);
  lowering.bind(stage.zero_point, quant.zero_point);
  lowering.bind(stage.code_sums, quant.code_sums);
  return true;
}

bool lower_result(Checker& check, const RowResult& result, const mortar_tensor& x,
                  const Replaceable& inputs, Lowering& lowering, core::RowTask& task) {
  const Shape shape = Shape::of(x);
  if (result.quant == nullptr) {
    const bool valid = check.goes_with({"smooth", result.smooth}, "quant", false) &&
                       check.goes_with({"float_out", result.float_out}, "quant", false) &&
                       check.given("out", result.out) &&
                       check.output("out", result.out, kFloats, shape, inputs);
    if (valid) lowering.bind(task.out, result.out);
    return valid;
  }
  if (result.out != nullptr) {
    return check.fail(Status::invalid_argument, "one of out and quant must be null, got both");
  }
  if (!check.beside("smooth", result.smooth, shape) ||
      !check.output("float_out", result.float_out, kFloats, shape, inputs)) {
    return false;
  }
  const mortar_dtype seen =
      result.float_out != nullptr ? result.float_out->dtype : result.out_dtype;
  if (result.out_dtype != 0 && result.out_dtype != seen) {
    return check.fail(Status::unsupported_dtype, "float_out must be %s as out_dtype asks, got %s",
                      name_of(DType{result.out_dtype}), name_of(DType{seen}));
  }
  if (!lower_quant(check, result.quant, x, seen, lowering, task)) return false;
  lowering.bind(task.quant->smooth, result.smooth);
  if (result.float_out != nullptr)
    lowering.bind(task.quant->float_out.emplace().view, result.float_out);
  return true;
}

bool lower(Checker& check, const mortar_quantize_args& args, core::RowTask& task) {
  mortar_quant quant;
  if (!check.read("quant", args.quant, quant)) return false;
  if (quant.values == nullptr) check.rename("choose_qparams");
  if (!check.rows("x", args.x, kFloats) ||
      !check.beside("smooth", args.smooth, Shape::of(*args.x))) {
    return false;
  }
  Lowering lowering(task.grid, Shape::of(*args.x), args.x->rank - 1);
  lowering.bind(task.x, args.x);
  if (!lower_quant(check, &quant, *args.x, args.out_dtype, lowering, task) ||
      !lower_split_range(check, args, lowering, *task.quant)) {
    return false;
  }
  lowering.bind(task.quant->smooth, args.smooth);
  lowering.merge_rows();
  return check.disjoint();
}

}  // namespace mortar::ops

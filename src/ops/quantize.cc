#include <cfloat>
#include <cinttypes>
#include <cmath>

#include "core/quant_formats.h"
#include "ops/ops.h"

namespace mortar::ops {
namespace {

using core::QuantFormat;

constexpr DTypes kCodes = [] {
  DTypes all;
  for (const core::CodeRange& range : core::kCodeRanges) all.add(range.dtype);
  return all;
}();
constexpr DTypes kZeroPoints{DType::int32, DType::f32};

bool check_fp8_options(Checker& check, const mortar_quant& quant, const QuantFormat& format) {
  if (format.scheme != Scheme::symmetric) {
    return check.fail(Status::invalid_argument, "scheme must be symmetric for fp8, got %s",
                      word(format.scheme));
  }
  if (quant.quant_min != nullptr || quant.quant_max != nullptr) {
    return check.fail(Status::invalid_argument,
                      "quant_min and quant_max must go with an integer dtype, got %s",
                      name_of(format.dtype));
  }
  return true;
}

bool choose_integer_range(Checker& check, const mortar_quant& quant, QuantFormat& format) {
  const auto least = static_cast<int>(format.min);
  const auto most = static_cast<int>(format.max);
  const int min = quant.quant_min != nullptr ? *quant.quant_min : least;
  const int max = quant.quant_max != nullptr ? *quant.quant_max : most;
  if (min >= max) {
    return check.fail(Status::out_of_range, "quant_min must be below quant_max, got %d and %d", min,
                      max);
  }
  if (min < least || max > most) {
    return check.fail(Status::out_of_range,
                      "quant_min and quant_max must be from %d to %d for %s, got %d and %d", least,
                      most, name_of(format.dtype), min, max);
  }
  format.min = static_cast<float>(min);
  format.max = static_cast<float>(max);
  if (quant.static_scale != nullptr) return true;

  const bool needs_negatives = format.scheme == Scheme::torchao_no_clipping;
  if (!core::traits_of(format.scheme).centred && !needs_negatives) return true;
  if (format.dtype == DType::uint8) {
    return check.fail(Status::invalid_argument,
                      "scheme %s must have signed codes, got uint8; asymmetric suits uint8",
                      word(format.scheme));
  }
  return (max > 0 && (needs_negatives ? min < 0 : min <= 0)) ||
         check.fail(
             Status::out_of_range,
             "quant_min and quant_max must lie either side of 0 for scheme %s, got %d and %d",
             word(format.scheme), min, max);
}

// Replaces a group size of 0 by the width.
bool choose_group(Checker& check, int64_t width, int64_t& group_size) {
  if (group_size == 0) group_size = width;
  return (group_size > 0 && width % group_size == 0) ||
         check.fail(Status::invalid_shape,
                    "group_size must divide the width %" PRId64 ", got %" PRId64, width,
                    group_size);
}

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
  if (!check.output("scale", quant.scale, kF32, groups) ||
      !check.output("zero_point", quant.zero_point, kZeroPoints, groups)) {
    return false;
  }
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
  if (core::is_fp8(DType{quant.dtype})) {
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

bool lower_split_range(Checker& check, const mortar_quantize_args& args, Lowering& lowering,
                       core::QuantStage& stage) {
  if (args.stats == nullptr) return true;
  const Shape shape = Shape::of(*args.x);
  if (stage.static_scale || stage.group_size != shape.last()) {
    return check.fail(Status::invalid_argument,
                      "stats must go with one dynamic scale per row, got %s",
                      stage.static_scale ? "a static scale" : "a group_size");
  }
  if (!check_stats(check, args.stats, StatsKind::range, shape.leading())) return false;
  lowering.bind_records(stage.split.combined, args.stats);
  return true;
}

}  // namespace

bool choose_format(Checker& check, const mortar_quant& quant, QuantFormat& format) {
  if (!check.dtype("quant.dtype", quant.dtype, kCodes) ||
      !check.option<Scheme>("scheme", quant.scheme)) {
    return false;
  }
  format = core::format_of(DType{quant.dtype}, Scheme{quant.scheme});
  if (quant.eps != nullptr) format.eps = *quant.eps;
  const bool valid = check.not_negative("quant.eps", format.eps) &&
                     (core::is_fp8(format.dtype) ? check_fp8_options(check, quant, format)
                                                 : choose_integer_range(check, quant, format));
  format.fits = quant.static_scale == nullptr && core::traits_of(format.scheme).centred &&
                format.min <= -format.max;
  return valid;
}

bool check_scales(Checker& check, const char* name, const mortar_tensor* scales) {
  if (scales == nullptr || !check.sees_values()) return true;
  return all_elements(*scales, [&](const std::byte* address) {
    const auto scale = core::read<float>(address);
    return (scale >= FLT_MIN && scale <= FLT_MAX) ||
           check.fail(Status::out_of_range, "%s must be finite and at least 2^-126, got %g", name,
                      scale);
  });
}

bool lower_quant(Checker& check, const mortar_quant* given, const mortar_tensor& x,
                 mortar_dtype out_dtype, Lowering& lowering, core::RowTask& task) {
  mortar_quant quant;
  if (!check.read("quant", given, quant)) return false;
  core::QuantStage& stage = task.quant.emplace();
  const Shape shape = Shape::of(x);
  if (out_dtype == 0) out_dtype = x.dtype;
  stage.input_dtype = DType{out_dtype};
  stage.group_size = quant.group_size;

  const bool valid = check.dtype("out_dtype", out_dtype, kFloats) &&
                     choose_format(check, quant, stage.format) &&
                     choose_group(check, shape.last(), stage.group_size) &&
                     check.output("values", quant.values, {stage.format.dtype}, shape);
  if (!valid) return false;
  const Shape groups = shape.leading().followed_by(shape.last() / stage.group_size);
  if (!check_parameters(check, quant, stage.format, groups) ||
      !check_code_sums(check, quant, stage.group_size, groups)) {
    return false;
  }

  lowering.bind(task.out, quant.values);
  lowering.bind(stage.static_scale, quant.static_scale);
  lowering.bind(stage.static_zero_point, quant.static_zero_point);
  lowering.bind(stage.scale, quant.scale);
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

bool lower(Checker& check, const mortar_dequantize_args& args, core::DequantizeTask& task) {
  task.group_size = args.group_size;
  if (!check.rows("values", args.values, kCodes)) return false;
  const Shape shape = Shape::of(*args.values);
  if (!choose_group(check, shape.last(), task.group_size)) return false;
  const Shape groups = shape.leading().followed_by(shape.last() / task.group_size);
  const bool valid = check.given("scale", args.scale) && check.input("scale", args.scale, kF32) &&
                     check.broadcasts("scale", args.scale, groups) &&
                     check.input("zero_point", args.zero_point, kZeroPoints) &&
                     check.broadcasts("zero_point", args.zero_point, groups) &&
                     check.given("out", args.out) &&
                     check.output("out", args.out, kFloats, shape) && check.disjoint();
  if (!valid) return false;

  Lowering lowering(task.grid, shape, shape.rank - 1);
  lowering.bind(task.values, args.values);
  lowering.bind(task.scale, args.scale);
  lowering.bind(task.zero_point, args.zero_point);
  lowering.bind(task.out, args.out);
  lowering.merge_rows();
  return true;
}

}  // namespace mortar::ops

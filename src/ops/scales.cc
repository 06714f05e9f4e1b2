#include "ops/scales.h"

#include <bit>
#include <cfloat>
#include <cinttypes>

#include "core/quant_formats.h"
#include "mortar/quantize.hpp"

namespace mortar::ops {
namespace {

bool check_group_size(Checker& check, DType scale, int64_t size) {
  if (scale == DType::f32) {
    return size > 0 ||
           check.fail(Status::invalid_shape, "group_size must be positive, got %" PRId64, size);
  }
  return (size >= core::kMinBlockSize && size <= core::kMaxBlockSize &&
          std::has_single_bit(static_cast<uint64_t>(size))) ||
         check.fail(Status::invalid_shape,
                    "group_size must be 16, 32, 64, 128 or 256 for %s scales, got %" PRId64,
                    name_of(scale), size);
}

bool is_contiguous(const mortar_tensor& tensor) {
  int64_t step = 1;
  for (int axis = tensor.rank - 1; axis >= 0; step *= tensor.shape[axis--]) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != step) return false;
  }
  return true;
}

}  // namespace

bool Groups::choose(Checker& check, const Shape& rows, DType scale, int64_t group_size,
                    int32_t layout) {
  const int64_t width = rows.last();
  size = group_size != 0 ? group_size : core::group_size_for(scale);
  if (scale == DType::f32 && (size == 0 || size > width)) size = width;
  if (!check_group_size(check, scale, size)) return false;
  shape = rows.leading().followed_by(size == width ? 1 : core::divide_up(width, size));
  if (ScaleLayout{layout} == ScaleLayout::rows) return true;

  if (!check.option<ScaleLayout>("scale_layout", layout)) return false;
  if (scale == DType::f32 && ScaleLayout{layout} != ScaleLayout::columns) {
    return check.fail(Status::invalid_argument,
                      "scale_layout must be rows or columns for f32 scales, got %s",
                      word(ScaleLayout{layout}));
  }
  const ScaleCounts own{rows.leading().count(), shape.last()};
  const ScaleCounts room = padded_counts(ScaleLayout{layout}, own);
  padded = {ScaleLayout{layout}, own.rows, own.groups, room.rows, room.groups};
  return true;
}

bool Groups::check_padded(Checker& check, const mortar_tensor* scales) const {
  if (scales == nullptr) return true;
  const int64_t count = padded->padded_rows * padded->padded_groups;
  if (Shape::of(*scales).count() != count) {
    return check.fail(Status::invalid_shape,
                      "scale must have %" PRId64 " x %" PRId64
                      " elements in the layout %s, got shape %s",
                      padded->padded_rows, padded->padded_groups, word(padded->layout),
                      ShapeText(*scales).c_str());
  }
  return count == 0 || is_contiguous(*scales) ||
         check.fail(Status::invalid_argument,
                    "scale must be contiguous in the layout %s, got other strides",
                    word(padded->layout));
}

void Groups::bind(Lowering& lowering, core::View& view, const mortar_tensor* scales) const {
  if (!padded || scales == nullptr) return lowering.bind(view, scales);
  mortar_tensor seen{scales->data, scales->dtype, 0, {}, {}};
  if (DType{scales->dtype} == DType::f32) {  // then they are in columns
    seen = mortar_contiguous(scales->data, scales->dtype, shape.rank - 1, shape.sizes.data());
    seen.shape[seen.rank] = padded->groups;
    seen.strides[seen.rank++] = padded->padded_rows;
  }
  lowering.bind(view, &seen);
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

bool lower_outer_scale(Checker& check, const mortar_tensor* given, const Shape& rows,
                       Lowering& lowering, core::View& view) {
  if (given == nullptr) return true;
  if (!check.input("outer_scale", given, kF32)) return false;
  const bool has_column = given->rank > 0 && given->shape[given->rank - 1] == 1;
  const Shape target = has_column ? rows.leading().followed_by(1) : rows.leading();
  if (!check.broadcasts("outer_scale", given, target)) return false;
  has_column ? lowering.bind(view, given) : lowering.bind_per_row(view, given);
  return true;
}

}  // namespace mortar::ops

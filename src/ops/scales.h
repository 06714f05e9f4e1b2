// A row's groups and their scales, for the quantiser and for its inverse.
#pragma once

#include <optional>

#include "core/tasks.h"
#include "ops/checker.h"
#include "ops/lowering.h"

namespace mortar::ops {

class Groups {
 public:
  // Of rows of this shape, with scales of this dtype. A size of 0 is their usual one.
  bool choose(Checker& check, const Shape& rows, DType scale, int64_t group_size, int32_t layout);

  // That scales which have been checked in themselves lie as the layout has them.
  bool check_padded(Checker& check, const mortar_tensor* scales) const;
  void bind(Lowering& lowering, core::View& view, const mortar_tensor* scales) const;

  int64_t size;
  Shape shape;                               // [..., groups]
  std::optional<core::PaddedScales> padded;  // in any layout but rows
};

// Each static scale must be finite and have a finite reciprocal.
bool check_scales(Checker& check, const char* name, const mortar_tensor* scales);

// An optional f32 input with a number for each row, with or without a last axis of 1.
bool lower_outer_scale(Checker& check, const mortar_tensor* given, const Shape& rows,
                       Lowering& lowering, core::View& view);

}  // namespace mortar::ops

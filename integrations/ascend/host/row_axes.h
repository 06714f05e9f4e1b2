#pragma once

#include <vector>

#include "ascend/tasks.h"

namespace mortar::ascend {

// The axes of x that count rows, in the order that a kernel walks them.
class RowAxes {
 public:
  RowAxes(const mortar_tensor& x, std::vector<int32_t> axes) : x_(x), axes_(std::move(axes)) {}

  // In x's own order, without those of size 1.
  explicit RowAxes(const mortar_tensor& x) : x_(x) {
    for (int32_t axis = 0; axis < x.rank - 1; ++axis) {
      if (x.shape[axis] != 1) axes_.push_back(axis);
    }
  }

  Grid grid() const {
    Grid grid{.rows = 1, .rank = 0, .sizes = {1}};
    for (const int32_t axis : axes_) {
      grid.sizes[grid.rank++] = x_.shape[axis];
      grid.rows *= x_.shape[axis];
    }
    if (grid.rank == 0) grid.rank = 1;
    return grid;
  }

  // Of a tensor that broadcasts against x, or of none.
  Operand operand(const mortar_tensor* tensor) const {
    if (tensor == nullptr) return {};
    Operand operand{reinterpret_cast<uintptr_t>(tensor->data), tensor->dtype, {}};
    for (size_t i = 0; i < axes_.size(); ++i) {
      const int32_t own = axes_[i] - (x_.rank - tensor->rank);
      if (own >= 0 && tensor->shape[own] > 1) operand.strides[i] = tensor->strides[own];
    }
    return operand;
  }

 private:
  const mortar_tensor& x_;
  std::vector<int32_t> axes_;
};

}  // namespace mortar::ascend

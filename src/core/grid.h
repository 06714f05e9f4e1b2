// A task sees its tensors as a grid of rows and columns, each of which may span several axes.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "core/formats.h"

namespace mortar::core {

constexpr int64_t divide_up(int64_t count, int64_t size) { return (count + size - 1) / size; }

using PerAxis = std::array<int64_t, MORTAR_MAX_RANK>;

// At least one axis, walked in row-major order.
struct Axes {
  int rank = 1;
  int64_t count = 1;
  PerAxis shape = {1};

  MORTAR_HOST_DEVICE int64_t offset(const PerAxis& strides, int64_t index) const {
    int64_t total = 0;
    for (int axis = rank - 1; axis > 0; --axis) {
      if (index < shape[axis]) return total + index * strides[axis];
      total += index % shape[axis] * strides[axis];
      index /= shape[axis];
    }
    return total + index * strides[0];
  }
};

// Strides are in bytes, and 0 along an axis that is broadcast. An absent view has no dtype.
struct View {
  std::byte* data = nullptr;
  DType dtype = DType::none;
  bool dense = false;  // the columns of a row are adjacent
  PerAxis row_strides;
  PerAxis column_strides;

  MORTAR_HOST_DEVICE explicit operator bool() const { return dtype != DType::none; }
};

// Views of per-row or per-group values share the rows, and have their own number of columns.
struct Grid {
  Axes rows;
  Axes columns;

  MORTAR_HOST_DEVICE std::byte* address(const View& view, int64_t row, int64_t column = 0) const {
    return view.data + rows.offset(view.row_strides, row) +
           columns.offset(view.column_strides, column);
  }
  double load(const View& view, int64_t row, int64_t column = 0) const {
    return core::load(view.dtype, address(view, row, column));
  }
  // Does nothing for an absent view.
  void store(const View& view, int64_t row, int64_t column, double value) const {
    if (view) core::store(view.dtype, address(view, row, column), value);
  }
};

}  // namespace mortar::core

// Two views that are the alternate columns of one stretch of memory, as gpt-oss keeps x and up.
#pragma once

#include "core/grid.h"

namespace mortar::core {

// Each element of `second` lies right after that of `first`.
inline bool zips_before(const Grid& grid, const View& first, const View& second) {
  if (!first || second.dtype != first.dtype || grid.columns.rank != 1) return false;
  for (int axis = 0; axis < grid.rows.rank; ++axis)
    if (first.row_strides[axis] != second.row_strides[axis]) return false;
  const int64_t size = size_of(first.dtype);
  // Addresses are compared as numbers, since a query's data may be null.
  const auto number = [](const View& view) { return reinterpret_cast<uintptr_t>(view.data); };
  return first.column_strides[0] == 2 * size && second.column_strides[0] == 2 * size &&
         number(first) + size == number(second);
}

}  // namespace mortar::core

// Scales in the layouts that matrix products read. A row is counted as its grid counts it.
#pragma once

#include "core/features.h"
#include "core/formats.h"

namespace mortar::core {

// One row's scales, in any layout. Strides are in bytes.
struct ScaleLine {
  std::byte* first;
  int64_t step;         // within a run of four groups
  int64_t four_stride;  // between such runs

  MORTAR_HOST_DEVICE static ScaleLine even(std::byte* first, int64_t step) {
    return {first, step, 4 * step};
  }
  MORTAR_HOST_DEVICE std::byte* at(int64_t group) const {
    return first + (group >> 2) * four_stride + (group & 3) * step;
  }
};

// The scales' view starts at the first of them. That of f32 scales also has their true strides.
struct PaddedScales {
  static Stage stage() { return Stage::padded_scales; }
  ScaleLayout layout;
  int64_t rows;
  int64_t groups;
  int64_t padded_rows;
  int64_t padded_groups;
  int64_t first_row = 0;  // of the grid, where that is a band of the rows

  // The first row that has any padding, or padded_rows if none has.
  int64_t first_padded_row() const { return groups < padded_groups ? 0 : rows; }

  // `bytes` is the size of a scale.
  MORTAR_HOST_DEVICE ScaleLine line(std::byte* data, int64_t row, int64_t bytes = 1) const {
    if (layout == ScaleLayout::columns)
      return ScaleLine::even(data + row * bytes, padded_rows * bytes);
    if (layout == ScaleLayout::packed) return {data + 4 * row, 1, 4 * padded_rows};
    return {data + (row & -128) * padded_groups + (row & 31) * 16 + (row & 96) / 8, 1, 512};
  }
};

}  // namespace mortar::core

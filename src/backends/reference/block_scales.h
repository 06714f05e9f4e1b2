// The block-scaled formats and the layouts of scales, as docs/numerics.md writes them.
#pragma once

#include <algorithm>
#include <cmath>

#include "core/quant_formats.h"
#include "core/tasks.h"

namespace mortar::reference {

// ---- Layouts

inline int64_t place_of(const core::PaddedScales& padded, int64_t r, int64_t k) {
  if (padded.layout == ScaleLayout::columns) return k * padded.padded_rows + r;
  if (padded.layout == ScaleLayout::packed) return 4 * (k / 4 * padded.padded_rows + r) + k % 4;
  return 512 * (r / 128 * (padded.padded_groups / 4) + k / 4) + 16 * (r % 32) + 4 * (r % 128 / 32) +
         k % 4;
}

inline std::byte* scale_address(const core::Grid& grid, const core::View& scale,
                                const std::optional<core::PaddedScales>& padded, int64_t row,
                                int64_t group) {
  return padded ? scale.data + place_of(*padded, row, group) * size_of(scale.dtype)
                : grid.address(scale, row, group);
}

// The row's own, and with the last row that of the rows past it.
inline void zero_padding(const core::PaddedScales& padded, const core::View& scale, int64_t row) {
  const int64_t bytes = size_of(scale.dtype);
  for (int64_t r = row; r < (row == padded.rows - 1 ? padded.padded_rows : row + 1); ++r) {
    for (int64_t k = r == row ? padded.groups : 0; k < padded.padded_groups; ++k)
      std::memset(scale.data + place_of(padded, r, k) * bytes, 0, bytes);
  }
}

// ---- Codes

inline constexpr double kE2m1[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};

inline int to_e2m1(double value) {
  int code = 0;
  const double size = std::abs(value);
  for (int next = 1; next < 8; ++next) {
    const double middle = (kE2m1[next - 1] + kE2m1[next]) / 2;
    if (size > middle || (size == middle && next % 2 == 0)) code = next;
  }
  return code + (std::signbit(value) ? 8 : 0);
}

inline double load_code(const core::Grid& grid, const core::View& values, DType codes, int64_t row,
                        int64_t column) {
  if (codes != DType::fp4_e2m1) return grid.load(values, row, column);
  const int code = (static_cast<int>(grid.load(values, row, column / 2)) >> column % 2 * 4) % 16;
  return code < 8 ? kE2m1[code] : -kE2m1[code - 8];
}

// The columns come in order.
inline void store_code(const core::Grid& grid, const core::View& values, DType codes, int64_t row,
                       int64_t column, double value) {
  if (codes != DType::fp4_e2m1) return grid.store(values, row, column, value);
  const int code = std::isnan(value) ? 0 : to_e2m1(value);
  grid.store(values, row, column / 2,
             column % 2 == 0 ? code : grid.load(values, row, column / 2) + 16 * code);
}

// ---- Scales

inline double mx_scale(const core::QuantFormat& format, double peak) {
  int exponent = -127;
  if (peak > 0) {
    const double mantissa = std::scalbn(peak, -std::ilogb(peak));
    const int bits = core::range_of(format.dtype).mantissa_bits;
    exponent = std::ilogb(peak) - std::ilogb(format.max);
    if (format.scheme == Scheme::mx_rceil)
      exponent += peak > std::scalbn(double{format.max}, exponent);
    if (format.scheme == Scheme::mx_even) exponent += mantissa >= 2 - std::scalbn(1.0, -bits - 1);
    if (format.scheme == Scheme::mx_ceil) exponent += mantissa > 1;
  }
  double scale = std::scalbn(1.0, std::max(exponent, -127));
  while (scale < format.eps) scale *= 2;
  return scale;
}

// What a value is multiplied by, and NaN where the codes are blank.
struct Scaling {
  double scale;
  double inverse;
};

// The two recipes are defined by their f32 steps.
inline Scaling nvfp4_scaling(Scheme scheme, float peak, float outer) {
  const auto e4m3 = [](float value) {
    return static_cast<float>(core::round_to(DType::fp8_e4m3, value));
  };
  const float global = 1 / outer;
  if (scheme == Scheme::nvfp4) {
    const float scale = e4m3(std::clamp(peak / 6 / outer, 0x1p-6F, 448.0F));
    return {scale, global / scale};
  }
  const float scale = e4m3(std::min(global * (peak * (1.0F / 6)), 448.0F));
  return {scale, scale == 0 ? NAN : 1 / (scale * (1 / global))};
}

template <class Row>
float outer_scale_of(const core::RowTask& task, int64_t row, const Row& value) {
  const core::View& given = task.quant->blocks->static_outer_scale;
  if (given) return static_cast<float>(task.grid.load(given, row));
  float peak = 0;
  for (int64_t column = 0; column < task.grid.columns.count; ++column) {
    if (const float x = value(column); std::isfinite(x)) peak = std::max(peak, std::abs(x));
  }
  return std::max(peak / 2688, core::kMinOuterScale);
}

template <class Row>
void quantize_blocks(const core::RowTask& task, int64_t row, const Row& value) {
  const core::Grid& grid = task.grid;
  const core::QuantStage& quant = *task.quant;
  const bool is_nvfp4 = quant.blocks->is_nvfp4();
  const float outer = is_nvfp4 ? outer_scale_of(task, row, value) : 1;
  grid.store(quant.blocks->outer_scale, row, 0, outer);
  for (int64_t begin = 0; begin < grid.columns.count; begin += quant.group_size) {
    const int64_t end = std::min(begin + quant.group_size, grid.columns.count);
    float peak = 0;
    for (int64_t column = begin; column < end; ++column) {
      const float x = value(column);
      peak = std::isfinite(x) ? std::max(peak, std::abs(x)) : INFINITY;
    }
    Scaling scaling{NAN, NAN};
    if (std::isfinite(peak) && is_nvfp4) {
      scaling = nvfp4_scaling(quant.format.scheme, peak, outer);
    } else if (std::isfinite(peak)) {
      scaling.scale = mx_scale(quant.format, peak);
      scaling.inverse = 1 / scaling.scale;
    }
    core::store(quant.scale.dtype,
                scale_address(grid, quant.scale, quant.padded, row, begin / quant.group_size),
                scaling.scale);
    for (int64_t column = begin; task.out && column < end; ++column) {
      if (std::isnan(scaling.inverse) && core::is_fp8(quant.format.dtype)) {
        *grid.address(task.out, row, column) = std::byte{0x7F};
        continue;
      }
      store_code(grid, task.out, quant.format.dtype, row, column,
                 value(column) * static_cast<float>(scaling.inverse));
    }
  }
}

}  // namespace mortar::reference

#pragma once

#include <algorithm>
#include <cmath>

#include "backends/reference/block_scales.h"
#include "core/stats.h"
#include "core/tasks.h"

namespace mortar::reference {

// Quantises the row whose columns `unrounded` gives. The schemes are defined by their f32 steps.
template <class Row>
void quantize(const core::RowTask& task, int64_t row, const Row& unrounded) {
  const core::Grid& grid = task.grid;
  const core::QuantStage& quant = *task.quant;
  const auto value = [&](int64_t column) {
    const double x = core::round_to(quant.input_dtype, unrounded(column));
    return static_cast<float>(quant.smooth ? x * grid.load(quant.smooth, row, column) : x);
  };
  if (quant.padded) zero_padding(*quant.padded, quant.scale, row);
  if (quant.blocks) return quantize_blocks(task, row, value);
  for (int64_t group = 0; group * quant.group_size < grid.columns.count; ++group) {
    const int64_t begin = group * quant.group_size;
    const int64_t end = std::min(begin + quant.group_size, grid.columns.count);
    core::RowRange range{0, 0};
    for (int64_t column = begin; column < end; ++column) {
      const float x = value(column);
      range = core::combined(range, {x, x});
    }
    if (quant.split.partial) return core::StatsRecord(grid, quant.split.partial, row).store(range);
    if (quant.split.combined) {
      range = core::combined(range, core::StatsRecord(grid, quant.split.combined, row).range());
    }
    core::QParams params = core::choose_qparams(quant.format, range.lo, range.hi);
    const float chosen_scale = params.scale;
    if (quant.static_scale) {
      const double zero =
          quant.static_zero_point ? grid.load(quant.static_zero_point, row, group) : 0;
      params = {static_cast<float>(grid.load(quant.static_scale, row, group)),
                static_cast<float>(zero)};
    }
    grid.store(quant.scale, row, group, std::isnan(chosen_scale) ? chosen_scale : params.scale);
    grid.store(quant.zero_point, row, group, params.zero_point);
    double sum = 0;
    for (int64_t column = begin; task.out && column < end; ++column) {
      const double code = core::encode(quant.format, params, value(column));
      grid.store(task.out, row, column, code);
      sum += code;
    }
    grid.store(quant.code_sums, row, group, sum);
  }
}

inline void dequantize(const core::DequantizeTask& task, int64_t row) {
  const core::Grid& grid = task.grid;
  const double outer = task.outer_scale ? grid.load(task.outer_scale, row) : 1;
  for (int64_t column = 0; column < grid.columns.count; ++column) {
    const int64_t group = column / task.group_size;
    const double zero_point = task.zero_point ? grid.load(task.zero_point, row, group) : 0;
    const double steps = load_code(grid, task.values, task.codes, row, column) - zero_point;
    const double scale =
        core::load(task.scale.dtype, scale_address(grid, task.scale, task.padded, row, group));
    grid.store(task.out, row, column, steps * scale * outer);
  }
}

inline void rescale(const core::RescaleTask& task, int64_t row) {
  const core::Grid& grid = task.grid;
  for (int64_t column = 0; column < grid.columns.count; ++column) {
    const auto of = [&](const core::View& view) { return view ? grid.load(view, row, column) : 0; };
    const double zero = of(task.zero_point);
    const double weight_zero = of(task.weight_zero_point);
    const double steps = of(task.product) - zero * of(task.weight_sums) -
                         weight_zero * of(task.code_sums) +
                         static_cast<double>(task.depth) * zero * weight_zero;
    const double y = steps * of(task.scale) * of(task.weight_scale);
    grid.store(task.out, row, column, task.bias ? y + of(task.bias) : y);
  }
}

}  // namespace mortar::reference

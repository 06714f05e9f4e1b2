#include "backends/cpu/quantize.h"

#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "backends/cpu/block_scales.h"
#include "backends/cpu/pipelines.h"

namespace mortar::cpu {
namespace {

constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

int64_t groups_in(const Block& block, int64_t group_size) {
  return block.extent.rows * core::divide_up(block.extent.columns, group_size);
}

// Calls visit(address, index among the block's groups) for a per-group view.
template <class Visit>
void for_each_parameter(const core::Grid& grid, const core::View& view, const Block& group_block,
                        int64_t group_size, const Visit visit) {
  const int64_t rows = group_block.extent.rows;
  const int64_t groups = core::divide_up(group_block.extent.columns, group_size);
  const int64_t row_stride = view.row_strides[grid.rows.rank - 1];
  const int64_t group_stride = view.column_strides[0];
  std::byte* first = grid.address(view, group_block.row, group_block.column / group_size);
  const auto walk = [&](int64_t step) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t group = 0; group < groups; ++group) {
        visit(first + row * row_stride + group * step, row * groups + group);
      }
    }
  };
  // A step that the compiler can see lets it vectorise the common case.
  group_stride == sizeof(float) ? walk(sizeof(float)) : walk(group_stride);
}

// Parameters are f32 or int32. An absent view reads as zeros, and takes nothing.
void load_parameters(const core::Grid& grid, const core::View& view, const Block& group_block,
                     int64_t group_size, float* values) {
  if (!view) {
    std::fill_n(values, groups_in(group_block, group_size), 0);
    return;
  }
  const bool whole = view.dtype == DType::int32;
  for_each_parameter(grid, view, group_block, group_size, [=](const std::byte* address, int64_t i) {
    values[i] =
        whole ? static_cast<float>(core::read<int32_t>(address)) : core::read<float>(address);
    if (std::isnan(values[i])) values[i] = kNaN;
  });
}

void store_parameters(const core::Grid& grid, const core::View& view, const Block& group_block,
                      int64_t group_size, const float* values) {
  if (!view) return;
  const bool whole = view.dtype == DType::int32;
  for_each_parameter(grid, view, group_block, group_size, [=](std::byte* address, int64_t i) {
    whole ? core::write(address, static_cast<int32_t>(values[i])) : core::write(address, values[i]);
  });
}

core::RowRange range_at(const Ranges& ranges, int64_t i) {
  const auto lowest = std::bit_cast<float>(ranges.bits[2 * i + 1]);
  return {lowest > 0 ? 0 : lowest, std::bit_cast<float>(ranges.bits[2 * i])};
}

void encode_one(const Kernels& kernels, const core::QuantFormat& format, const Tile& x,
                const Tile& codes, Extent extent, core::QParams qparams) {
  GroupParams params;
  params.scale[0] = qparams.scale;
  params.zero_point[0] = qparams.zero_point;
  kernels.encode(x, codes, extent, extent.columns, params, format);
}

// These two code up to a tile of one group. Some CPUs take a hundred times as long to multiply a
// subnormal, so a tiny group is scaled up in f64 with its scale, which leaves its codes as they
// are.
void encode_tiny(const Kernels& kernels, const core::QuantFormat& format, const Tile& x,
                 const Tile& codes, Extent extent, core::QParams params) {
  constexpr float kGain = 0x1p100F;
  const core::RowStatistics gain{0, kGain};
  Scratch<> scratch;
  const Tile larger = scratch.tile(x.dtype, extent.columns);  // which is never f16
  kernels.normalize_in_f64(x, larger, extent, &gain, {});
  // From this scale up, every code is that of zero.
  params.scale = std::min(params.scale, 0x1p-40F) * kGain;
  encode_one(kernels, format, larger, codes, extent, params);
}

void encode_non_finite(const Kernels& kernels, const core::QuantFormat& format, const Tile& x,
                       const Tile& codes, Extent extent, core::QParams params) {
  std::byte stored[sizeof(double)] = {};
  core::store(codes.dtype, stored, core::encode(format, params, kNaN));
  const std::byte of_nan = stored[0];
  if (std::isnan(params.scale)) {
    std::fill_n(codes.data, extent.columns, of_nan);
    return;
  }
  Scratch<> values;
  const Tile wide = values.tile(DType::f32, extent.columns);
  kernels.convert(x, wide, extent);
  encode_one(kernels, format, wide, codes, extent, params);
  std::byte* to = codes.data;
  for (int64_t i = 0; i < extent.columns; ++i)
    to[i] = std::isnan(values.floats[i]) ? of_nan : to[i];
}

}  // namespace

void encode(const Kernels& kernels, const core::QuantFormat& format, const Tile& x,
            const Tile& codes, Extent extent, int64_t group_size, const GroupParams& params,
            RareGroups rare) {
  const uint64_t either = rare.non_finite | rare.tiny;
  if (either == 0) return kernels.encode(x, codes, extent, group_size, params, format);
  const int64_t groups = extent.columns / group_size;
  const bool all_rare = either == first_bits(extent.rows * groups);
  Tile cached = codes;  // since some are written twice
  cached.streams = false;
  if (!all_rare) kernels.encode(x, cached, extent, group_size, params, format);
  for (uint64_t rest = either; rest != 0; rest &= rest - 1) {
    const int i = std::countr_zero(rest);
    const int64_t row = i / groups;
    const int64_t first = i % groups * group_size;
    auto* encoder = ((rare.tiny >> i) & 1) != 0 ? encode_tiny : encode_non_finite;
    for (int64_t column = first; column < first + group_size; column += kTileElements) {
      encoder(kernels, format, x.from(row, column), cached.from(row, column),
              {1, std::min(kTileElements, first + group_size - column)},
              {params.scale[i], params.zero_point[i]});
    }
  }
}

Quantizer::Quantizer(const Kernels& kernels, const core::RowTask& task, Source& x)
    : kernels_(kernels),
      task_(task),
      quant_(*task.quant),
      x_(x),
      // Codes that are to be summed must not be streamed, and a period of 1 has them buffered.
      out_(kernels, task.grid, task.out, quant_.code_sums ? 1 : quant_.group_size,
           should_bypass(task.grid, task.out)),
      max_elements_(std::min(x_.max_elements(), out_.max_elements())),
      blocks_(task.grid.columns.count, quant_.group_size, max_elements_) {}

void Quantizer::run(const Block& band) {
  blocks_.for_each(band, [&](const Block& group_block) {
    Ranges ranges;
    measure(group_block, ranges);
    if (quant_.split.partial) return;
    choose(group_block, ranges);
    if (task_.out) write_codes(group_block);
  });
}

void Quantizer::measure(const Block& group_block, Ranges& ranges) {
  for_each_block(group_block, x_.max_elements(), [&](const Block& block) {
    kernels_.range(x_.read(block, task_.out ? Pass::first : Pass::none), block.extent,
                   std::min(quant_.group_size, block.extent.columns),
                   block.column > group_block.column, ranges);
  });
  // A split row is one group.
  for (int64_t i = 0; quant_.split.partial && i < group_block.extent.rows; ++i) {
    core::StatsRecord(task_.grid, quant_.split.partial, group_block.row + i)
        .store(range_at(ranges, i));
  }
  for (int64_t i = 0; quant_.split.combined && i < group_block.extent.rows; ++i) {
    const core::StatsRecord others(task_.grid, quant_.split.combined, group_block.row + i);
    const core::RowRange whole = core::combined(range_at(ranges, i), others.range());
    ranges.bits[2 * i] = std::bit_cast<uint32_t>(whole.finite() ? whole.hi : kNaN);
    ranges.bits[2 * i + 1] = std::bit_cast<uint32_t>(whole.lo);
  }
}

void Quantizer::choose(const Block& group_block, const Ranges& ranges) {
  const core::Grid& grid = task_.grid;
  const int64_t size = quant_.group_size;
  const int64_t count = groups_in(group_block, size);
  rare_ = kernels_.choose(quant_.format, ranges, count, params_);

  GroupParams reported;
  if (quant_.static_scale) {
    load_parameters(grid, quant_.static_scale, group_block, size, params_.scale);
    load_parameters(grid, quant_.static_zero_point, group_block, size, params_.zero_point);
    for (int64_t i = 0; i < count; ++i) {
      reported.scale[i] = ((rare_.non_finite >> i) & 1) != 0 ? kNaN : params_.scale[i];
    }
  }
  store_parameters(grid, quant_.scale, group_block, size,
                   (quant_.static_scale ? reported : params_).scale);
  store_parameters(grid, quant_.zero_point, group_block, size, params_.zero_point);
}

void Quantizer::write_codes(const Block& group_block) {
  std::array<int32_t, kMaxGroups> sums;
  if (quant_.code_sums) sums.fill(0);
  for_each_block(group_block, max_elements_, [&](const Block& block) {
    out_.write(block, [&](const Tile& codes) {
      const int64_t size = std::min(quant_.group_size, block.extent.columns);
      encode(kernels_, quant_.format, x_.read(block, Pass::second), codes, block.extent, size,
             params_, rare_);
      if (quant_.code_sums) kernels_.sum_codes(codes, block.extent, size, sums.data());
    });
  });
  if (!quant_.code_sums) return;
  for_each_parameter(task_.grid, quant_.code_sums, group_block, quant_.group_size,
                     [&](std::byte* address, int64_t i) { core::write(address, sums[i]); });
}

void run(const Kernels& kernels, const core::DequantizeTask& task, int64_t begin, int64_t end) {
  if (task.is_block_scaled()) return dequantize_blocks(kernels, task, begin, end);
  const core::Grid& grid = task.grid;
  Reader values(kernels, grid, task.values, task.values.dtype);
  Writer out(kernels, grid, task.out, task.group_size, should_bypass(grid, task.out));
  const int64_t max_elements = std::min(values.max_elements(), out.max_elements());
  const GroupBlocks blocks(grid.columns.count, task.group_size, max_elements);
  const auto decode_groups = [&](const Block& group_block) {
    GroupParams params;
    load_parameters(grid, task.scale, group_block, task.group_size, params.scale);
    load_parameters(grid, task.zero_point, group_block, task.group_size, params.zero_point);
    for_each_block(group_block, max_elements, [&](const Block& block) {
      out.write(block, [&](const Tile& tile) {
        kernels.decode(values.read(block, Pass::only), tile, block.extent,
                       std::min(task.group_size, block.extent.columns), params);
      });
    });
  };
  for_each_band(grid, begin, end, blocks.band_rows,
                [&](const Block& band) { blocks.for_each(band, decode_groups); });
}

}  // namespace mortar::cpu

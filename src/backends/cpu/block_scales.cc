#include "backends/cpu/block_scales.h"

#include <cstring>

namespace mortar::cpu {
namespace {

Block codes_of(const Block& block, DType codes) {
  return codes == DType::fp4_e2m1 ? block.columns(block.column / 2, block.extent.columns / 2)
                                  : block;
}

// A row is cut only between groups.
int64_t max_elements_of(const core::Grid& grid, int64_t allowed) {
  allowed = std::min(allowed, kBandElements);
  return grid.columns.count <= allowed ? allowed : allowed & -core::kMaxBlockSize;
}

// Calls move(address, index among the block's scales, count) for runs of adjacent scales.
template <class Move>
void for_each_scale(const core::Grid& grid, const core::View& view,
                    const std::optional<core::PaddedScales>& padded, const Block& block,
                    int64_t group_size, const Move& move) {
  const int shift = std::countr_zero(static_cast<uint64_t>(group_size));
  const int64_t first = block.column >> shift;
  const int64_t groups = (block.extent.columns + group_size - 1) >> shift;
  for (int64_t i = 0; i < block.extent.rows; ++i) {
    const core::ScaleLine line =
        padded ? padded->line(view.data, padded->first_row + block.row + i)
               : core::ScaleLine::even(grid.address(view, block.row + i), view.column_strides[0]);
    if (line.step == 1 && line.four_stride == 4) {
      move(line.first + first, i * groups, groups);
      continue;
    }
    int64_t done = 0;
    for (; line.step == 1 && first % 4 == 0 && done + 4 <= groups; done += 4)
      move(line.at(first + done), i * groups + done, 4);
    for (; done < groups; ++done) move(line.at(first + done), i * groups + done, 1);
  }
}

}  // namespace

BlockQuantizer::BlockQuantizer(const Kernels& kernels, const core::RowTask& task, Source& x)
    : kernels_(kernels),
      task_(task),
      quant_(*task.quant),
      x_(x),
      // A unit of fp4 is too short to stream.
      out_(kernels, task.grid, task.out, core::kMaxBlockSize,
           core::is_fp8(task.out.dtype) && should_bypass(task.grid, task.out)),
      max_elements_(max_elements_of(task.grid, std::min(x.max_elements(), out_.max_elements()))) {}

void BlockQuantizer::run(const Block& band) {
  if (quant_.blocks->is_nvfp4()) choose_outer_scales(band);
  for_each_block(band, max_elements_, [&](const Block& block) {
    uint8_t scales[kMaxBlockScales];
    out_.write(codes_of(block, quant_.format.dtype), [&](const Tile& codes) {
      kernels_.blocks.encode(x_.read(block, Pass::only), codes, block.extent, quant_, outer_scales_,
                             scales);
    });
    for_each_scale(
        task_.grid, quant_.scale, quant_.padded, block, quant_.group_size,
        [&](std::byte* to, int64_t i, int64_t count) { std::memcpy(to, scales + i, count); });
  });
}

void BlockQuantizer::choose_outer_scales(const Block& band) {
  const core::Grid& grid = task_.grid;
  const auto& [mx, given, chosen] = *quant_.blocks;
  if (!given) {
    std::fill_n(outer_scales_, band.extent.rows, 0);
    for_each_block(band, x_.max_elements(), [&](const Block& block) {
      kernels_.blocks.finite_peaks(x_.read(block, Pass::none), block.extent, outer_scales_);
    });
  }
  for (int64_t i = 0; i < band.extent.rows; ++i) {
    float& outer = outer_scales_[i];
    outer =
        given ? core::read<float>(grid.address(given, band.row + i)) : core::outer_scale_for(outer);
    if (chosen) core::write(grid.address(chosen, band.row + i), outer);
  }
}

void dequantize_blocks(const Kernels& kernels, const core::DequantizeTask& task, int64_t begin,
                       int64_t end) {
  const core::Grid& grid = task.grid;
  Reader values(kernels, grid, task.values, task.values.dtype);
  Writer out(kernels, grid, task.out, core::kMaxBlockSize, should_bypass(grid, task.out));
  const int64_t allowed = std::min(values.max_elements(), out.max_elements());
  for_each_block(grid, begin, end, max_elements_of(grid, allowed), [&](const Block& block) {
    uint8_t scales[kMaxBlockScales];
    for_each_scale(grid, task.scale, task.padded, block, task.group_size,
                   [&](const std::byte* from, int64_t i, int64_t count) {
                     std::memcpy(scales + i, from, count);
                   });
    float outer_scales[kTileRows];
    for (int64_t i = 0; i < block.extent.rows; ++i) {
      outer_scales[i] =
          task.outer_scale ? canonical_f32(grid.load(task.outer_scale, block.row + i)) : 1;
    }
    out.write(block, [&](const Tile& tile) {
      kernels.blocks.decode(values.read(codes_of(block, task.codes), Pass::only), tile,
                            block.extent, task, outer_scales, scales);
    });
  });
}

void zero_padding(const core::PaddedScales& padded, const core::View& scale, int64_t begin,
                  int64_t end) {
  if (begin == end) return;
  const int64_t bytes = size_of(scale.dtype);
  for (int64_t row = std::max(begin, padded.first_padded_row()); row < end; ++row) {
    const core::ScaleLine line = padded.line(scale.data, row);
    for (int64_t group = padded.groups; group < padded.padded_groups; ++group) *line.at(group) = {};
  }
  for (int64_t row = padded.rows; end == padded.rows && row < padded.padded_rows; ++row) {
    const core::ScaleLine line = padded.line(scale.data, row, bytes);
    const bool in_fours = padded.layout != ScaleLayout::columns;
    for (int64_t group = 0; group < padded.padded_groups; group += in_fours ? 4 : 1) {
      in_fours || bytes == 4 ? core::write(line.at(group), uint32_t{0})
                             : core::write(line.at(group), uint8_t{0});
    }
  }
}

}  // namespace mortar::cpu

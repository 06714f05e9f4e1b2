#include "backends/cpu/quantize.h"

#include <cmath>
#include <limits>

#include "backends/cpu/pipelines.h"

namespace mortar::cpu {
namespace {

constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

float value_of(DType dtype, uint32_t bits) {
  if (dtype == DType::f16) {
    return static_cast<float>(static_cast<double>(core::F16{static_cast<uint16_t>(bits)}));
  }
  return std::bit_cast<float>(dtype == DType::bf16 ? bits << 16 : bits);
}

core::QParams choose_for(const core::Codebook& book, DType dtype, RangeBits range) {
  const float lowest = value_of(dtype, range.lowest);
  return core::choose_qparams(book, std::signbit(lowest) ? lowest : 0,
                              value_of(dtype, range.highest));
}

}  // namespace

QuantizerInput::QuantizerInput(const Kernels& kernels, const core::RowTask& task, Reader& x,
                               Normalizer* norm)
    : kernels_(kernels),
      task_(task),
      x_(x),
      norm_(norm),
      smooth_(kernels, task.grid, task.quant->smooth,
              task.quant->smooth.dtype == task.quant->input_dtype ? task.quant->input_dtype
                                                                  : DType::f32),
      dtype_(task.quant->smooth ? DType::f32 : task.quant->input_dtype),
      plain_(norm == nullptr && !task.quant->smooth && dtype_ == task.x.dtype),
      held_(!plain_ && task.grid.columns.count * size_of(dtype_) <= decltype(scratch_)::kBytes) {}

int64_t QuantizerInput::reach() const {
  if (plain_) return x_.reach();
  return held_ ? task_.grid.columns.count : kTileElements;
}

void QuantizerInput::begin(const Block& band) {
  if (!held_) return;
  for_each_block(band, kTileElements, [&](const Block& block) { produce(block, read(block)); });
}

Tile QuantizerInput::read(const Block& block) {
  if (plain_) return x_.read(block);
  if (held_) return scratch_.tile(dtype_, task_.grid.columns.count).from(0, block.column);
  const Tile tile = scratch_.tile(dtype_, block.extent.columns);
  produce(block, tile);
  return tile;
}

void QuantizerInput::round(const Block& block, const Tile& out) {
  if (norm_ != nullptr) return norm_->apply(block, out);
  kernels_.convert(x_.read_last(block), out, block.extent);
}

void QuantizerInput::produce(const Block& block, const Tile& out) {
  if (!task_.quant->smooth) return round(block, out);
  Scratch<> scratch;
  Tile rounded = scratch.tile(task_.quant->input_dtype, block.extent.columns);
  if (norm_ == nullptr && rounded.dtype == task_.x.dtype) {
    rounded = x_.read_last(block);
  } else {
    round(block, rounded);
  }
  // Smoothing is a weight on rows that are left as they are.
  std::array<RowScale, kTileRows> identity;
  std::fill_n(identity.begin(), block.extent.rows, RowScale{0, 1, -0.0F});
  kernels_.normalize(rounded, out, block.extent, identity.data(), {smooth_.read(block)});
}

Quantizer::Quantizer(const Kernels& kernels, const core::RowTask& task, Reader& x, Normalizer* norm)
    : kernels_(kernels),
      task_(task),
      quant_(*task.quant),
      spans_(task.grid.columns.count, quant_.group_size),
      input_(kernels, task, x, norm),
      out_(kernels, task.grid, task.out, false) {}

void Quantizer::run(const Block& band) {
  input_.begin(band);
  for_each_block(band, spans_.columns, [&](const Block& span) {
    const int64_t groups = span.extent.columns / quant_.group_size;
    choose(span, groups);
    if (!task_.out) return;
    for_each_block(span, kTileElements, [&](const Block& block) {
      out_.write(block, [&](const Tile& codes) { encode(block, groups, codes); });
    });
  });
}

void Quantizer::choose(const Block& span, int64_t groups) {
  std::array<RangeBits, GroupSpans::kMostGroups> ranges;
  std::fill_n(ranges.begin(), span.extent.rows * groups, RangeBits{});
  for_each_block(span, input_.reach(), [&](const Block& block) {
    kernels_.range(task_.out ? input_.read(block) : input_.read_last(block), block.extent,
                   std::min(quant_.group_size, block.extent.columns), ranges.data());
  });

  const core::Grid& grid = task_.grid;
  const int64_t first_group = span.column / quant_.group_size;
  non_finite_ = 0;
  for (int64_t row = span.row, i = 0; row < span.row + span.extent.rows; ++row) {
    for (int64_t group = first_group; group < first_group + groups; ++group, ++i) {
      const core::QParams chosen = choose_for(quant_.book, input_.dtype(), ranges[i]);
      const bool finite = !std::isnan(chosen.scale);
      if (!finite) non_finite_ |= uint64_t{1} << i;
      params_[i] = quant_.static_scale ? quant_.static_params(grid, row, group) : chosen;
      grid.store(quant_.scale, row, group, finite ? params_[i].scale : kNaN);
      grid.store(quant_.zero_point, row, group, params_[i].zero_point);
    }
  }
}

void Quantizer::encode(const Block& block, int64_t groups, const Tile& codes) {
  const Tile x = input_.read_last(block);
  const int64_t group_size = std::min(quant_.group_size, block.extent.columns);
  kernels_.encode(x, codes, block.extent, group_size, params_.data(), quant_.book);
  for (uint64_t left = non_finite_; left != 0; left &= left - 1) {
    const int i = std::countr_zero(left);
    const int64_t row = i / groups;
    const int64_t first = i % groups * group_size;
    for (int64_t column = first; column < first + group_size; ++column) {
      const auto value = static_cast<float>(core::load(x.dtype, x.from(row, column).data));
      core::store(codes.dtype, codes.from(row, column).data,
                  core::encode(quant_.book, params_[i], std::isnan(value) ? kNaN : value));
    }
  }
}

void run(const Kernels& kernels, const core::DequantizeTask& task, int64_t begin, int64_t end) {
  const core::Grid& grid = task.grid;
  const GroupSpans spans(grid.columns.count, task.group_size);
  Reader values(kernels, grid, task.values, task.values.dtype);
  Writer out(kernels, grid, task.out, false);
  const auto parameter = [&](const core::View& view, int64_t row, int64_t group) {
    const auto value = static_cast<float>(view ? grid.load(view, row, group) : 0);
    return std::isnan(value) ? kNaN : value;
  };
  const auto decode_span = [&](const Block& span) {
    std::array<core::QParams, GroupSpans::kMostGroups> params;
    const int64_t first_group = span.column / task.group_size;
    const int64_t end_group = first_group + span.extent.columns / task.group_size;
    for (int64_t row = span.row, i = 0; row < span.row + span.extent.rows; ++row) {
      for (int64_t group = first_group; group < end_group; ++group, ++i) {
        params[i] = {parameter(task.scale, row, group), parameter(task.zero_point, row, group)};
      }
    }
    for_each_block(span, kTileElements, [&](const Block& block) {
      out.write(block, [&](const Tile& tile) {
        kernels.decode(values.read_last(block), tile, block.extent,
                       std::min(task.group_size, block.extent.columns), params.data());
      });
    });
  };
  for_each_band(grid, begin, end, spans.band_rows,
                [&](const Block& band) { for_each_block(band, spans.columns, decode_span); });
}

}  // namespace mortar::cpu

#include "backends/cpu/norm.h"

#include <bit>

namespace mortar::cpu {
namespace {

DType affine_dtype(const core::NormStage& norm, DType narrow) {
  const auto fits = [&](const core::View& view) { return !view || view.dtype == narrow; };
  return fits(norm.weight) && fits(norm.bias) ? narrow : DType::f32;
}

}  // namespace

Normalizer::Normalizer(const Kernels& kernels, const core::Grid& grid, const core::NormStage& norm,
                       Source& x, DType out)
    : kernels_(kernels),
      grid_(grid),
      norm_(norm),
      x_(x),
      out_(out),
      narrow_(narrow_dtype({x.dtype, out, norm.weight.dtype})),
      weight_(kernels, grid, norm.weight, affine_dtype(norm, narrow_)),
      bias_(kernels, grid, norm.bias, affine_dtype(norm, narrow_)),
      rule_(norm, grid.columns.count),
      may_cancel_(norm.bias && grid.columns.count < core::kMinWidthWithBias) {}

void Normalizer::sum(const Block& band, float pivot, Moments* moments) {
  std::fill_n(moments, band.extent.rows, Moments{});
  for_each_block(band, x_.max_elements(), [&](const Block& block) {
    kernels_.moments(x_.read(block, norm_.split.partial ? Pass::none : Pass::first), block.extent,
                     norm_.kind == NormKind::layer, pivot, moments);
  });
}

bool Normalizer::is_zero(const Block& row) {
  Ranges range;
  for_each_block(row, x_.max_elements(), [&](const Block& block) {
    kernels_.range(x_.read(block, Pass::none), block.extent, block.extent.columns, block.column > 0,
                   range);
  });
  return std::bit_cast<float>(range.bits[0]) == 0 && std::bit_cast<float>(range.bits[1]) == 0;
}

core::RowMoments Normalizer::moments_in_f64(int64_t row) const {
  return core::moments_of(norm_.kind, grid_.columns.count,
                          [&](int64_t column) { return x_.element(row, column); });
}

// The first pivot is 0, which suits most activations and so saves them a pass.
bool Normalizer::refine(const Block& row, RowVariance& variance) {
  for (int pass = 0; !variance.is_centred(); ++pass) {
    const auto nearer = static_cast<float>(variance.pivot + variance.offset);
    if (nearer == variance.pivot) break;
    if (pass == 2) return false;
    Moments moments;
    sum(row, nearer, &moments);
    variance = rule_.variance_of(nearer, moments);
  }
  return variance.is_in_range() || (variance.value == 0 && is_zero(row));
}

bool Normalizer::try_scale_in_f32(const RowVariance& variance, int64_t i) {
  return !may_cancel_ && rule_.try_scale_in_f32(variance, scales_[i], statistics_[i]);
}

bool Normalizer::try_scale_in_f32(const core::RowMoments& given, int64_t i) {
  return !may_cancel_ && rule_.try_scale_in_f32(given, scales_[i], statistics_[i]);
}

void Normalizer::scale_in_f64(const core::RowMoments& moments, int64_t i) {
  f64_rows_ |= uint64_t{1} << i;
  statistics_[i] = core::RowStatistics::of(norm_, moments);
}

void Normalizer::measure_here(const Block& band) {
  if (band.row != summed_row_) sum(band, 0, moments_.data());
  const uint64_t left_over = kernels_.try_scale_in_f32(rule_, moments_.data(), band.extent.rows,
                                                       scales_.data(), statistics_.data());
  for (int64_t i = 0; (left_over != 0 || may_cancel_) && i < band.extent.rows; ++i) {
    if (((left_over >> i) & 1) == 0 && !may_cancel_) continue;
    const Block row = row_of(grid_, band, i);
    RowVariance variance = rule_.variance_of(0, moments_[i]);
    if (!refine(row, variance) || !try_scale_in_f32(variance, i))
      scale_in_f64(moments_in_f64(row.row), i);
  }
}

void Normalizer::measure_shard(const Block& band) {
  sum(band, 0, moments_.data());
  const double width = rule_.width;
  for (int64_t i = 0; i < band.extent.rows; ++i) {
    const Block row = row_of(grid_, band, i);
    RowVariance variance = rule_.variance_of(0, moments_[i]);
    core::StatsRecord(grid_, norm_.split.partial, row.row)
        .store(core::tag_of(core::stats_kind(norm_.kind)),
               refine(row, variance) ? core::RowMoments{width, variance.pivot + variance.offset,
                                                        variance.value * width}
                                     : moments_in_f64(row.row));
  }
}

void Normalizer::begin(const Block& band) {
  x_.begin(band);
  if (norm_.split.partial) return measure_shard(band);
  f64_rows_ = 0;
  if (!norm_.split.combined) measure_here(band);
  if (!norm_.split.combined && !norm_.mean && !norm_.inv_std) return;
  for (int64_t i = 0; i < band.extent.rows; ++i) {
    const int64_t row = row_of(grid_, band, i).row;
    if (norm_.split.combined) {
      const core::RowMoments given = core::StatsRecord(grid_, norm_.split.combined, row).moments();
      if (!try_scale_in_f32(given, i)) scale_in_f64(given, i);
    }
    statistics_[i].store(grid_, norm_, row);
  }
}

void Normalizer::write(const Block& block, const Tile& out) {
  if (f64_rows_ == 0) return write_fast_path(block, out, scales_.data());
  for (int64_t i = 0; i < block.extent.rows; ++i) {
    const Block row = row_of(grid_, block, i);
    if (((f64_rows_ >> i) & 1) == 0) {
      write_fast_path(row, out.from(i, 0), &scales_[i]);
      continue;
    }
    const core::NormedRow normed{grid_, norm_, x_.dtype, row.row, statistics_[i]};
    for (int64_t column = 0; column < block.extent.columns; ++column) {
      const int64_t at = block.column + column;
      core::store(out.dtype, out.from(i, column).data, normed(at, x_.element(row.row, at)));
    }
  }
}

// In 16 bits the arithmetic takes as long as memory does, and there is nothing to gain.
void Normalizer::write_and_look_ahead(const Block& band, const Tile& out) {
  if (narrow_ != DType::f32 || f64_rows_ != 0 || norm_.split.combined) {
    return write(band, out);
  }
  const Block next{band.row + band.extent.rows, 0, band.extent};
  Tile x = x_.read(band, Pass::second);
  x.prefetch_offset += x.stride * band.extent.rows;
  std::fill_n(moments_.begin(), band.extent.rows, Moments{});
  kernels_.normalize_and_sum(x, out, band.extent, scales_.data(), affine(band),
                             x_.read(next, Pass::first), norm_.kind == NormKind::layer,
                             moments_.data());
  summed_row_ = next.row;
}

Affine Normalizer::affine(const Block& block) {
  return {weight_.read(block, Pass::none), bias_.read(block, Pass::none), norm_.weight_offset,
          norm_.round_before_weight};
}

void Normalizer::write_fast_path(const Block& block, const Tile& out, const RowScale* scales) {
  const Tile x = x_.read(block, Pass::second);
  const Affine operands = affine(block);
  write_through(kernels_, narrow_, out, block.extent, [&](const Tile& native) {
    kernels_.normalize(x, native, block.extent, scales, operands);
  });
}

}  // namespace mortar::cpu

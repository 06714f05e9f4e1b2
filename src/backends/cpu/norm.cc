#include "backends/cpu/norm.h"

#include <cmath>
#include <span>

namespace mortar::cpu {
namespace {

DType affine_dtype(const core::NormStage& norm, DType narrow) {
  const auto fits = [&](const core::View& view) { return !view || view.dtype == narrow; };
  return fits(norm.weight) && fits(norm.bias) ? narrow : DType::f32;
}

// f32 sums would find such a row out of range, however they rounded.
bool is_extreme(const core::RowMoments& row) {
  const double mean_square = row.mean * row.mean + row.squares / row.count;
  return mean_square < core::kTiny / 2 || !std::isfinite(mean_square);
}

}  // namespace

Normalizer::Normalizer(const Kernels& kernels, const core::Grid& grid, const core::NormStage& norm,
                       Source& x, DType out, DType counts_as)
    : kernels_(kernels),
      grid_(grid),
      norm_(norm),
      x_(x),
      out_(out),
      rounds_to_(!norm.round_before_weight ? DType::none
                                           : (counts_as != DType::none ? counts_as : x.dtype)),
      narrow_(narrow_dtype({x.dtype, out, norm.weight.dtype})),
      weight_(kernels, grid, norm.weight, affine_dtype(norm, narrow_)),
      bias_(kernels, grid, norm.bias, affine_dtype(norm, narrow_)),
      rule_(norm, grid.columns.count),
      across_rows_(out != DType::none && grid.columns.count < kMinWideRow) {}

void Normalizer::sum(const Block& rows, float pivot, Moments* moments) {
  std::fill_n(moments, rows.extent.rows, Moments{});
  for_each_block(rows, x_.max_elements(), [&](const Block& block) {
    kernels_.moments(x_.read(block, norm_.split.partial ? Pass::none : Pass::first), block.extent,
                     norm_.kind == NormKind::layer, pivot, moments);
  });
}

// About a row's first value, f64 loses few bits to cancellation, and none of a constant row's.
void Normalizer::sum_in_f64(const Block& rows, core::RowMoments* moments) {
  const bool centre = norm_.kind == NormKind::layer;
  std::array<PivotedSums, kTileRows> sums;
  for_each_block(rows, x_.max_elements(), [&](const Block& block) {
    const Tile x = x_.read(block, Pass::none);
    for (int64_t i = 0; block.column == 0 && i < block.extent.rows; ++i) {
      const double first = centre ? core::load(x.dtype, x.row<std::byte>(i)) : 0;
      sums[i] = {std::isfinite(first) ? first : 0, 0, 0};
    }
    kernels_.sum_in_f64(x, block.extent, centre, sums.data());
  });
  for (int64_t i = 0; i < rows.extent.rows; ++i) {
    const double offset = sums[i].sum * rule_.inverse_width;
    moments[i] = {rule_.width, sums[i].pivot + offset, sums[i].squares - offset * sums[i].sum};
  }
}

// The first pivot is 0, which suits most activations and so saves them a pass. Returns false for a
// row whose sums need f64.
bool Normalizer::refine(const Block& row, RowVariance& variance) {
  constexpr double kMaxOffsetSquared = 0x1p16;  // over the variance, which is noise past this
  if (!variance.is_in_range()) return false;
  if (variance.is_centred()) return true;
  if (variance.offset * variance.offset > kMaxOffsetSquared * variance.value) return false;
  const auto mean = static_cast<float>(variance.offset);
  Moments moments;
  sum(row, mean, &moments);
  variance = rule_.variance_of(mean, moments);
  return variance.is_in_range() && variance.is_centred();
}

void Normalizer::scale_from(const core::RowMoments* moments, int64_t first, int64_t count) {
  f64_rows_ |= kernels_.scale_from_f64(rule_, moments, count, &scales_[first], &statistics_[first])
               << first;
}

// Extreme rows tend to come together. Their f32 sums would be in vain, and on some CPUs very slow.
bool Normalizer::measure_if_extreme(const Block& band) {
  std::array<core::RowMoments, kTileRows> moments;
  sum_in_f64(band, moments.data());
  met_extremes_ = std::ranges::all_of(std::span(moments.data(), band.extent.rows), is_extreme);
  if (met_extremes_) scale_from(moments.data(), 0, band.extent.rows);
  return met_extremes_;
}

void Normalizer::measure_here(const Block& band, bool summed) {
  if (across_rows_) {
    return kernels_.measure_narrow(rule_, x_.read(band, Pass::none), band.extent,
                                   norm_.kind == NormKind::layer, statistics_.data());
  }
  if (met_extremes_ && measure_if_extreme(band)) return;
  if (!summed) sum(band, 0, moments_.data());
  uint64_t left_over = kernels_.try_scale_in_f32(rule_, moments_.data(), band.extent.rows,
                                                 scales_.data(), statistics_.data());
  met_rare_rows_ = left_over != 0;
  for (uint64_t rest = left_over; rest != 0; rest &= rest - 1) {
    const int i = std::countr_zero(rest);
    RowVariance variance = rule_.variance_of(0, moments_[i]);
    const bool is_faint = variance.is_centred();  // if its sums stand
    if (!refine(rows_of(grid_, band, i), variance)) continue;
    left_over ^= uint64_t{1} << i;
    if (is_faint || !rule_.try_scale_in_f32(variance, scales_[i], statistics_[i]))
      f64_rows_ |= uint64_t{1} << i;
  }
  for_each_streak(left_over, [&](int64_t first, int64_t count) {
    std::array<core::RowMoments, kTileRows> moments;
    sum_in_f64(rows_of(grid_, band, first, count), moments.data());
    scale_from(moments.data(), first, count);
    met_extremes_ = count == band.extent.rows && is_extreme(moments[0]);
  });
}

void Normalizer::measure_shard(const Block& band) {
  sum(band, 0, moments_.data());
  for (int64_t i = 0; i < band.extent.rows; ++i) {
    const Block row = rows_of(grid_, band, i);
    RowVariance variance = rule_.variance_of(0, moments_[i]);
    core::RowMoments moments;
    if (refine(row, variance)) {
      moments = {rule_.width, variance.pivot + variance.offset, variance.value * rule_.width};
    } else {
      sum_in_f64(row, &moments);
    }
    core::StatsRecord(grid_, norm_.split.partial, row.row)
        .store(core::tag_of(core::stats_kind(norm_.kind)), moments);
  }
}

void Normalizer::begin(const Block& band) {
  const bool sums_here = !norm_.split.partial && !norm_.split.combined && !across_rows_;
  bool summed = false;
  if (!sums_here || met_extremes_) {
    x_.begin(band);
  } else {
    summed = x_.begin_and_sum(band, norm_.kind == NormKind::layer, moments_.data());
  }
  if (norm_.split.partial) return measure_shard(band);
  f64_rows_ = across_rows_ ? first_bits(band.extent.rows) : 0;
  if (norm_.split.combined) {
    std::array<core::RowMoments, kTileRows> given;
    for (int64_t i = 0; i < band.extent.rows; ++i) {
      given[i] =
          core::StatsRecord(grid_, norm_.split.combined, rows_of(grid_, band, i).row).moments();
    }
    scale_from(given.data(), 0, band.extent.rows);
  } else {
    measure_here(band, summed);
  }
  for (int64_t i = 0; (norm_.mean || norm_.inv_std) && i < band.extent.rows; ++i)
    statistics_[i].store(grid_, norm_, rows_of(grid_, band, i).row);
}

void Normalizer::write(const Block& block, const Tile& out) {
  if (f64_rows_ == 0) return write_fast_path(block, out, scales_.data());
  for_each_streak(first_bits(block.extent.rows) & ~f64_rows_, [&](int64_t first, int64_t count) {
    write_fast_path(rows_of(grid_, block, first, count), out.from(first, 0), &scales_[first]);
  });
  for_each_streak(f64_rows_, [&](int64_t first, int64_t count) {
    const Block rows = rows_of(grid_, block, first, count);
    auto* kernel = across_rows_ ? kernels_.normalize_narrow : kernels_.normalize_in_f64;
    kernel(x_.read(rows, Pass::none), out.from(first, 0), rows.extent, &statistics_[first],
           affine(rows));
  });
}

bool Normalizer::can_write_runs() const {
  return max_elements() == kAnySize && narrow_ == DType::f32 &&
         grid_.columns.count >= kMinOverlappedWidth && !norm_.split.combined && !norm_.mean &&
         !norm_.inv_std;
}

Progress Normalizer::write_run(const Block& rows, RunTiles run) {
  if (met_rare_rows_) return {0, 0};
  run.affine = affine(rows);
  return kernels_.normalize_run(rule_, run, rows.extent, norm_.kind == NormKind::layer);
}

Affine Normalizer::affine(const Block& block) {
  return {weight_.read(block, Pass::none), bias_.read(block, Pass::none), norm_.weight_offset,
          rounds_to_};
}

void Normalizer::write_fast_path(const Block& block, const Tile& out, const RowScale* scales) {
  const Tile x = x_.read(block, Pass::second);
  const Affine operands = affine(block);
  write_through(kernels_, narrow_, out, block.extent, [&](const Tile& native) {
    kernels_.normalize(x, native, block.extent, scales, operands);
  });
}

}  // namespace mortar::cpu

#include "backends/cpu/norm.h"

#include <cfloat>
#include <cmath>

namespace mortar::cpu {
namespace {

// Below this, squares may have underflowed, or a normalised value may be subnormal.
constexpr double kTiny = 0x1p-80;

// Above this, a centred value may overflow.
constexpr double kHuge = 0x1p160;

// Where eps leaves a row's squares below this, f32 lands on rounding ties far more often than by
// chance: the scale no longer depends on the row, and a bias swallows it.
constexpr double kFaint = 0x1p-20;

// In a narrower row the bias can cancel every output at once, and f32 would then miss N2.
constexpr int64_t kLeastWidthWithBias = 32;

// Squares are taken about a pivot, and stand only if it is this close to the mean (N4).
bool is_near(double offset, double variance) { return !(8 * offset * offset > variance); }

bool is_in_range(double variance) { return variance >= kTiny && variance <= kHuge; }

DType affine_dtype(const core::NormStage& norm, DType x) {
  const auto fits = [&](const core::View& view) { return !view || view.dtype == x; };
  return fits(norm.weight) && fits(norm.bias) ? x : DType::f32;
}

}  // namespace

Normalizer::Normalizer(const Kernels& kernels, const core::Grid& grid, const core::NormStage& norm,
                       Reader& x)
    : kernels_(kernels),
      grid_(grid),
      norm_(norm),
      x_(x),
      weight_(kernels, grid, norm.weight, affine_dtype(norm, x.view().dtype)),
      bias_(kernels, grid, norm.bias, affine_dtype(norm, x.view().dtype)),
      inverse_width_(1 / static_cast<double>(grid.columns.count)),
      may_cancel_(norm.bias && grid.columns.count < kLeastWidthWithBias) {}

void Normalizer::sum(const Block& band, float pivot, Moments* moments) {
  std::fill_n(moments, band.extent.rows, Moments{});
  for_each_block(band, x_.reach(), [&](const Block& block) {
    kernels_.moments(x_.read(block, norm_.split.partial ? Pass::none : Pass::first), block.extent,
                     norm_.kind == NormKind::layer, pivot, moments);
  });
}

bool Normalizer::is_zero(const Block& row) {
  Ranges range;
  for_each_block(row, x_.reach(), [&](const Block& block) {
    kernels_.range(x_.read(block), block.extent, block.extent.columns, block.column > 0, range);
  });
  return std::bit_cast<float>(range.bits[0]) == 0 && std::bit_cast<float>(range.bits[1]) == 0;
}

Normalizer::Spread Normalizer::spread_of(float pivot, Moments moments) const {
  const double offset = moments.sum * inverse_width_;
  return {pivot, offset, moments.squares * inverse_width_ - offset * offset,
          moments.squares - moments.sum * offset};
}

core::RowMoments Normalizer::moments_in_f64(int64_t row) const {
  return core::moments_of(norm_.kind, grid_.columns.count,
                          [&](int64_t column) { return x_.element(row, column); });
}

// The first pivot is 0, which suits most activations and so saves them a pass.
bool Normalizer::refine(const Block& row, Spread& spread) {
  for (int pass = 0; !is_near(spread.offset, spread.variance); ++pass) {
    const auto nearer = static_cast<float>(spread.pivot + spread.offset);
    if (nearer == spread.pivot) break;
    if (pass == 2) return false;
    Moments moments;
    sum(row, nearer, &moments);
    spread = spread_of(nearer, moments);
  }
  return is_in_range(spread.variance) || (spread.squares == 0 && is_zero(row));
}

[[gnu::always_inline]] inline bool Normalizer::settle(const Spread& spread, int64_t i) {
  const double inv_std = core::inverse_deviation(norm_, spread.variance, spread.squares);
  const bool by_length = norm_.kind == NormKind::l2 || norm_.kind == NormKind::l2_floor;
  const bool faint = (by_length ? spread.squares : spread.variance) * inv_std * inv_std < kFaint &&
                     spread.squares != 0;
  if (may_cancel_ || faint || !(inv_std >= kTiny && inv_std <= FLT_MAX)) return false;
  scales_[i] = {spread.pivot, static_cast<float>(inv_std),
                static_cast<float>(-spread.offset * inv_std)};
  statistics_[i] = {spread.pivot + spread.offset, inv_std};
  return true;
}

bool Normalizer::settle(const core::RowMoments& given, int64_t i) {
  const double variance = given.squares / given.count;
  if (!is_in_range(variance) && !(given.squares == 0 && given.mean == 0)) return false;
  const float pivot = is_near(given.mean, variance) ? 0 : static_cast<float>(given.mean);
  return settle(Spread{pivot, given.mean - pivot, variance, given.squares}, i);
}

void Normalizer::settle_in_f64(const core::RowMoments& moments, int64_t i) {
  rare_rows_ |= uint64_t{1} << i;
  statistics_[i] = core::RowStatistics::of(norm_, moments);
}

void Normalizer::measure_here(const Block& band) {
  std::array<Moments, kTileRows> moments;
  sum(band, 0, moments.data());
  for (int64_t i = 0; i < band.extent.rows; ++i) {
    const Spread first = spread_of(0, moments[i]);
    if (is_near(first.offset, first.variance) && is_in_range(first.variance) && settle(first, i)) {
      continue;
    }
    const Block row = row_of(grid_, band, i);
    Spread spread = first;
    if (!refine(row, spread) || !settle(spread, i)) settle_in_f64(moments_in_f64(row.row), i);
  }
}

void Normalizer::measure_shard(const Block& band) {
  std::array<Moments, kTileRows> moments;
  sum(band, 0, moments.data());
  const auto width = static_cast<double>(grid_.columns.count);
  for (int64_t i = 0; i < band.extent.rows; ++i) {
    const Block row = row_of(grid_, band, i);
    Spread spread = spread_of(0, moments[i]);
    core::StatsRecord(grid_, norm_.split.partial, row.row)
        .store(core::tag_of(core::stats_kind(norm_.kind)),
               refine(row, spread)
                   ? core::RowMoments{width, spread.pivot + spread.offset, spread.squares}
                   : moments_in_f64(row.row));
  }
}

void Normalizer::measure(const Block& band) {
  if (norm_.split.partial) return measure_shard(band);
  rare_rows_ = 0;
  if (!norm_.split.combined) measure_here(band);
  if (!norm_.split.combined && !norm_.mean && !norm_.inv_std) return;
  for (int64_t i = 0; i < band.extent.rows; ++i) {
    const int64_t row = row_of(grid_, band, i).row;
    if (norm_.split.combined) {
      const core::RowMoments given = core::StatsRecord(grid_, norm_.split.combined, row).moments();
      if (!settle(given, i)) settle_in_f64(given, i);
    }
    statistics_[i].store(grid_, norm_, row);
  }
}

void Normalizer::apply(const Block& block, const Tile& out) {
  if (rare_rows_ == 0) return apply_usual(block, out, scales_.data());
  for (int64_t i = 0; i < block.extent.rows; ++i) {
    const Block row = row_of(grid_, block, i);
    if (((rare_rows_ >> i) & 1) == 0) {
      apply_usual(row, out.from(i, 0), &scales_[i]);
      continue;
    }
    const core::NormedRow normed{grid_, norm_, x_.view().dtype, row.row, statistics_[i]};
    for (int64_t column = 0; column < block.extent.columns; ++column) {
      const int64_t at = block.column + column;
      core::store(out.dtype, out.from(i, column).data, normed(at, x_.element(row.row, at)));
    }
  }
}

void Normalizer::apply_usual(const Block& block, const Tile& out, const RowScale* scales) {
  const Tile x = x_.read(block, Pass::second);
  const Affine affine{weight_.read(block), bias_.read(block), norm_.weight_offset,
                      norm_.round_before_weight};
  write_through(kernels_, x.dtype, out, block.extent, [&](const Tile& native) {
    kernels_.normalize(x, native, block.extent, scales, affine);
  });
}

}  // namespace mortar::cpu

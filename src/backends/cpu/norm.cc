#include "backends/cpu/norm.h"

#include <cfloat>
#include <cmath>

namespace mortar::cpu {
namespace {

// Below this, squares may have underflowed, or a normalised value may be subnormal.
constexpr double kTiny = 0x1p-80;

// Where eps leaves a row's squares below this, f32 lands on rounding ties far more often than by
// chance: the scale no longer depends on the row, and a bias swallows it.
constexpr double kFaint = 0x1p-20;

// In a narrower row the bias can cancel every output at once, and f32 would then miss N2.
constexpr int64_t kLeastWidthWithBias = 32;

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
      inverse_width_(1 / static_cast<double>(grid.columns.count)) {}

void Normalizer::sum(const Block& band, float pivot, Moments* moments) {
  std::fill_n(moments, band.extent.rows, Moments{});
  for_each_block(band, x_.reach(), [&](const Block& block) {
    kernels_.moments(x_.read(block, Pass::first), block.extent, norm_.kind == NormKind::layer,
                     pivot, moments);
  });
}

bool Normalizer::is_zero(const Block& row) {
  Ranges range;
  for_each_block(row, x_.reach(), [&](const Block& block) {
    kernels_.range(x_.read(block), block.extent, block.extent.columns, block.column > 0, range);
  });
  return std::bit_cast<float>(range.bits[0]) == 0 && std::bit_cast<float>(range.bits[1]) == 0;
}

bool Normalizer::settle(const Block& row, Moments moments, RowScale& scale) {
  // The squares are taken about a pivot, and stand only if it is close to the mean (N4). The first
  // pivot is 0, which suits most activations and so saves them a pass.
  float pivot = 0;
  double offset = 0;
  double variance = 0;
  for (int pass = 0;; ++pass) {
    offset = moments.sum * inverse_width_;
    variance = moments.squares * inverse_width_ - offset * offset;
    if (!(8 * offset * offset > variance)) break;
    const auto nearer = static_cast<float>(pivot + offset);
    if (nearer == pivot) break;
    if (pass == 2) return false;
    pivot = nearer;
    sum(row, pivot, &moments);
  }
  const bool in_range = variance >= kTiny && variance <= DBL_MAX;
  if (!in_range && !(moments.squares == 0 && is_zero(row))) return false;

  const double inv_std = core::inverse_deviation(norm_, variance, moments.squares);
  const bool by_length = norm_.kind == NormKind::l2 || norm_.kind == NormKind::l2_floor;
  const bool faint =
      in_range && (by_length ? moments.squares : variance) * inv_std * inv_std < kFaint;
  if (faint || !(inv_std >= kTiny && inv_std <= FLT_MAX)) return false;
  scale = {pivot, static_cast<float>(inv_std), static_cast<float>(-offset * inv_std)};
  grid_.store(norm_.mean, row.row, 0, pivot + offset);
  grid_.store(norm_.inv_std, row.row, 0, inv_std);
  return true;
}

void Normalizer::measure(const Block& band) {
  std::array<Moments, kTileRows> moments;
  sum(band, 0, moments.data());
  const bool may_cancel = norm_.bias && band.extent.columns < kLeastWidthWithBias;
  rare_rows_ = 0;
  for (int64_t i = 0; i < band.extent.rows; ++i) {
    const Block row = row_of(grid_, band, i);
    if (!may_cancel && settle(row, moments[i], scales_[i])) continue;
    rare_rows_ |= uint64_t{1} << i;
    rare_statistics_[i] = core::NormedRow(grid_, norm_, x_.view(), row.row).statistics();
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
    const core::NormedRow normed(grid_, norm_, x_.view(), row.row, rare_statistics_[i]);
    for (int64_t column = 0; column < block.extent.columns; ++column) {
      core::store(out.dtype, out.from(i, column).data, normed[block.column + column]);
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

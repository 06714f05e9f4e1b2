#include "backends/cpu/norm.h"

#include <cfloat>
#include <cmath>

namespace mortar::cpu {
namespace {

// Below this, squares may have underflowed, or a normalised value may be subnormal.
constexpr double kTiny = 0x1p-80;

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
  if (!(inv_std >= kTiny && inv_std <= FLT_MAX)) return false;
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
  write_through(kernels_, x_.view().dtype, out, block.extent,
                [&](const Tile& native) { apply_natively(block, native); });
}

void Normalizer::apply_natively(const Block& block, const Tile& out) {
  const Tile x = x_.read(block, Pass::second);
  const Affine affine{weight_.read(block), bias_.read(block), norm_.weight_offset,
                      norm_.round_before_weight};
  if (rare_rows_ == 0) return kernels_.normalize(x, out, block.extent, scales_.data(), affine);

  for (int64_t i = 0; i < block.extent.rows; ++i) {
    const Block row = row_of(grid_, block, i);
    if (((rare_rows_ >> i) & 1) == 0) {
      kernels_.normalize(x.from(i, 0), out.from(i, 0), row.extent, &scales_[i],
                         {affine.weight.from(i, 0), affine.bias.from(i, 0), affine.weight_offset,
                          affine.round_before_weight});
      continue;
    }
    const core::NormedRow normed(grid_, norm_, x_.view(), row.row, rare_statistics_[i]);
    for (int64_t column = 0; column < block.extent.columns; ++column) {
      // By way of f32, as on the usual path.
      const auto y = static_cast<float>(normed[block.column + column]);
      core::store(out.dtype, out.from(i, column).data, y);
    }
  }
}

}  // namespace mortar::cpu

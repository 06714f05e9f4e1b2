// The norms of rows under kMinWideRow columns, in f64. They are transposed, so that a vector holds
// one column of many rows.
#pragma once

#include <algorithm>

#include "backends/cpu/simd/norm_in_f64.h"
#include "backends/cpu/simd/strides.h"

HWY_BEFORE_NAMESPACE();
namespace mortar::cpu::HWY_NAMESPACE {

// Some rows of a narrow tile, transposed: each of its columns is a row here, of whole units.
template <int64_t kMaxElements>
class Columns {
 public:
  HWY_INLINE static int64_t max_rows(int64_t width) {
    return width * kMaxGroups <= kMaxElements ? kMaxGroups : kMaxUnit;
  }
  HWY_INLINE static int64_t padded(int64_t rows) { return (rows + kMaxUnit - 1) & -kMaxUnit; }

  HWY_INLINE Tile tile(DType dtype, Extent extent) {
    return {bytes_, padded(extent.rows) * size_of(dtype), dtype};
  }

  HWY_INLINE Tile load(const Tile& rows, Extent extent) {
    if (rows.data == nullptr) return rows;
    const Tile columns = tile(rows.dtype, extent);
    if (extent.rows % kMaxUnit != 0) std::memset(bytes_, 0, extent.columns * columns.stride);
    move(rows.strided(), columns.transposed(), extent, size_of(rows.dtype));
    return columns;
  }

 private:
  alignas(kCacheLine) std::byte bytes_[kMaxElements * sizeof(float)];
};

// Sums go in the order of the columns. The compiler vectorises these loops over the rows.
template <class X>
[[gnu::flatten]] void measure_columns(NormRule rule, const Tile columns, Extent extent, bool centre,
                                      core::RowStatistics* HWY_RESTRICT statistics) {
  const double share = std::min(rule.width, rule.max_counted) / rule.width;
  for (int64_t row = 0; row < extent.rows; row += kMaxUnit) {
    alignas(kCacheLine) float floats[kMaxUnit];
    double means[kMaxUnit] = {};
    double squares[kMaxUnit] = {};
    for (int64_t column = 0; centre && column < extent.columns; ++column) {
      const float* values = as_floats(columns.row<X>(column) + row, floats);
      for (int64_t i = 0; i < kMaxUnit; ++i) means[i] += values[i];
    }
    if (centre) {
      for (double& mean : means) mean /= rule.width;
    }
    for (int64_t column = 0; column < extent.columns; ++column) {
      const float* values = as_floats(columns.row<X>(column) + row, floats);
      for (int64_t i = 0; i < kMaxUnit; ++i)
        squares[i] += (values[i] - means[i]) * (values[i] - means[i]);
    }
    const int64_t count = std::min(kMaxUnit, extent.rows - row);
    for (int64_t i = 0; i < count; ++i) {
      const double deviation = std::sqrt(squares[i] * share + rule.eps);
      statistics[row + i] = {means[i], 1 / (deviation < rule.floor ? rule.floor : deviation)};
    }
  }
}

inline void measure_narrow(NormRule rule, const Tile& x, Extent extent, bool centre,
                           core::RowStatistics* statistics) {
  Columns<kMaxUnit * kMinWideRow> scratch;
  const int64_t capacity = decltype(scratch)::max_rows(extent.columns);
  for (int64_t first = 0; first < extent.rows; first += capacity) {
    const Extent piece{std::min(capacity, extent.rows - first), extent.columns};
    const Tile columns = scratch.load(x.from(first, 0), piece);
    with_float_type(x.dtype, [&]<class X>(X) MORTAR_INLINED {
      measure_columns<X>(rule, columns, piece, centre, statistics + first);
    });
  }
}

inline void normalize_narrow(const Tile& x, const Tile& out, Extent extent,
                             const core::RowStatistics* statistics, const Affine& affine) {
  constexpr int64_t kMaxColumns = 16;
  using Piece = Columns<kMaxUnit * kMaxColumns>;
  Piece scratch[4];
  auto* loop = choose_in_f64<true>(x, out, affine);
  const int64_t capacity = Piece::max_rows(extent.columns);
  for (int64_t row = 0; row < extent.rows; row += capacity) {
    const StatisticsArrays arrays(statistics + row, std::min(capacity, extent.rows - row));
    for (int64_t column = 0; column < extent.columns; column += kMaxColumns) {
      const Extent piece{std::min(capacity, extent.rows - row),
                         std::min(kMaxColumns, extent.columns - column)};
      Affine operands = affine.from(row, column);
      operands.weight = scratch[0].load(operands.weight, piece);
      operands.bias = scratch[1].load(operands.bias, piece);
      const Tile to = scratch[2].tile(out.dtype, piece);
      loop(scratch[3].load(x.from(row, column), piece), to,
           {piece.columns, Piece::padded(piece.rows)}, arrays, operands);
      move(to.transposed(), out.from(row, column).strided(), piece, size_of(out.dtype));
    }
  }
}

}  // namespace mortar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

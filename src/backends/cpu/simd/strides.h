// Moves elements between any two pairs of strides, keeping their bits.
#pragma once

#include <algorithm>
#include <array>
#include <utility>

#include "backends/cpu/simd/prefetch.h"

HWY_BEFORE_NAMESPACE();
namespace mortar::cpu::HWY_NAMESPACE {

// All here is to[row][column] = from[column][row], with strides that count elements.
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_SVE
template <class T, size_t>
HWY_INLINE Extent transpose_squares(const T*, int64_t, T*, int64_t, Extent) {
  return {0, 0};
}
#else
// Each 16 bytes of the vector come from a place `step` further on.
template <class D>
HWY_INLINE hn::Vec<D> load_apart(D d, const hn::TFromD<D>* from, int64_t step) {
  constexpr int64_t kPlaces = hn::MaxLanes(D()) * sizeof(*from) / 16;
  if constexpr (kPlaces == 1) {
    return hn::LoadU(d, from);
  } else {
    return hn::Combine(d, load_apart(hn::Half<D>(), from + kPlaces / 2 * step, step),
                       load_apart(hn::Half<D>(), from, step));
  }
}

// Squares of 16 bytes a side, as many at once as fit kBytes. Returns the part that it covered.
template <class T, size_t kBytes>
HWY_INLINE Extent transpose_squares(const T* from, int64_t from_stride, T* to, int64_t to_stride,
                                    Extent extent) {
  constexpr int64_t kSide = 16 / sizeof(T);
  constexpr hn::CappedTag<T, kBytes / sizeof(T)> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  const Extent covered{extent.rows / kSide * kSide, extent.columns / kLanes * kLanes};
  for (int64_t column = 0; column < covered.columns; column += kLanes) {
#pragma GCC unroll 1
    for (int64_t row = 0; row < covered.rows; row += kSide) {
      hn::Vec<decltype(d)> rows[kSide];
      for (int64_t i = 0; i < kSide; ++i)
        rows[i] = load_apart(d, from + (column + i) * from_stride + row, kSide * from_stride);
      // Each round zips the first half of the rows with the second.
#pragma GCC unroll 4
      for (int64_t round = 1; round < kSide; round *= 2) {
        hn::Vec<decltype(d)> zipped[kSide];
        for (int64_t i = 0; i < kSide / 2; ++i) {
          zipped[2 * i] = hn::InterleaveLower(d, rows[i], rows[kSide / 2 + i]);
          zipped[2 * i + 1] = hn::InterleaveUpper(d, rows[i], rows[kSide / 2 + i]);
        }
        for (int64_t i = 0; i < kSide; ++i) rows[i] = zipped[i];
      }
      for (int64_t i = 0; i < kSide; ++i)
        hn::StoreU(rows[i], d, to + (row + i) * to_stride + column);
    }
  }
  return covered;
}
#endif

template <class T>
HWY_NOINLINE void transpose_near(const T* from, int64_t from_stride, T* to, int64_t to_stride,
                                 Extent extent) {
  const int64_t wide = transpose_squares<T, 64>(from, from_stride, to, to_stride, extent).columns;
  const Extent rest = transpose_squares<T, 16>(from + wide * from_stride, from_stride, to + wide,
                                               to_stride, {extent.rows, extent.columns - wide});
  const int64_t columns = wide + rest.columns;
  for (int64_t row = rest.rows; row < extent.rows; ++row) {
    for (int64_t i = 0; i < columns; ++i) to[row * to_stride + i] = from[i * from_stride + row];
  }
  for (int64_t i = columns; i < extent.columns; ++i) {
    for (int64_t row = 0; row < extent.rows; ++row)
      to[row * to_stride + i] = from[i * from_stride + row];
  }
}

// The compiler vectorises these two, which part and join a few interleaved lines.
template <int64_t kLines, class T>
void part_lines(const T* HWY_RESTRICT from, T* HWY_RESTRICT to, int64_t stride, int64_t length) {
#ifndef __clang__
#pragma GCC ivdep
#endif
  for (int64_t i = 0; i < length; ++i) {
    for (int64_t line = 0; line < kLines; ++line) to[line * stride + i] = from[i * kLines + line];
  }
}

template <int64_t kLines, class T>
void join_lines(const T* HWY_RESTRICT from, int64_t stride, T* HWY_RESTRICT to, int64_t length) {
  for (int64_t i = 0; i < length; ++i) {
    for (int64_t line = 0; line < kLines; ++line) to[i * kLines + line] = from[line * stride + i];
  }
}

template <class T>
void transpose(const T* from, int64_t from_stride, T* to, int64_t to_stride, Extent extent) {
  if constexpr (kTunes && sizeof(T) > 1) {
    if (from_stride == extent.rows && extent.rows <= 4) {
      constexpr std::array kParts{part_lines<2, T>, part_lines<3, T>, part_lines<4, T>};
      return kParts[extent.rows - 2](from, to, to_stride, extent.columns);
    }
    if (to_stride == extent.columns && extent.columns <= 4) {
      constexpr std::array kJoins{join_lines<2, T>, join_lines<3, T>, join_lines<4, T>};
      return kJoins[extent.columns - 2](from, from_stride, to, extent.rows);
    }
  }
  constexpr int64_t kLine = kCacheLine / sizeof(T);
  // The hardware does not foresee a long stride, and keeps few lines of one that is a power of two.
  constexpr int64_t kLongStride = 512 / sizeof(T);
  const bool from_far = std::abs(from_stride) >= kLongStride;
  const bool to_far = std::abs(to_stride) >= kLongStride;
  if (!from_far && !to_far) return transpose_near(from, from_stride, to, to_stride, extent);
  alignas(kCacheLine) T lines[kLine * kLine];
  for (int64_t column = 0; column < extent.columns; column += kLine) {
    for (int64_t row = 0; row < extent.rows; row += kLine) {
      const Extent piece{std::min(kLine, extent.rows - row),
                         std::min(kLine, extent.columns - column)};
      const T* source = from + column * from_stride + row;
      T* target = to + row * to_stride + column;
      const bool copies = from_far && piece.rows == kLine;
      for (int64_t i = 0; from_far && i < piece.columns; ++i) {
        if (copies) std::memcpy(lines + i * kLine, source + i * from_stride, kCacheLine);
        const int64_t ahead = extent.columns > extent.rows ? kLine * from_stride : kLine;
        prefetch_lines<false>(address_of(source, i * from_stride + ahead), 1);
      }
      for (int64_t i = 0; to_far && i < piece.rows; ++i) {
        const int64_t ahead = extent.columns > kLine ? kLine : kLine * to_stride;
        prefetch_lines<true>(address_of(target, i * to_stride + ahead), 1);
      }
      transpose_near(copies ? lines : source, copies ? kLine : from_stride, target, to_stride,
                     piece);
    }
  }
}

template <class T>
HWY_NOINLINE void move_elements(Strided from, Strided to, Extent extent) {
  constexpr int64_t kSize = sizeof(T);
  // The columns become the axis along which the target is dense, if it has one.
  if (extent.columns == 1 ||
      (extent.rows > 1 && to.row_stride == kSize && to.column_stride != kSize)) {
    std::swap(from.row_stride, from.column_stride);
    std::swap(to.row_stride, to.column_stride);
    std::swap(extent.rows, extent.columns);
  }
  const auto* source = reinterpret_cast<const T*>(from.data);
  auto* target = reinterpret_cast<T*>(to.data);
  const int64_t step = from.column_stride / kSize;
  const bool to_dense = to.column_stride == kSize;
  if (to_dense && from.row_stride == kSize && extent.rows > 1 && step != 0 && step != 1)
    return transpose(source, step, target, to.row_stride / kSize, extent);

  // The compiler vectorises this where it can see the steps.
  const auto walk = [&](int64_t source_step, int64_t target_step) MORTAR_INLINED {
    for (int64_t row = 0; row < extent.rows; ++row) {
      const T* HWY_RESTRICT in = source + row * (from.row_stride / kSize);
      T* HWY_RESTRICT out = target + row * (to.row_stride / kSize);
#pragma GCC unroll 2
      for (int64_t i = 0; i < extent.columns; ++i) out[i * target_step] = in[i * source_step];
    }
  };
  if (to_dense && step == 0) return walk(0, 1);
  if (to_dense && step == 1) return walk(1, 1);
  if (to_dense && step == 2) return walk(2, 1);
  if (to_dense && step == -1) return walk(-1, 1);
  walk(step, to.column_stride / kSize);
}

inline void move(const Strided& from, const Strided& to, Extent extent, int64_t element_bytes) {
  if (element_bytes == 1) return move_elements<uint8_t>(from, to, extent);
  if (element_bytes == 2) return move_elements<uint16_t>(from, to, extent);
  move_elements<uint32_t>(from, to, extent);
}

}  // namespace mortar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

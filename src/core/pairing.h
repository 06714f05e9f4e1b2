// Which columns RoPE rotates together.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/grid.h"

namespace mortar::core {

struct ColumnPair {
  int64_t a;
  int64_t b;
};

// Where pair k of `pairs` is written. Tables with an entry per column are laid out the same way.
constexpr ColumnPair written_columns(Pairing pairing, int64_t pairs, int64_t k) {
  if (pairing == Pairing::interleave) return {2 * k, 2 * k + 1};
  if (pairing != Pairing::quarter) return {k, k + pairs};
  const int64_t quarter = pairs / 2;
  const int64_t a = k < quarter ? k : k + quarter;
  return {a, a + quarter};
}

constexpr ColumnPair read_columns(Pairing pairing, int64_t pairs, int64_t k) {
  return written_columns(pairing == Pairing::interleave_half ? Pairing::interleave : pairing, pairs,
                         k);
}

// Turns a0 b0 a1 b1 ... into a0 a1 ... b0 b1 ..., in O(n log n) swaps and no memory. This is how
// interleave-half works in place on a head of any width.
inline void unzip(const Grid& grid, const View& view, int64_t row, int64_t pairs,
                  int64_t first = 0) {
  if (pairs < 2) return;
  const auto reverse = [&](int64_t begin, int64_t end) {
    for (--end; begin < end; ++begin, --end) {
      std::byte* element = grid.address(view, row, first + begin);
      std::swap_ranges(element, element + size_of(view.dtype),
                       grid.address(view, row, first + end));
    }
  };
  const int64_t left = pairs / 2;
  unzip(grid, view, row, left, first);
  unzip(grid, view, row, pairs - left, first + 2 * left);
  // The left part's b's trade places with the right part's a's.
  reverse(left, 2 * left);
  reverse(2 * left, left + pairs);
  reverse(left, left + pairs);
}

}  // namespace mortar::core

// Stages a token's cosines and sines as f32, once for all its heads.
#pragma once

#include <array>

#include "backends/cpu/tiles.h"
#include "core/pairing.h"
#include "core/tasks.h"

namespace mortar::cpu {

// Some of a head's pairs, which a kernel sees as a narrower head of their own.
struct Piece {
  int64_t first;
  int64_t pairs;

  // Calls visit(column of the head, column of the piece, count) for each run of adjacent columns,
  // given where the head keeps the piece's first pair.
  template <class Visit>
  void for_each_run(core::ColumnPair start, int64_t head_pairs, const Visit& visit) const {
    if (pairs == head_pairs || start.b == start.a + 1) return visit(start.a, 0, 2 * pairs);
    visit(start.a, 0, pairs);
    visit(start.b, pairs, pairs);
  }
};

// Pieces fit in a tile, and never straddle the halves of the quarter pairing.
template <class Visit>
void for_each_piece(Pairing pairing, int64_t pairs, const Visit& visit) {
  const int64_t segment = pairing == Pairing::quarter ? pairs / 2 : pairs;
  for (int64_t first = 0; first < pairs;) {
    const int64_t count = std::min(kTileElements / 2, segment - first % segment);
    visit(Piece{first, count});
    first += count;
  }
}

class AngleCache {
 public:
  AngleCache(const Kernels& kernels, const core::HeadTask& task) : kernels_(kernels), task_(task) {}

  // How many tokens of whole heads fit.
  int64_t capacity() const { return kFloats / width(task_.pairs); }

  // The rotation steps by a token per row. Asking for the same again costs nothing.
  Rotation load(int64_t first_token, int64_t tokens, Piece piece);

 private:
  // Every head reads them all, so more would fall out of the first-level cache.
  static constexpr int64_t kFloats = kTileElements;

  Table layout() const { return task_.tables ? task_.tables->layout : Table::pair; }
  int64_t width(int64_t pairs) const { return layout() == Table::column ? 2 * pairs : pairs; }
  void load_token(int64_t row, Piece piece, const Tile& cos, const Tile& sin) const;
  void load_entry(const core::AngleTable& table, int64_t row, Piece piece, const Tile& to) const;

  const Kernels& kernels_;
  const core::HeadTask& task_;
  std::array<int64_t, 3> loaded_{};  // the first token, the count, and the piece's first pair
  Scratch<kFloats + kSlack> cos_;
  Scratch<kFloats + kSlack> sin_;
};

}  // namespace mortar::cpu

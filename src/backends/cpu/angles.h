// Holds the cosines and sines of some tokens as f32, once for all their heads.
#pragma once

#include "backends/cpu/tiles.h"
#include "core/pairing.h"
#include "core/tasks.h"

namespace mortar::cpu {

// Some of a head's pairs, which a kernel sees as a narrower head of their own.
struct PairRange {
  int64_t first;
  int64_t pairs;

  // Calls visit(column of the head, column of the range, count) for each run of adjacent columns,
  // given where the head keeps the range's first pair.
  template <class Visit>
  void for_each_run(core::ColumnPair start, int64_t head_pairs, const Visit& visit) const {
    if (pairs == head_pairs || start.b == start.a + 1) return visit(start.a, 0, 2 * pairs);
    visit(start.a, 0, pairs);
    visit(start.b, pairs, pairs);
  }
};

// The ranges fit in a tile, and never straddle the halves of the quarter pairing.
template <class Visit>
void for_each_pair_range(Pairing pairing, int64_t pairs, const Visit& visit) {
  const int64_t segment = pairing == Pairing::quarter ? pairs / 2 : pairs;
  for (int64_t first = 0; first < pairs;) {
    const int64_t count = std::min(kTileElements / 2, segment - first % segment);
    visit(PairRange{first, count});
    first += count;
  }
}

class AngleCache {
 public:
  AngleCache(const Kernels& kernels, const core::HeadTask& task) : kernels_(kernels), task_(task) {}

  // How many tokens of whole heads fit.
  int64_t capacity() const {
    return std::clamp<int64_t>(kFloats / width(task_.pairs), 1, kTileRows);
  }

  // Whether the entries are in the order of Kernels::deal.
  bool deals() const {
    return task_.x.dtype == DType::bf16 && task_.out.dtype == DType::bf16 &&
           task_.pairing == Pairing::half && task_.pairs % kMaxUnit == 0 &&
           task_.grid.columns.count <= kTileElements;
  }
  // To f32, in the order of the entries.
  void widen(const Tile& from, const Tile& to, Extent extent) const {
    (deals() ? kernels_.deal : kernels_.convert)(from, to, extent);
  }

  // The tokens lie along the last token axis. Asking for some of them again costs nothing.
  Rotation load(int64_t first_token, int64_t tokens, PairRange range);

 private:
  // Every head reads them all, so more would fall out of the first-level cache.
  static constexpr int64_t kFloats = kTileElements;

  Table layout() const { return task_.tables ? task_.tables->layout : Table::pair; }
  int64_t width(int64_t pairs) const { return layout() == Table::column ? 2 * pairs : pairs; }
  bool can_read_in_place() const;
  void fill(int64_t first_token, int64_t tokens, PairRange range);
  void load_tables(const Block& tokens, PairRange range, const Tile& cos, const Tile& sin) const;
  void load_entries(const core::AngleTable& table, const Block& tokens, int64_t id, PairRange range,
                    const Tile& to) const;

  const Kernels& kernels_;
  const core::HeadTask& task_;
  int64_t first_token_ = 0;
  int64_t end_token_ = 0;
  int64_t first_pair_ = 0;
  Scratch<kFloats + kSlack> cos_;
  Scratch<kFloats + kSlack> sin_;
};

}  // namespace mortar::cpu

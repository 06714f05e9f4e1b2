// What the backward kernels with column sums have in common. A team takes a share of the rows, and
// adds to that share's sums in an order that the shape alone decides, so they are repeatable (N9).
#pragma once

#include "backends/cuda/kernels/norm.cuh"

namespace mortar::cuda {

// One share's sum of a column. A held row's stays in registers until the share is done.
template <class Row>
class ColumnSum {
 public:
  using L = typename Row::Layout;

  MORTAR_DEVICE ColumnSum(const Shares& shares, int which) : shares_(shares), which_(which) {}

  MORTAR_DEVICE void add(int64_t share, Span<L> span, bool first_row, const Chunk& a,
                         const Chunk& b) {
    if constexpr (Row::kHeld) {
      held_[span.slot] = fused(a, b, held_[span.slot]);
    } else if (is_wanted()) {
      float* sums = row(share) + span.column;
      const Chunk before = first_row ? all(0) : unpack(load_packed<float>(sums));
      store_packed(sums, pack<float>(fused(a, b, before)));
    }
  }

  MORTAR_DEVICE void finish(int64_t share, const Walk<L>& walk) const {
    if (!Row::kHeld || !is_wanted()) return;
    walk.template unrolled<Row::kSlots>([&](Span<L> span) {
      if (span.count > 0) store_packed(row(share) + span.column, pack<float>(held_[span.slot]));
    });
  }

 private:
  MORTAR_DEVICE bool is_wanted() const { return shares_.partials[which_] != nullptr; }
  MORTAR_DEVICE float* row(int64_t share) const {
    return on_device(shares_.partials[which_]) + share * shares_.pitch;
  }

  const Shares& shares_;
  int which_;
  Chunk held_[Row::kSlots]{};
};

struct RowSums {
  float g;
  float g_times_n;

  MORTAR_DEVICE RowSums operator+(RowSums other) const {
    return {g + other.g, g_times_n + other.g_times_n};
  }
};

}  // namespace mortar::cuda

// What the backward kernels with column sums have in common. A team takes a share of the rows, and
// adds to that share's sums in an order that the shape alone decides, so they are repeatable (N9).
#pragma once

#include "backends/cuda/kernels/norm.cuh"

namespace mortar::cuda {

// Calls body(row, whether it is the first, the next row or -1) for each row of a share.
template <class Index, class Body>
MORTAR_DEVICE void for_each_row(const Shares& shares, Index share, const Body& body) {
  const auto step = static_cast<Index>(shares.per_group);
  const auto rows = static_cast<Index>(shares.group_rows);
  const Index group = share / step;
  const Index first = group * rows + (share - group * step);
  const Index end = (group + 1) * rows;
#pragma unroll 1
  for (Index row = first; row < end; row += step) {
    const Index next = row + step;
    body(row, row == first, next < end ? next : -1);
  }
}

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

// One share's sums for dweight and dbias.
template <class Row>
class AffineSums {
 public:
  using L = typename Row::Layout;

  MORTAR_DEVICE explicit AffineSums(const Shares& shares)
      : dweight_(shares, 0), dbias_(shares, 1) {}

  MORTAR_DEVICE void add(Options o, int64_t share, Span<L> span, bool first_row, const Chunk& dy,
                         const Chunk& n) {
    dweight_.add(share, span, first_row, dy, n);
    if (o.has(kBias)) dbias_.add(share, span, first_row, dy, all(1));
  }

  MORTAR_DEVICE void finish(Options o, int64_t share, const Walk<L>& walk) const {
    dweight_.finish(share, walk);
    if (o.has(kBias)) dbias_.finish(share, walk);
  }

 private:
  ColumnSum<Row> dweight_;
  ColumnSum<Row> dbias_;
};

// Over a row, where n is the normalised x and g = dy * weight.
struct RowSums {
  float g;
  float g_times_n;

  MORTAR_DEVICE RowSums operator+(RowSums other) const {
    return {g + other.g, g_times_n + other.g_times_n};
  }
};

MORTAR_DEVICE RowSums total_of(const Team& team, RowSums own, bool needs_g) {
  return needs_g ? team.total(own) : RowSums{own.g, team.total(own.g_times_n)};
}

template <class L>
MORTAR_DEVICE void store_sums(const Place<L>& at, const typename L::View& view, RowSums sums) {
  store_entry(at, view, 0, sums.g);
  store_entry(at, view, 1, sums.g_times_n);
}

// The normalised x, with zeros past the span's end.
template <class L>
MORTAR_DEVICE Chunk n_of(Options o, const Measure& measure, Span<L> span, const Chunk& x) {
  if (measure.needs_f64) {
    return one_by_one(x, [&](int i, float value) {
      const double n = (value - measure.exact.mean) * measure.exact.inv_std;
      return i < span.count ? static_cast<float>(n) : 0;
    });
  }
  const Chunk n = standardize(o, measure.row, x);
  return o.has(kCentres) ? first_of(n, span.count) : n;
}

MORTAR_DEVICE Chunk times_inv_std(const Measure& measure, const Chunk& chunk) {
  const auto in_f64 = [&](int, float value) {
    return static_cast<float>(value * measure.exact.inv_std);
  };
  return measure.needs_f64 ? one_by_one(chunk, in_f64) : chunk * all(measure.row.scale);
}

}  // namespace mortar::cuda

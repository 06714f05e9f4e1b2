// For kernels with several operands of free dtypes. Such a kernel has a loop for each type that all
// its tiles may share, and one that looks at each tile's dtype on the way.
#pragma once

#include "backends/cpu/simd/conversions.h"
#include "backends/cpu/simd/prefetch.h"

HWY_BEFORE_NAMESPACE();
namespace mortar::cpu::HWY_NAMESPACE {

// In place of a storage type.
struct Mixed {};

// Calls body(T{}) with the one type of the dtypes that are not none, or else with Mixed.
template <class Body>
HWY_INLINE void with_common_type(DType first, std::initializer_list<DType> others,
                                 const Body& body) {
  if constexpr (kTunes) {
    const auto fits = [&](DType other) { return other == first || other == DType::none; };
    if (std::all_of(others.begin(), others.end(), fits)) return with_float_type(first, body);
  }
  body(Mixed{});
}

// To T, which stands for this dtype.
template <class T>
HWY_INLINE V rounded(DType dtype, V v) {
  return std::is_same_v<T, Mixed> ? round_to(dtype, v) : round_to<T>(v);
}

// A unit that is only known to be whole or a part as the loop runs. Long arithmetic is then
// compiled once, and not again for each kind of unit.
struct AnyUnit {
  int64_t left;  // the columns from its start to the row's end
  bool streams;
};

template <class Count, class Body>
HWY_INLINE void with_count(Count count, const Body& body) {
  body(count);
}

template <class Body>
HWY_INLINE void with_count(AnyUnit any, const Body& body) {
  if (any.left >= unit()) [[likely]] {
    kStreams&& any.streams ? body(Streamed{}) : body(Whole{});
  } else {
    body(Part{any.left});
  }
}

HWY_INLINE AnyUnit cached(AnyUnit any) { return {any.left, false}; }

// One row of a tile, which may be absent.
template <class T, Order kOwnOrder = kCheapOrder<T>>
class Line {
 public:
  static constexpr Order kOrder = kOwnOrder;

  HWY_INLINE Line(const Tile& tile, int64_t row)
      : data_(tile.row<std::byte>(row)), lead_(tile.prefetch_offset), dtype_(tile.dtype) {}

  HWY_INLINE explicit operator bool() const { return data_ != nullptr; }

  template <Order kAs = kOrder, class Count>
  HWY_INLINE void load(int64_t i, Count count, V& a, V& b) const {
    with_type([&]<class Stored>(Stored) MORTAR_INLINED {
      with_count(cached(count), [&](auto known) MORTAR_INLINED {
        HWY_NAMESPACE::load<kAs>(reinterpret_cast<const Stored*>(data_) + i, known, a, b);
      });
    });
  }

  template <Order kAs = kOrder, class Count>
  HWY_INLINE void store(int64_t i, Count count, V a, V b) const {
    with_type([&]<class Stored>(Stored) MORTAR_INLINED {
      if constexpr (kMayHavePayloads && std::is_same_v<Stored, BF16>) {
        a = canonical_nan(a);
        b = canonical_nan(b);
      }
      with_count(count, [&](auto known) MORTAR_INLINED {
        HWY_NAMESPACE::store<kAs>(a, b, reinterpret_cast<Stored*>(data_) + i, known);
      });
    });
  }

  HWY_INLINE bool prefetches() const { return lead_ != 0; }

  // For the unit at column i.
  template <bool kToWrite>
  HWY_INLINE void prefetch(int64_t i) const {
    if (lead_ != 0) prefetch_anyway<kToWrite>(i);
  }

  // With no lead it asks for the unit itself, which costs an unrolled loop less than a branch.
  template <bool kToWrite = false>
  HWY_INLINE void prefetch_anyway(int64_t i) const {
    if (!kTunes) return;
    with_type([&]<class Stored>(Stored) MORTAR_INLINED {
      prefetch_lines<kToWrite>(address_of(data_, lead_) + i * sizeof(Stored),
                               2 * hn::MaxLanes(df) * sizeof(Stored));
    });
  }

 private:
  static constexpr bool kIsMixed = std::is_same_v<T, Mixed>;
  // A NaN from an operand of another dtype may have bits that rounding would carry out of.
  static constexpr bool kMayHavePayloads = kIsMixed || kOrder != kCheapOrder<T>;

  template <class Body>
  HWY_INLINE void with_type(const Body& body) const {
    if constexpr (kIsMixed) {
      with_float_type(dtype_, body);
    } else {
      body(T{});
    }
  }

  std::byte* data_;
  int64_t lead_;
  DType dtype_;
};

// Calls body(column, AnyUnit) along a row, and prefetches the lines. An output that streams has no
// prefetch offset.
template <class Body, class Out, class... In>
HWY_INLINE void along_lines(int64_t columns, bool streams, const Body& body, const Out& out,
                            const In&... in) {
  const bool prefetches = kTunes && (out.prefetches() || ... || in.prefetches());
  for (int64_t i = 0; i < columns; i += unit()) {
    if (prefetches) {
      (in.template prefetch<false>(i), ...);
      out.template prefetch<true>(i);
    }
    body(i, AnyUnit{columns - i, streams});
  }
}

// The same for short arithmetic, which the tests of an AnyUnit would slow down. Each kind of unit
// has code of its own.
template <class Body, class Out, class... In>
HWY_INLINE void along_lines_unrolled(int64_t columns, bool streams, const Body& body,
                                     const Out& out, const In&... in) {
  if constexpr (!kTunes) return along_lines(columns, streams, body, out, in...);
  const bool prefetches = (out.prefetches() || ... || in.prefetches());
  int64_t i = 0;
  const auto whole_units = [&](auto how) MORTAR_INLINED {
    for (; i + unit() <= columns; i += unit()) {
      if (prefetches) {
        (in.template prefetch<false>(i), ...);
        out.template prefetch<true>(i);
      }
      body(i, how);
    }
  };
  kStreams&& streams ? whole_units(Streamed{}) : whole_units(Whole{});
  if (i < columns) body(i, Part{columns - i});
}

}  // namespace mortar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

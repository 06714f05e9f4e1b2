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

// One row of a tile, which may be absent.
template <class T>
class Line {
 public:
  static constexpr Order kOrder = kCheapOrder<T>;

  HWY_INLINE Line(const Tile& tile, int64_t row)
      : data_(tile.row<std::byte>(row)), lead_(tile.prefetch_offset), dtype_(tile.dtype) {}

  HWY_INLINE explicit operator bool() const { return data_ != nullptr; }

  template <Order kAs = kOrder, class Count>
  HWY_INLINE void load(int64_t i, Count count, V& a, V& b) const {
    with_type([&]<class Stored>(Stored) MORTAR_INLINED {
      HWY_NAMESPACE::load<kAs>(reinterpret_cast<const Stored*>(data_) + i, count, a, b);
    });
  }

  template <Order kAs = kOrder, class Count>
  HWY_INLINE void store(int64_t i, Count count, V a, V b) const {
    with_type([&]<class Stored>(Stored) MORTAR_INLINED {
      if constexpr (kIsMixed && std::is_same_v<Stored, BF16>) {
        a = canonical_nan(a);
        b = canonical_nan(b);
      }
      HWY_NAMESPACE::store<kAs>(a, b, reinterpret_cast<Stored*>(data_) + i, count);
    });
  }

  template <bool kToWrite>
  HWY_INLINE void prefetch(int64_t i, size_t columns) const {
    if (!kTunes || lead_ == 0) return;
    with_type([&]<class Stored>(Stored) MORTAR_INLINED {
      prefetch_lines<kToWrite>(address_of(data_, lead_) + i * sizeof(Stored),
                               columns * sizeof(Stored));
    });
  }

 private:
  static constexpr bool kIsMixed = std::is_same_v<T, Mixed>;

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

// For `for_each_unit`. An output that streams has no prefetch offset.
template <class Ask>
struct Prefetches {
  Ask ask;

  HWY_INLINE void at(int64_t i, size_t columns, Whole) const { ask(i, columns); }
};

template <class Out, class... In>
HWY_INLINE auto prefetches(const Out& out, const In&... in) {
  const auto ask = [&](int64_t i, size_t columns) MORTAR_INLINED {
    (in.template prefetch<false>(i, columns), ...);
    out.template prefetch<true>(i, columns);
  };
  return Prefetches<decltype(ask)>{ask};
}

}  // namespace mortar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

// code = clamp(round(x / scale) + zero_point), in the steps that core::encode spells out.
// Reads x twice, the second time from the cache, and writes a byte per element.
#pragma once

#include <algorithm>

#include "backends/cpu/simd/rows.h"

HWY_BEFORE_NAMESPACE();
namespace mortar::cpu::HWY_NAMESPACE {

// Calls body(group, row, first column) for each group of a tile.
template <class Body>
HWY_INLINE void for_each_group(Extent extent, int64_t group_size, const Body& body) {
  for (int64_t row = 0, group = 0; row < extent.rows; ++row) {
    for (int64_t first = 0; first < extent.columns; first += group_size) body(group++, row, first);
  }
}

// How many of a tile's elements lie side by side, from this one on.
HWY_INLINE int64_t adjacent_from(const Tile& tile, Extent extent, int64_t row, int64_t column) {
  const bool has_gaps = tile.stride != extent.columns * size_of(tile.dtype);
  return (has_gaps ? 1 : extent.rows - row) * extent.columns - column;
}

template <class X>
HWY_NOINLINE void range_groups(const Tile x, Extent extent, int64_t group_size, bool widen,
                               Ranges& ranges) {
  using Bits = hwy::UnsignedFromSize<sizeof(X)>;
  constexpr int64_t kMaxCandidates = kMaxLanes * sizeof(float) / sizeof(X);
  const hn::CappedTag<Bits, kMaxCandidates> d;
  const hn::RebindToSigned<decltype(d)> di;
  const auto step = static_cast<int64_t>(hn::Lanes(d));

  // Two vectors of candidates for each group.
  alignas(kCacheLine) Bits found[2 * kMaxGroups * kMaxCandidates];
  int64_t count = 0;
  const bool few = group_size <= 6;  // a vector would take longer to reduce than these to compare
  for_each_group(extent, group_size, [&](int64_t, int64_t row, int64_t first) MORTAR_INLINED {
    const Bits* from = x.row<Bits>(row) + first;
    if (few) {
      std::make_signed_t<Bits> highest = 0;
      Bits lowest = 0;
#pragma GCC unroll 6
      for (int64_t i = 0; i < 6; ++i) {
        if (i == group_size) break;
        highest = std::max(highest, static_cast<decltype(highest)>(from[i]));
        lowest = std::max(lowest, from[i]);
      }
      found[count++] = static_cast<Bits>(highest);
      found[count++] = lowest;
      return;
    }
    const Prefetcher<X, 2> prefetch(x, row, first);
    auto highest = hn::Zero(di);
    auto lowest = hn::Zero(d);
    const auto take = [&](auto v) MORTAR_INLINED {
      highest = hn::Max(highest, hn::BitCast(di, v));
      lowest = hn::Max(lowest, v);
    };
    if (group_size <= step && adjacent_from(x, extent, row, first) >= step) {
      take(hn::IfThenElseZero(hn::FirstN(d, group_size), hn::LoadU(d, from)));
    } else {
      for_each_unit(group_size, false, prefetch, [&](int64_t i, auto columns) MORTAR_INLINED {
        with_source(from + i, columns, [&](const Bits* whole) MORTAR_INLINED {
          for (int64_t j = 0; j < unit(); j += step) take(hn::LoadU(d, whole + j));
        });
      });
    }
    hn::Store(hn::BitCast(d, highest), d, found + count++ * step);
    hn::Store(lowest, d, found + count++ * step);
  });

  // Halving all the groups together takes far fewer shuffles than reducing each.
  for (int64_t left = count * step; !few && left > count; left /= 2) {
    for (int64_t i = 0; i < left; i += 2 * step) {
      auto a = hn::Load(d, found + i);
      auto b = hn::Load(d, found + i + step);
      deal_even_odd(d, a, b);
      hn::Store(hn::Max(a, b), d, found + i / 2);
    }
  }
  for (int64_t i = 0; i < count; i += unit()) {
    V a;
    V b;
    load_unit<Order::natural>(reinterpret_cast<const X*>(found + i), a, b);
    const auto keep = [&](V v, uint32_t* at) MORTAR_INLINED {
      hn::StoreU(widen ? hn::Max(bits_of(v), hn::LoadU(du, at)) : bits_of(v), du, at);
    };
    keep(a, ranges.bits + i);
    keep(b, ranges.bits + i + lanes());
  }
}

inline void range(const Tile& x, Extent extent, int64_t group_size, bool widen, Ranges& ranges) {
  with_float_type(x.dtype, [&]<class X>(X) MORTAR_INLINED {
    range_groups<X>(x, extent, group_size, widen, ranges);
  });
}

// With the scheme known, the compiler vectorises this over the groups.
template <Scheme kScheme>
[[gnu::flatten]] void choose_groups(core::QuantFormat format, const Ranges& ranges, int64_t groups,
                                    GroupParams& params) {
  format.scheme = kScheme;
  for (int64_t i = 0; i < groups; ++i) {
    const auto lowest = std::bit_cast<float>(ranges.bits[2 * i + 1]);
    const core::QParams chosen = core::choose_qparams(format, lowest > 0 ? 0 : lowest,
                                                      std::bit_cast<float>(ranges.bits[2 * i]));
    params.scale[i] = chosen.scale;
    params.zero_point[i] = chosen.zero_point;
  }
}

inline RareGroups choose(const core::QuantFormat& format, const Ranges& ranges, int64_t groups,
                         GroupParams& params) {
  static constexpr auto kChoosers =
      []<int32_t... kScheme>(std::integer_sequence<int32_t, kScheme...>) {
        return std::array{choose_groups<Scheme{kScheme}>...};
      }(std::make_integer_sequence<int32_t, MORTAR_SCHEME_MX_FLOOR>());
  kChoosers[static_cast<int>(format.scheme)](format, ranges, groups, params);
  constexpr auto kMaxTiny = std::bit_cast<uint32_t>(0x1p-116F);
  RareGroups rare{};
  for (int64_t i = 0; i < groups; ++i) {
    const uint32_t peak = std::max(ranges.bits[2 * i], ranges.bits[2 * i + 1] & 0x7FFFFFFF);
    rare.non_finite |= uint64_t{std::isnan(params.scale[i])} << i;
    rare.tiny |= uint64_t{peak - 1 < kMaxTiny} << i;
  }
  return rare;
}

// Adding this rounds to a whole number, which the low bits then hold.
constexpr float kAnchor = 0x1.8p23F;

// A coder gives values that are ready to be stored as its Code.
struct FittingCoder {
  using Code = uint8_t;

  HWY_INLINE FittingCoder(const core::QuantFormat&, core::QParams params)
      : inverse(1 / params.scale) {}

  HWY_INLINE V operator()(V x) const { return hn::Add(hn::Mul(x, splat(inverse)), splat(kAnchor)); }

  float inverse;
};

template <core::CodeRule kRule>
struct IntegerCoder {
  using Code = uint8_t;

  HWY_INLINE IntegerCoder(const core::QuantFormat& format, core::QParams qparams)
      : params(qparams),
        inverse(1 / qparams.scale),
        late_shift(kShiftsFirst ? 0 : qparams.zero_point),
        least(format.min - late_shift),
        most(format.max - late_shift) {}

  HWY_INLINE V operator()(V x) const {
    const V clamped = hn::Min(hn::Max(level(x), splat(least)), splat(most));
    return hn::Add(hn::Add(clamped, splat(kAnchor)), splat(late_shift));
  }

  HWY_INLINE V level(V x) const {
    if constexpr (kRule == core::CodeRule::divide) return hn::Div(x, splat(params.scale));
    if constexpr (kRule == core::CodeRule::shifted_wide) {
      constexpr double kWide = 0x1.8p52;
      const double wide_inverse = 1 / static_cast<double>(params.scale);
      alignas(kCacheLine) float levels[kMaxLanes];
      hn::Store(x, df, levels);
      for (int64_t i = 0; i < lanes(); ++i) {
        levels[i] =
            static_cast<float>(levels[i] * wide_inverse + params.zero_point + kWide - kWide);
      }
      return hn::Load(df, levels);
    }
    const V level = hn::Mul(x, splat(inverse));
    return kShiftsFirst ? hn::Add(level, splat(params.zero_point)) : level;
  }

  static constexpr bool kShiftsFirst =
      kRule == core::CodeRule::shifted || kRule == core::CodeRule::shifted_wide;
  core::QParams params;
  float inverse;
  float late_shift;
  float least;
  float most;
};

template <class Fp8, bool kFits>
struct Fp8Coder {
  using Code = Fp8;

  HWY_INLINE Fp8Coder(const core::QuantFormat& format, core::QParams params)
      : inverse(1 / params.scale), largest(format.max) {}

  HWY_INLINE V operator()(V x) const {
    const V level = hn::Mul(x, splat(inverse));
    return kFits ? level : hn::Min(hn::Max(level, splat(-largest)), splat(largest));
  }

  float inverse;
  float largest;
};

template <class X, class Coder>
HWY_NOINLINE void encode_groups(const Tile x, const Tile codes, Extent extent, int64_t group_size,
                                const GroupParams& params, const core::QuantFormat format) {
  constexpr Order kOrder = kCheapOrder<X>;
  for_each_group(extent, group_size, [&](int64_t group, int64_t row, int64_t first) MORTAR_INLINED {
    const X* from = x.row<X>(row) + first;
    auto* to = codes.row<typename Coder::Code>(row) + first;
    const Coder coder(format, {params.scale[group], params.zero_point[group]});
    const Prefetcher<X, 2> prefetch(x, row, first);
    // A whole unit is quicker than a part. The later groups write over what it codes of theirs.
    const int64_t whole = (group_size + unit() - 1) & -unit();
    const bool has_room =
        whole == group_size || std::min(adjacent_from(x, extent, row, first),
                                        adjacent_from(codes, extent, row, first)) >= whole;
    for_each_unit(has_room ? whole : group_size, codes.streams, prefetch.and_output(codes, to),
                  stored<kOrder>(mapped(coder, loaded<kOrder>(from)), to));
  });
}

template <class X>
HWY_INLINE auto* choose_encoder(const core::QuantFormat& format) {
  using core::CodeRule;
  if (format.dtype == DType::fp8_e4m3) {
    return format.fits ? &encode_groups<X, Fp8Coder<E4M3, true>>
                       : &encode_groups<X, Fp8Coder<E4M3, false>>;
  }
  if (format.dtype == DType::fp8_e5m2) {
    return format.fits ? &encode_groups<X, Fp8Coder<E5M2, true>>
                       : &encode_groups<X, Fp8Coder<E5M2, false>>;
  }
  if (format.fits) return &encode_groups<X, FittingCoder>;
  switch (format.rule) {
    case CodeRule::reciprocal: return &encode_groups<X, IntegerCoder<CodeRule::reciprocal>>;
    case CodeRule::divide: return &encode_groups<X, IntegerCoder<CodeRule::divide>>;
    case CodeRule::shifted: return &encode_groups<X, IntegerCoder<CodeRule::shifted>>;
    case CodeRule::shifted_wide: return &encode_groups<X, IntegerCoder<CodeRule::shifted_wide>>;
  }
  __builtin_unreachable();
}

inline void encode(const Tile& x, const Tile& codes, Extent extent, int64_t group_size,
                   const GroupParams& params, const core::QuantFormat& format) {
  with_float_type(x.dtype, [&]<class X>(X) MORTAR_INLINED {
    choose_encoder<X>(format)(x, codes, extent, group_size, params, format);
  });
}

// The compiler vectorises these loops.
inline void sum_codes(const Tile& codes, Extent extent, int64_t group_size, int32_t* sums) {
  // With its top bit flipped, an int8 reads as a uint8 that is 128 greater.
  const uint8_t flip = codes.dtype == DType::int8 ? 128 : 0;
  for_each_group(extent, group_size, [&](int64_t group, int64_t row, int64_t first) MORTAR_INLINED {
    const uint8_t* from = codes.row<uint8_t>(row) + first;
    int32_t sum = 0;
    for (int64_t i = 0; i < group_size; ++i) sum += static_cast<uint8_t>(from[i] ^ flip);
    sums[group] += sum - static_cast<int32_t>(flip * group_size);
  });
}

// y = (code - zero_point) * scale
template <class Code, class Out>
HWY_NOINLINE void decode_groups(const Tile codes, const Tile out, Extent extent, int64_t group_size,
                                const GroupParams& params) {
  for_each_group(extent, group_size, [&](int64_t group, int64_t row, int64_t first) MORTAR_INLINED {
    const Code* from = codes.row<Code>(row) + first;
    Out* to = out.row<Out>(row) + first;
    const auto decoded =
        [zero_point = params.zero_point[group], scale = params.scale[group]](V code)
            MORTAR_INLINED { return hn::Mul(hn::Sub(code, splat(zero_point)), splat(scale)); };
    for_each_unit(group_size, out.streams,
                  Prefetcher<Code, 1>(codes, row, first).and_output(out, to),
                  stored<Order::natural>(mapped(decoded, loaded<Order::natural>(from)), to));
  });
}

inline void decode(const Tile& codes, const Tile& out, Extent extent, int64_t group_size,
                   const GroupParams& params) {
  with_float_type(out.dtype, [&]<class Out>(Out) MORTAR_INLINED {
    auto* kernel = decode_groups<int8_t, Out>;
    if (codes.dtype == DType::uint8) kernel = decode_groups<uint8_t, Out>;
    if (codes.dtype == DType::fp8_e4m3) kernel = decode_groups<E4M3, Out>;
    if (codes.dtype == DType::fp8_e5m2) kernel = decode_groups<E5M2, Out>;
    kernel(codes, out, extent, group_size, params);
  });
}

}  // namespace mortar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

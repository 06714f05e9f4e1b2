// code = clamp(round(x / scale) + zero_point), in the steps that core::encode spells out.
// Reads x twice, the second time from the cache, and writes a byte per element.
#pragma once

#include <algorithm>

#include "backends/cpu/simd/conversions.h"

HWY_BEFORE_NAMESPACE();
namespace mortar::cpu::HWY_NAMESPACE {

// Calls body(group, row, first column) for each group of a tile.
template <class Body>
HWY_INLINE void for_each_group(Extent extent, int64_t group_size, const Body& body) {
  for (int64_t row = 0, group = 0; row < extent.rows; ++row) {
    for (int64_t first = 0; first < extent.columns; first += group_size) body(group++, row, first);
  }
}

// Bits is the unsigned integer of the elements' size.
template <class Bits>
HWY_NOINLINE void range_groups(const Tile x, Extent extent, int64_t group_size, RangeBits* ranges) {
  const hn::CappedTag<Bits, kMaxLanes * sizeof(float) / sizeof(Bits)> d;
  const hn::RebindToSigned<decltype(d)> di;
  for_each_group(extent, group_size, [&](int64_t group, int64_t row, int64_t first) MORTAR_INLINED {
    const Bits* from = x.row<Bits>(row) + first;
    auto highest = hn::Zero(di);
    auto lowest = hn::Zero(d);
    for_each_unit(group_size, [&](int64_t i, auto count) MORTAR_INLINED {
      with_source(from + i, count, [&](const Bits* whole) MORTAR_INLINED {
        for (int64_t j = 0; j < unit(); j += static_cast<int64_t>(hn::Lanes(d))) {
          const auto v = hn::LoadU(d, whole + j);
          highest = hn::Max(highest, hn::BitCast(di, v));
          lowest = hn::Max(lowest, v);
        }
      });
    });
    RangeBits& range = ranges[group];
    range.highest = std::max<int32_t>(range.highest, hn::GetLane(hn::MaxOfLanes(di, highest)));
    range.lowest = std::max<uint32_t>(range.lowest, hn::GetLane(hn::MaxOfLanes(d, lowest)));
  });
}

inline void range(const Tile& x, Extent extent, int64_t group_size, RangeBits* ranges) {
  if (x.dtype == DType::f32) return range_groups<uint32_t>(x, extent, group_size, ranges);
  range_groups<uint16_t>(x, extent, group_size, ranges);
}

// A coder leaves each value's code in the low byte of its lane.
template <core::CodeRule kRule>
struct IntegerCoder {
  HWY_INLINE IntegerCoder(const core::Codebook& book, core::QParams qparams)
      : params(qparams),
        inverse(1 / qparams.scale),
        late_shift(kShiftsFirst ? 0 : qparams.zero_point),
        least(book.min - late_shift),
        most(book.max - late_shift) {}

  HWY_INLINE VU operator()(V x) const {
    // Adding this rounds to a whole number, which the low bits then hold.
    constexpr float kAnchor = 0x1.8p23F;
    const V clamped = hn::Min(hn::Max(level(x), splat(least)), splat(most));
    return hn::Add(bits_of(hn::Add(clamped, splat(kAnchor))),
                   bits(static_cast<int32_t>(late_shift)));
  }

  HWY_INLINE V level(V x) const {
    if constexpr (kRule == core::CodeRule::divide) return hn::Div(x, splat(params.scale));
    if constexpr (kRule == core::CodeRule::shifted_wide) {
      constexpr double kAnchor = 0x1.8p52;
      const double wide_inverse = 1 / static_cast<double>(params.scale);
      alignas(kCacheLine) float levels[kMaxLanes];
      hn::Store(x, df, levels);
      for (int64_t i = 0; i < lanes(); ++i) {
        levels[i] = static_cast<float>(levels[i] * wide_inverse + params.zero_point + kAnchor - kAnchor);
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

template <class Fp8>
struct Fp8Coder {
  HWY_INLINE Fp8Coder(const core::Codebook& book, core::QParams params)
      : inverse(1 / params.scale), largest(book.max) {}

  HWY_INLINE VU operator()(V x) const {
    constexpr int kDropped = 23 - Fp8::kMantissa;
    constexpr uint32_t kLeastNormal = uint32_t{128 - Fp8::kBias} << 23;
    // The anchor's last bit is worth one fp8 step in the value's binade, so adding it rounds to
    // whole steps. Its low byte takes the least exponent back out of the code.
    constexpr uint32_t kToAnchor = (uint32_t{kDropped} << 23) + (-(kLeastNormal >> kDropped) & 0xFF);
    const V level = hn::Mul(x, splat(inverse));
    const V magnitude = hn::Min(hn::Abs(level), splat(largest));
    const VU binade = hn::Max(hn::And(bits_of(magnitude), bits(0x7F800000)), bits(kLeastNormal));
    const VU steps = bits_of(hn::Add(magnitude, from_bits(hn::Add(binade, bits(kToAnchor)))));
    const VU sign = hn::And(hn::ShiftRight<24>(bits_of(level)), bits(0x80));
    return hn::Or(hn::Add(steps, hn::ShiftRight<kDropped>(binade)), sign);
  }

  float inverse;
  float largest;
};

template <class X, class Coder>
HWY_NOINLINE void encode_groups(const Tile x, const Tile codes, Extent extent, int64_t group_size,
                                const core::QParams* params, const core::Codebook book) {
  constexpr Order kOrder = kCheapOrder<X>;
  for_each_group(extent, group_size, [&](int64_t group, int64_t row, int64_t first) MORTAR_INLINED {
    const X* from = x.row<X>(row) + first;
    uint8_t* to = codes.row<uint8_t>(row) + first;
    const Coder coder(book, params[group]);
    for_each_unit(group_size, [&](int64_t i, auto count) MORTAR_INLINED {
      V a;
      V b;
      prefetch(from + i, x.ahead);
      load<kOrder>(from + i, count, a, b);
      with_target(to + i, count, [&](uint8_t* whole) MORTAR_INLINED {
        store_low_bytes<kOrder>(coder(a), coder(b), whole);
      });
    });
  });
}

inline void encode(const Tile& x, const Tile& codes, Extent extent, int64_t group_size,
                   const core::QParams* params, const core::Codebook& book) {
  using core::CodeRule;
  with_float_type(x.dtype, [&]<class X>(X) MORTAR_INLINED {
    auto* kernel = encode_groups<X, IntegerCoder<CodeRule::reciprocal>>;
    if (book.rule == CodeRule::divide) kernel = encode_groups<X, IntegerCoder<CodeRule::divide>>;
    if (book.rule == CodeRule::shifted) kernel = encode_groups<X, IntegerCoder<CodeRule::shifted>>;
    if (book.rule == CodeRule::shifted_wide) {
      kernel = encode_groups<X, IntegerCoder<CodeRule::shifted_wide>>;
    }
    if (book.dtype == DType::fp8_e4m3) kernel = encode_groups<X, Fp8Coder<E4M3>>;
    if (book.dtype == DType::fp8_e5m2) kernel = encode_groups<X, Fp8Coder<E5M2>>;
    kernel(x, codes, extent, group_size, params, book);
  });
}

// y = (code - zero_point) * scale
template <class Code, class Out>
HWY_NOINLINE void decode_groups(const Tile codes, const Tile out, Extent extent, int64_t group_size,
                                const core::QParams* params) {
  for_each_group(extent, group_size, [&](int64_t group, int64_t row, int64_t first) MORTAR_INLINED {
    const Code* from = codes.row<Code>(row) + first;
    Out* to = out.row<Out>(row) + first;
    const V zero_point = splat(params[group].zero_point);
    const V scale = splat(params[group].scale);
    for_each_unit(group_size, [&](int64_t i, auto count) MORTAR_INLINED {
      V a;
      V b;
      prefetch(from + i, codes.ahead);
      load<Order::natural>(from + i, count, a, b);
      store<Order::natural>(hn::Mul(hn::Sub(a, zero_point), scale),
                            hn::Mul(hn::Sub(b, zero_point), scale), to + i, count);
    });
  });
}

inline void decode(const Tile& codes, const Tile& out, Extent extent, int64_t group_size,
                   const core::QParams* params) {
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

// code = round(x / scale), with a scale of one byte for each group, and its inverse. A row goes in
// strips: the peaks of a strip's groups, all their scales at once, and then the codes, from the
// first-level cache.
#include "backends/cpu/block_scales.h"

#include "backends/cpu/simd/rows.h"

HWY_BEFORE_NAMESPACE();
namespace mortar::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kStripGroups = 64;

// In place of a storage type.
struct Fp4 {};

template <class Code>
constexpr int64_t kPerByte = std::is_same_v<Code, Fp4> ? 2 : 1;

// The two codes of a byte are an even and an odd column.
template <class Code, class Float>
constexpr Order kOrderFor = kPerByte<Code> == 2 ? Order::even_odd : kCheapOrder<Float>;

HWY_INLINE VU magnitude(V v) { return hn::And(bits_of(v), bits(INT32_MAX)); }

HWY_INLINE int shift_for(int64_t group_size) {
  return std::countr_zero(static_cast<uint64_t>(group_size));
}

// Multiplies the unit at column i by the factors of its groups, of which a long unit may have two.
template <Order kOrder>
HWY_INLINE void scale_unit(const float* factors, int shift, int64_t i, V& a, V& b) {
  V of_a = splat(factors[i >> shift]);
  V of_b = of_a;
  if (unit() > core::kMinBlockSize) {
    of_b = splat(factors[(i + lanes()) >> shift]);
    if (kOrder == Order::even_odd)
      of_a = of_b = hn::IfThenElse(hn::FirstN(df, lanes() / 2), of_a, of_b);
  }
  a = hn::Mul(a, of_a);
  b = hn::Mul(b, of_b);
}

// ---- fp4

// The codes step by 0.5, by 1 and by 2, so the least of three rounded lines is the nearest code.
HWY_INLINE VU to_fp4(V level) {
  constexpr float kAnchor = 0x1p23F;  // rounds to a whole number, which the low bits then hold
  const V size = hn::Abs(level);
  const VU low = hn::Min(bits_of(fused(size, splat(2), splat(kAnchor))),
                         bits_of(hn::Add(size, splat(kAnchor + 2))));
  const VU high =
      hn::Min(bits_of(fused(size, splat(0.5F), splat(kAnchor + 4))), bits_of(splat(kAnchor + 7)));
  return hn::Min(low, high);
}

// Of the low four bits.
HWY_INLINE V from_fp4(VU code) {
  const VU size = hn::And(code, bits(7));
  const VU normal = hn::Add(hn::ShiftLeft<22>(size), bits(126 << 23));
  const VU small = hn::IfThenElseZero(hn::TestBit(size, bits(1)), bits(126 << 23));
  const VU value = hn::IfThenElse(hn::Eq(hn::And(size, bits(6)), bits(0)), small, normal);
  return from_bits(hn::Or(value, hn::ShiftLeft<31>(hn::ShiftRight<3>(code))));
}

HWY_INLINE Whole bytes_of_pairs(Whole) { return {}; }
HWY_INLINE Part bytes_of_pairs(Part part) { return {part.count / 2}; }

template <class Code, Order kOrder, class Count>
HWY_INLINE void store_codes(V a, V b, std::byte* row, int64_t i, Count count, float largest) {
  if constexpr (kPerByte<Code> == 2) {
    const hn::Rebind<uint8_t, DF> d8;
    const VU signs = hn::Or(hn::And(hn::ShiftRight<28>(bits_of(a)), bits(0x8)),
                            hn::And(hn::ShiftRight<24>(bits_of(b)), bits(0x80)));
    const VU pairs = hn::Or(hn::Or(to_fp4(a), hn::ShiftLeft<4>(to_fp4(b))), signs);
    with_target(reinterpret_cast<uint8_t*>(row) + i / 2, bytes_of_pairs(count),
                [&](uint8_t* to, Whole)
                    MORTAR_INLINED { hn::StoreU(hn::TruncateTo(d8, pairs), d8, to); });
  } else {
    const auto clamped = [&](V v) MORTAR_INLINED {
      return hn::Min(hn::Max(v, splat(-largest)), splat(largest));
    };
    store<kOrder>(clamped(a), clamped(b), reinterpret_cast<Code*>(row) + i, count);
  }
}

template <class Code, Order kOrder, class Count>
HWY_INLINE void load_codes(const std::byte* row, int64_t i, Count count, V& a, V& b) {
  if constexpr (kPerByte<Code> == 2) {
    with_source(reinterpret_cast<const uint8_t*>(row) + i / 2, bytes_of_pairs(count),
                [&](const uint8_t* from) MORTAR_INLINED {
                  const VU pairs = hn::PromoteTo(du, hn::LoadU(hn::Rebind<uint8_t, DF>(), from));
                  a = from_fp4(pairs);
                  b = from_fp4(hn::ShiftRight<4>(pairs));
                });
  } else {
    load<kOrder>(reinterpret_cast<const Code*>(row) + i, count, a, b);
  }
}

template <class Body>
HWY_INLINE void with_code_type(DType dtype, const Body& body) {
  if (dtype == DType::fp8_e4m3) return body(E4M3{});
  if (dtype == DType::fp8_e5m2) return body(E5M2{});
  body(Fp4{});
}

// ---- Scales

// Leaves the f32 bits of each group's largest magnitude at the start of `found`.
template <class X>
HWY_NOINLINE void find_peaks(const X* from, int64_t columns, int64_t group_size, uint32_t* found) {
  constexpr Order kOrder = kCheapOrder<X>;
  const int64_t slice = std::max(group_size, unit());  // gives one vector of candidates
  const auto peaks_of = [&](int64_t i, auto count) MORTAR_INLINED {
    V a;
    V b;
    load<kOrder>(from + i, count, a, b);
    if (kOrder == Order::natural && unit() > core::kMinBlockSize && group_size < unit())
      deal_even_odd(df, a, b);
    return hn::Max(magnitude(a), magnitude(b));
  };
  int64_t first = 0;
  int64_t count = 0;
  const auto whole_slices = [&](int64_t size) MORTAR_INLINED {
    for (; first + size <= columns; first += size, count += lanes()) {
      VU peak = peaks_of(first, Whole{});
      for (int64_t i = unit(); i < size; i += unit())
        peak = hn::Max(peak, peaks_of(first + i, Whole{}));
      hn::Store(peak, du, found + count);
    }
  };
  // With the usual sizes known, the inner loop goes.
  if (kTunes && slice == unit()) whole_slices(unit());
  if (kTunes && slice == 2 * unit()) whole_slices(2 * unit());
  whole_slices(slice);
  if (first < columns) {
    VU peak = hn::Zero(du);
    for (int64_t i = first; i < columns; i += unit())
      peak = hn::Max(peak, peaks_of(i, Part{std::min(unit(), columns - i)}));
    hn::Store(peak, du, found + count);
    count += lanes();
  }
  // Halving all the groups together takes far fewer shuffles than reducing each.
  for (int64_t each = group_size < slice ? lanes() / 2 : lanes(); each > 1; each /= 2, count /= 2) {
    for (int64_t i = 0; i < count; i += 2 * lanes()) {
      VU a = hn::Load(du, found + i);
      VU b = hn::Load(du, found + i + lanes());
      deal_even_odd(du, a, b);
      hn::Store(hn::Max(a, b), du, found + i / 2);
    }
  }
}

struct Strip {
  alignas(kCacheLine) uint32_t peaks[(kStripGroups + 1) * kMaxLanes];
  alignas(kCacheLine) float inverses[kStripGroups + kSlack];
};

// Returns whether any group is blank. The compiler vectorises the loops.
[[gnu::flatten]] HWY_NOINLINE bool choose_scales(const core::QuantStage& quant, float outer_scale,
                                                 int64_t groups, Strip& strip,
                                                 uint8_t* __restrict scales) {
  uint32_t blanks = 0;
  const auto choose = [&](const auto& scale_of) MORTAR_INLINED {
    for (int64_t i = 0; i < groups; ++i) {
      const core::BlockScale scale = scale_of(strip.peaks[i]);
      strip.peaks[i] = scale.code;
      strip.inverses[i] = scale.inverse;
      blanks |= scale.inverse == 0 ? 1 : 0;
    }
  };
  if (!quant.blocks->is_nvfp4()) {
    choose([rule = quant.blocks->mx](uint32_t peak)
               MORTAR_INLINED { return core::mx_scale(rule, peak); });
  } else if (const core::Nvfp4Rule rule(outer_scale); quant.format.scheme == Scheme::nvfp4) {
    choose([rule](uint32_t peak) MORTAR_INLINED { return core::nvfp4_scale<false>(rule, peak); });
  } else {
    choose([rule](uint32_t peak) MORTAR_INLINED { return core::nvfp4_scale<true>(rule, peak); });
  }
  strip.inverses[groups] = 0;  // for the half of a unit past the end
  for (int64_t i = 0; i < groups; ++i) scales[i] = static_cast<uint8_t>(strip.peaks[i]);
  return blanks != 0;
}

// ---- Kernels

void finite_peaks(const Tile& x, Extent extent, float* peaks) {
  // Doubled, the bits lose their sign. With this added, those that are not finite wrap around.
  constexpr uint32_t kWrap = 1 << 24;
  with_float_type(x.dtype, [&]<class X>(X) MORTAR_INLINED {
    for (int64_t row = 0; row < extent.rows; ++row) {
      VU even = bits(kWrap);
      VU odd = even;
      const auto take = [&](int64_t i, auto count) MORTAR_INLINED {
        V a;
        V b;
        load<kCheapOrder<X>>(x.row<X>(row) + i, count, a, b);
        even = hn::Max(even, hn::Add(hn::Add(bits_of(a), bits_of(a)), bits(kWrap)));
        odd = hn::Max(odd, hn::Add(hn::Add(bits_of(b), bits_of(b)), bits(kWrap)));
      };
      for_each_unit(extent.columns, false, Prefetcher<X, 1>(x, row), take);
      const uint32_t most = hn::GetLane(hn::MaxOfLanes(du, hn::Max(even, odd)));
      peaks[row] = std::max(peaks[row], std::bit_cast<float>((most - kWrap) / 2));
    }
  });
}

// Of one row.
template <class X, class Code>
HWY_NOINLINE void encode_strip(const Tile x, const Tile codes, int64_t columns, int shift,
                               const float* inverses, float largest) {
  constexpr Order kOrder = kOrderFor<Code, X>;
  const X* from = x.row<X>(0);
  const Prefetcher<X, 1> prefetch(x, 0);
  const auto step = [&](int64_t i, auto count) MORTAR_INLINED {
    V a;
    V b;
    load<kOrder>(from + i, count, a, b);
    scale_unit<kOrder>(inverses, shift, i, a, b);
    store_codes<Code, kOrder>(a, b, codes.data, i, count, largest);
  };
  if constexpr (kPerByte<Code> == 2) {
    for_each_unit(columns, false, prefetch, step);
  } else {
    for_each_unit(columns, codes.streams, prefetch.and_output(codes, codes.data), step);
  }
}

void encode_blocks(const Tile& x, const Tile& codes, Extent extent, const core::QuantStage& quant,
                   const float* outer_scales, uint8_t* scales) {
  const int64_t size = quant.group_size;
  const int shift = shift_for(size);
  const int halved = quant.format.dtype == DType::fp4_e2m1 ? 1 : 0;
  const int64_t strip_columns = std::min<int64_t>(kStripGroups * size, 4096);
  auto* encode = &encode_strip<float, Fp4>;
  with_float_type(x.dtype, [&]<class X>(X) MORTAR_INLINED {
    with_code_type(quant.format.dtype,
                   [&]<class Code>(Code) MORTAR_INLINED { encode = &encode_strip<X, Code>; });
  });
  Strip strip;
  for (int64_t row = 0; row < extent.rows; ++row) {
    const float outer_scale = quant.blocks->is_nvfp4() ? outer_scales[row] : 1;
    for (int64_t first = 0; first < extent.columns; first += strip_columns) {
      const int64_t columns = std::min(strip_columns, extent.columns - first);
      const int64_t groups = (columns + size - 1) >> shift;
      const Tile from = x.from(row, first);
      with_float_type(x.dtype, [&]<class X>(X) MORTAR_INLINED {
        find_peaks(from.row<X>(0), columns, size, strip.peaks);
      });
      const bool has_blanks = choose_scales(quant, outer_scale, groups, strip, scales);
      scales += groups;
      if (codes.data == nullptr) continue;
      Tile to = codes.from(row, first >> halved);
      to.streams &= !has_blanks;  // since some are written twice
      encode(from, to, columns, shift, strip.inverses, quant.format.max);
      for (int64_t i = 0; has_blanks && i < groups; ++i) {
        if (strip.inverses[i] != 0) continue;
        std::memset(to.data + (i * size >> halved), core::blank_codes(quant.format.dtype),
                    std::min(size, columns - i * size) >> halved);
      }
    }
  }
}

// y = code * scale * outer_scale, where the first product is exact
template <class Code, class Out>
HWY_NOINLINE void decode_row(const Tile codes, const Tile out, int64_t columns, int shift,
                             const float* scales, float outer_scale) {
  constexpr Order kOrder = kOrderFor<Code, float>;
  Out* to = out.row<Out>(0);
  const auto step = [&](int64_t i, auto count) MORTAR_INLINED {
    V a;
    V b;
    load_codes<Code, kOrder>(codes.data, i, count, a, b);
    scale_unit<kOrder>(scales, shift, i, a, b);
    store<kOrder>(hn::Mul(a, splat(outer_scale)), hn::Mul(b, splat(outer_scale)), to + i, count);
  };
  for_each_unit(columns, out.streams, Prefetcher<uint8_t, 1>(codes, 0).and_output(out, to), step);
}

void decode_blocks(const Tile& codes, const Tile& out, Extent extent,
                   const core::DequantizeTask& task, const float* outer_scales,
                   const uint8_t* scales) {
  const int shift = shift_for(task.group_size);
  const int64_t groups = (extent.columns + task.group_size - 1) >> shift;
  const int64_t count = extent.rows * groups;
  const DType dtype = task.scale.dtype;
  float values[kMaxBlockScales];
  for (int64_t i = 0; i < count; ++i) values[i] = core::block_scale_value(dtype, scales[i]);
  values[count] = 0;  // for the half of a unit past the end
  with_float_type(out.dtype, [&]<class Out>(Out) MORTAR_INLINED {
    with_code_type(task.codes, [&]<class Code>(Code) MORTAR_INLINED {
      for (int64_t row = 0; row < extent.rows; ++row) {
        decode_row<Code, Out>(codes.from(row, 0), out.from(row, 0), extent.columns, shift,
                              values + row * groups, outer_scales[row]);
      }
    });
  });
}

}  // namespace

extern const BlockKernels kBlockKernels{finite_peaks, encode_blocks, decode_blocks};

}  // namespace mortar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

// code = round(x / scale), with a scale of one byte for each group, and its inverse. A row goes in
// strips: the peaks of a strip's groups, all their scales at once, and then the codes, from the
// first-level cache.
#include "backends/cpu/block_scales.h"

#include "backends/cpu/simd/block_codes.h"
#include "backends/cpu/simd/peaks.h"

HWY_BEFORE_NAMESPACE();
namespace mortar::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kStripGroups = 64;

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

// ---- Scales

struct Strip {
  alignas(kCacheLine) uint32_t peaks[(kStripGroups + 2) * kMaxLanes];  // and then the scales' bytes
  alignas(kCacheLine) float inverses[kStripGroups + kSlack];
};

// Whether any of a strip's groups is so.
struct Rarities {
  bool blank;
  bool tiny;  // not all zeros, but all near the subnormals
};

// The compiler vectorises the loops.
[[gnu::flatten]] HWY_NOINLINE Rarities choose_scales(const core::QuantStage& quant,
                                                     float outer_scale, int64_t groups,
                                                     Strip& strip, uint8_t* __restrict scales) {
  uint32_t rare = 0;
  const auto choose = [&](const auto& scale_of) MORTAR_INLINED {
    for (int64_t i = 0; i < groups; ++i) {
      const core::BlockScale scale = scale_of(strip.peaks[i]);
      rare |= (scale.inverse == 0 ? 1 : 0) |
              (strip.peaks[i] - 1 < std::bit_cast<uint32_t>(0x1p-108F) ? 2 : 0);
      strip.peaks[i] = scale.code;
      strip.inverses[i] = scale.inverse;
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
  return {(rare & 1) != 0, (rare & 2) != 0};
}

// ---- Kernels

template <class Code, class X, class Count>
HWY_INLINE void encode_unit(const X* from, std::byte* codes, int64_t i, Count count, int shift,
                            const float* inverses) {
  constexpr Order kOrder = kOrderFor<Code, X>;
  V a;
  V b;
  load<kOrder>(from + i, count, a, b);
  scale_unit<kOrder>(inverses, shift, i, a, b);
  store_codes<Code, kOrder>(a, b, codes, i, count);
}

template <class X, class Code, class Step>
HWY_INLINE void along_strip(const Tile& x, const Tile& codes, int64_t columns, const Step& step) {
  const Prefetcher<X, 1> prefetch(x, 0);
  if constexpr (kPerByte<Code> == 2) {
    for_each_unit(columns, false, prefetch, step);
  } else {
    for_each_unit(columns, codes.streams, prefetch.and_output(codes, codes.data), step);
  }
}

// Of one row.
template <class X, class Code>
HWY_NOINLINE void encode_strip(const Tile x, const Tile codes, int64_t columns, int shift,
                               const float* inverses) {
  along_strip<X, Code>(x, codes, columns, [&](int64_t i, auto count) MORTAR_INLINED {
    encode_unit<Code>(x.row<X>(0), codes.data, i, count, shift, inverses);
  });
}

#if HWY_TARGET != HWY_SCALAR
// MX of bf16, in lanes of 16 bits: a power of two only moves an exponent. That is wrong for a
// subnormal, which is too small to have a code if its block's scale is at least 2^-116.
template <class Code>
HWY_NOINLINE void shift_strip(const Tile x, const Tile codes, int64_t columns, int shift,
                              const float* inverses) {
  constexpr uint32_t kMost = (127 + 116) << 23;
  alignas(kCacheLine) uint32_t offsets[kStripGroups + kSlack];
  for (int64_t i = 0; i <= (columns - 1) >> shift; ++i)
    offsets[i] =
        (((std::min(std::bit_cast<uint32_t>(inverses[i]), kMost) >> 16) - 0x3F80) & 0xFFFF) *
        0x10001;
  offsets[((columns - 1) >> shift) + 1] = 0;
  along_strip<BF16, Code>(x, codes, columns, [&](int64_t i, auto count) MORTAR_INLINED {
    VU pairs = bits(offsets[i >> shift]);
    if (unit() > core::kMinBlockSize)
      pairs =
          hn::IfThenElse(hn::FirstN(du, lanes() / 2), pairs, bits(offsets[(i + lanes()) >> shift]));
    const auto offset = hn::BitCast(d16, pairs);
    hn::Vec<D16> values;
    with_source(x.row<uint16_t>(0) + i, count,
                [&](const uint16_t* from) MORTAR_INLINED { values = hn::LoadU(d16, from); });
    if constexpr (kPerByte<Code> == 2) {
      store_pairs(shifted_to_fp4(values, offset), codes.data, i, count);
    } else if (hn::Vec<D16> bytes; shift_to_e4m3(values, offset, bytes)) [[likely]] {
      with_target(codes.row<uint8_t>(0) + i, count, [&](uint8_t* to, auto how) MORTAR_INLINED {
        put_low_bytes<Order::even_odd>(bytes, to, how);
      });
    } else {
      encode_unit<Code>(x.row<BF16>(0), codes.data, i, count, shift, inverses);
    }
  });
}
#endif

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
  auto* encode_usual = encode;
#if HWY_TARGET != HWY_SCALAR
  if (x.dtype == DType::bf16 && !quant.blocks->is_nvfp4()) {
    if (quant.format.dtype == DType::fp4_e2m1) encode_usual = shift_strip<Fp4>;
    if (quant.format.dtype == DType::fp8_e4m3) encode_usual = shift_strip<E4M3>;
  }
#endif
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
      const auto [has_blanks, is_tiny] = choose_scales(quant, outer_scale, groups, strip, scales);
      scales += groups;
      if (codes.data == nullptr) continue;
      Tile to = codes.from(row, first >> halved);
      to.streams &= !has_blanks;  // since some are written twice
      (is_tiny ? encode : encode_usual)(from, to, columns, shift, strip.inverses);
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

// Storage types live here, in load and store. Mortar owns these conversions because Highway 1.0
// truncates to bf16, and has no exact f16 on targets without the instruction.
#pragma once

#include <array>

#include "backends/cpu/simd/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace mortar::cpu::HWY_NAMESPACE {

// Rounding to bf16 would carry a full NaN payload into the sign. Arithmetic on bf16 values never
// makes one, so only values that came from another dtype need this first.
HWY_INLINE V canonical_nan(V v) {
  return hn::IfThenElse(hn::Eq(v, v), v, from_bits(bits(0x7FC00000)));
}

// An fp8 that may be given values up to the end of its last binade.
template <class Fp8>
struct Saturating : Fp8 {
  static constexpr bool kSaturates = true;
};

#if HWY_TARGET == HWY_SCALAR

// With one lane, both orders are the same.
template <Order, class T>
HWY_INLINE void load_unit(const T* from, V& a, V& b) {
  a = splat(static_cast<float>(static_cast<double>(from[0])));
  b = splat(static_cast<float>(static_cast<double>(from[1])));
}

template <Order, class T>
HWY_INLINE void store_unit(V a, V b, T* to, Whole) {
  if constexpr (std::is_same_v<T, float>) {
    to[0] = a.raw;
    to[1] = b.raw;
  } else if constexpr (std::is_same_v<T, uint8_t>) {
    to[0] = static_cast<uint8_t>(bits_of(a).raw);
    to[1] = static_cast<uint8_t>(bits_of(b).raw);
  } else {
    to[0] = {T::from(a.raw)};
    to[1] = {T::from(b.raw)};
  }
}

HWY_INLINE V round_to_f16(V v) {
  return splat(static_cast<float>(static_cast<double>(F16::from(v.raw))));
}

template <class D>
HWY_INLINE void deal_even_odd(D, hn::Vec<D>&, hn::Vec<D>&) {}
HWY_INLINE void gather_even_odd(V&, V&) {}

#else

using D16 = hn::Repartition<uint16_t, DF>;  // a unit of 16-bit values
using H16 = hn::Rebind<uint16_t, DF>;       // half of one
using HF16 = hn::Rebind<hwy::float16_t, DF>;
constexpr D16 d16;
constexpr H16 h16;

template <class D>
HWY_INLINE void deal_even_odd(D d, hn::Vec<D>& a, hn::Vec<D>& b) {
  const auto even = hn::ConcatEven(d, b, a);
  b = hn::ConcatOdd(d, b, a);
  a = even;
}

#if HWY_TARGET == HWY_AVX3
// Lane i of the result is lane source(i) of a followed by b. Highway 1.0 has no name for this.
template <class Lane, class Source>
HWY_INLINE __m512i pick_lanes(VU a, VU b, Source) {
  static constexpr auto kIndices = [] {
    std::array<Lane, 64 / sizeof(Lane)> indices{};
    for (size_t i = 0; i < indices.size(); ++i) indices[i] = static_cast<Lane>(Source{}(i));
    return indices;
  }();
  const __m512i indices = _mm512_loadu_si512(&kIndices);
  return sizeof(Lane) == 2 ? _mm512_permutex2var_epi16(a.raw, indices, b.raw)
                           : _mm512_permutex2var_epi32(a.raw, indices, b.raw);
}

// Lanes kFirst, kFirst + kStep, ... of both vectors in turn.
template <size_t kLanes, size_t kFirst, size_t kStep>
struct Zip {
  constexpr size_t operator()(size_t i) const { return i % 2 * kLanes + kFirst + i / 2 * kStep; }
};
#endif

// Undoes deal_even_odd.
HWY_INLINE void gather_even_odd(V& a, V& b) {
#if HWY_TARGET == HWY_AVX3
  const VU first{pick_lanes<uint32_t>(bits_of(a), bits_of(b), Zip<16, 0, 1>{})};
  b = from_bits(VU{pick_lanes<uint32_t>(bits_of(a), bits_of(b), Zip<16, 8, 1>{})});
  a = from_bits(first);
#else
  alignas(kCacheLine) float both[kMaxUnit];
  hn::StoreInterleaved2(a, b, df, both);
  a = hn::Load(df, both);
  b = hn::Load(df, both + lanes());
#endif
}

HWY_INLINE V widen_f16(hn::Vec<H16> v) { return hn::PromoteTo(df, hn::BitCast(HF16(), v)); }
HWY_INLINE hn::Vec<H16> narrow_to_f16(V v) { return hn::BitCast(h16, hn::DemoteTo(HF16(), v)); }
HWY_INLINE V round_to_f16(V v) { return widen_f16(narrow_to_f16(v)); }

// One vector of adjacent columns.
template <class T>
HWY_INLINE V load_vector(const T* from) {
  const hn::Rebind<uint8_t, DF> d8;
  const hn::Rebind<int8_t, DF> signed8;
  if constexpr (std::is_same_v<T, float>) {
    return hn::LoadU(df, from);
  } else if constexpr (std::is_same_v<T, F16>) {
    return widen_f16(hn::LoadU(h16, &from->bits));
  } else if constexpr (std::is_same_v<T, BF16>) {
    return from_bits(hn::ShiftLeft<16>(hn::PromoteTo(du, hn::LoadU(h16, &from->bits))));
  } else if constexpr (std::is_same_v<T, E5M2>) {
    return widen_f16(hn::ShiftLeft<8>(hn::PromoteTo(h16, hn::LoadU(d8, &from->bits))));
  } else if constexpr (std::is_same_v<T, E4M3>) {
    // Its fields fit an f16 that is 256 times smaller. Only NaN carries into the spare exponent
    // bit.
    const auto code = hn::BitCast(signed8, hn::LoadU(d8, &from->bits));
    const auto wide = hn::BitCast(h16, hn::PromoteTo(hn::RebindToSigned<H16>(), code));
    const auto fields = hn::And(hn::ShiftLeft<7>(wide), hn::Set(h16, 0xBF80));
    const auto nan = hn::And(hn::Add(fields, hn::Set(h16, 0x80)), hn::Set(h16, 0x4000));
    return hn::Mul(widen_f16(hn::Or(fields, nan)), splat(256));
  } else {
    const auto codes = hn::LoadU(hn::Rebind<T, DF>(), from);
    return hn::ConvertTo(df, hn::PromoteTo(hn::RebindToSigned<DF>(), codes));
  }
}

template <Order kOrder, class T>
HWY_INLINE void load_unit(const T* from, V& a, V& b) {
  if constexpr (kOrder == Order::even_odd && std::is_same_v<T, BF16>) {
    const VU both = hn::BitCast(du, hn::LoadU(d16, &from->bits));
    a = from_bits(hn::ShiftLeft<16>(both));
    b = from_bits(hn::And(both, bits(0xFFFF0000)));
#if HWY_TARGET == HWY_AVX3
  } else if constexpr (std::is_same_v<T, BF16>) {
    // One shuffle for each vector, where widening and shifting would take two steps.
    const VU both = hn::BitCast(du, hn::LoadU(d16, &from->bits));
    a = from_bits(VU{pick_lanes<uint16_t>(hn::Zero(du), both, Zip<32, 0, 1>{})});
    b = from_bits(VU{pick_lanes<uint16_t>(hn::Zero(du), both, Zip<32, 16, 1>{})});
#elif HWY_TARGET == HWY_AVX2
  } else if constexpr (std::is_same_v<T, BF16>) {
    // Likewise, since loading into both halves of a vector is free.
    const __m256i widen = _mm256_setr_epi16(-1, 0x100, -1, 0x302, -1, 0x504, -1, 0x706, -1, 0x908,
                                            -1, 0xB0A, -1, 0xD0C, -1, 0xF0E);
    const auto* eights = reinterpret_cast<const __m128i*>(from);
    a = from_bits(
        VU{_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128(eights)), widen)});
    b = from_bits(
        VU{_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128(eights + 1)), widen)});
#endif
  } else {
    a = load_vector(from);
    b = load_vector(from + lanes());
    if constexpr (kOrder == Order::even_odd) deal_even_odd(df, a, b);
  }
}

// The upper or the lower 16 bits of each value, for `put_halves` or `put_low_bytes`. AVX2 leaves
// the natural order's middle quarters swapped, so that only those two shuffle across the vector.
template <Order kOrder, bool kUpper>
HWY_INLINE hn::Vec<D16> halves(VU a, VU b) {
  if constexpr (kOrder == Order::natural) {
#if HWY_TARGET == HWY_AVX2
    const __m256i sorter = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
    const __m256i first = _mm256_shuffle_epi8(a.raw, sorter);
    const __m256i second = _mm256_shuffle_epi8(b.raw, sorter);
    return {kUpper ? _mm256_unpackhi_epi64(first, second) : _mm256_unpacklo_epi64(first, second)};
#else
    return kUpper ? hn::ConcatOdd(d16, hn::BitCast(d16, b), hn::BitCast(d16, a))
                  : hn::ConcatEven(d16, hn::BitCast(d16, b), hn::BitCast(d16, a));
#endif
  }
  return hn::OddEven(hn::BitCast(d16, kUpper ? b : hn::ShiftLeft<16>(b)),
                     hn::BitCast(d16, kUpper ? hn::ShiftRight<16>(a) : a));
}

template <Order kOrder, class How>
HWY_INLINE void put_halves(hn::Vec<D16> v, uint16_t* to, How how) {
#if HWY_TARGET == HWY_AVX2
  if constexpr (kOrder == Order::natural) v.raw = _mm256_permute4x64_epi64(v.raw, 0b11'01'10'00);
#endif
  put(v, d16, to, how);
}

template <Order kOrder, class How>
HWY_INLINE void put_low_bytes(hn::Vec<D16> v, uint8_t* to, How how) {
  const hn::Rebind<uint8_t, D16> d8;
#if HWY_TARGET == HWY_AVX3
  put({_mm512_cvtepi16_epi8(v.raw)}, d8, to, how);
#elif HWY_TARGET == HWY_AVX2
  const __m256i bytes = _mm256_shuffle_epi8(v.raw, _mm256_set1_epi64x(0x0E0C0A0806040200));
  const __m128i low = _mm256_castsi256_si128(bytes);
  const __m128i high = _mm256_extracti128_si256(bytes, 1);
  put({kOrder == Order::natural ? _mm_unpacklo_epi32(low, high)
                                : _mm_blend_epi32(low, high, 0b1100)},
      d8, to, how);
#else
  put(hn::TruncateTo(d8, v), d8, to, how);
#endif
}

// v plus an anchor of its sign, whose last bit is worth one fp8 step in v's binade. The sum's lower
// half counts the steps, and its upper half holds the sign and the binade.
template <class Fp8>
HWY_INLINE VU anchored(V v) {
  constexpr uint32_t kDropped = 23 - Fp8::kMantissa;
  constexpr uint32_t kMinExponent = 128 - Fp8::kBias;
  // The anchor's low byte cancels the exponent that the least binade adds to a code.
  constexpr uint32_t kCancel = -((kMinExponent + kDropped) << Fp8::kMantissa) & 0xFF;
  const VU least = bits(kMinExponent << 23);
#if HWY_TARGET == HWY_AVX3
  constexpr int kLargerSizeWithFirstSign = 3;
  const V binade{_mm512_range_ps(hn::And(v, from_bits(bits(0xFF800000))).raw, from_bits(least).raw,
                                 kLargerSizeWithFirstSign)};
#else
  const V binade = from_bits(hn::Or(hn::Max(hn::And(bits_of(v), bits(0x7F800000)), least),
                                    hn::And(bits_of(v), bits(0x80000000))));
#endif
  return bits_of(fused(binade, from_bits(bits(((127 + kDropped) << 23) + kCancel)), v));
}

template <Order kOrder, class T, class How>
HWY_INLINE void store_unit(V a, V b, T* to, How how) {
  if constexpr (std::is_same_v<T, uint8_t>) {
    put_low_bytes<kOrder>(halves<kOrder, false>(bits_of(a), bits_of(b)), to, how);
  } else if constexpr (sizeof(T) == 1) {
    const VU sum_a = anchored<T>(a);
    const VU sum_b = anchored<T>(b);
    const auto upper = halves<kOrder, true>(sum_a, sum_b);
    auto magnitude =
        hn::Add(halves<kOrder, false>(sum_a, sum_b), hn::ShiftRight<7 - T::kMantissa>(upper));
    if constexpr (requires { T::kSaturates; }) {
      const hn::Repartition<uint8_t, DF> d8;
      magnitude = hn::BitCast(d16, hn::Min(hn::BitCast(d8, magnitude), hn::Set(d8, T::kLargest)));
    }
    const auto sign = hn::And(hn::ShiftRight<8>(upper), hn::Set(d16, 0x80));
    put_low_bytes<kOrder>(hn::Or(magnitude, sign), &to->bits, how);
  } else if constexpr (std::is_same_v<T, BF16>) {
    // Rounds up where the dropped half, with the kept half's last bit, is above 0x8000.
    const auto kept = halves<kOrder, true>(bits_of(a), bits_of(b));
    const auto dropped = halves<kOrder, false>(bits_of(a), bits_of(b));
    const auto tie_broken = hn::Or(dropped, hn::And(kept, hn::Set(d16, 1)));
    if constexpr (HWY_TARGET == HWY_AVX2) {  // it has no unsigned comparison
      const auto carry = hn::ShiftRight<15>(hn::AverageRound(tie_broken, hn::Set(d16, 0x7FFE)));
      put_halves<kOrder>(hn::Add(kept, carry), &to->bits, how);
    } else {
      const auto up = hn::Gt(tie_broken, hn::Set(d16, 0x8000));
      put_halves<kOrder>(hn::IfThenElse(up, hn::Add(kept, hn::Set(d16, 1)), kept), &to->bits, how);
    }
  } else {
    if constexpr (kOrder == Order::even_odd) gather_even_odd(a, b);
    if constexpr (std::is_same_v<T, F16>) {
      put(narrow_to_f16(a), h16, &to->bits, how);
      put(narrow_to_f16(b), h16, &to->bits + lanes(), how);
    } else {
      put(a, df, to, how);
      put(b, df, to + lanes(), how);
    }
  }
}

#endif

template <Order kOrder, class T, class Count>
HWY_INLINE void load(const T* from, Count count, V& a, V& b) {
  with_source(from, count, [&](const T* whole) MORTAR_INLINED { load_unit<kOrder>(whole, a, b); });
}

// As fp8, values must be within its range. As uint8_t, each gives the low byte of its bits.
template <Order kOrder, class T, class Count>
HWY_INLINE void store(V a, V b, T* to, Count count) {
  with_target(to, count,
              [&](T* whole, auto how) MORTAR_INLINED { store_unit<kOrder>(a, b, whole, how); });
}

// What storing v as T and loading it again would give.
template <class T>
HWY_INLINE V round_to(V v) {
  if constexpr (std::is_same_v<T, F16>) return round_to_f16(v);
  if constexpr (std::is_same_v<T, BF16> && HWY_TARGET == HWY_AVX3) {  // it adds under a mask
    const VU nudged =
        hn::IfThenElse(hn::TestBit(bits_of(v), bits(0x10000)), hn::Add(bits_of(v), bits(0x8000)),
                       hn::Add(bits_of(v), bits(0x7FFF)));
    return from_bits(hn::And(nudged, bits(0xFFFF0000)));
  } else if constexpr (std::is_same_v<T, BF16>) {
    const VU nudge = hn::Add(hn::And(hn::ShiftRight<16>(bits_of(v)), bits(1)), bits(0x7FFF));
    return from_bits(hn::And(hn::Add(bits_of(v), nudge), bits(0xFFFF0000)));
  }
  return v;
}

// The same for any NaN, and a dtype that is only known now.
HWY_INLINE V round_to(DType dtype, V v) {
  if (dtype == DType::bf16) return round_to<BF16>(canonical_nan(v));
  return dtype == DType::f16 ? round_to<F16>(v) : v;
}

inline void stream(const std::byte* from, std::byte* to, int64_t bytes) {
  const auto* source = reinterpret_cast<const uint32_t*>(from);
  auto* target = reinterpret_cast<uint32_t*>(to);
  for (int64_t i = 0; i < bytes / 4; i += lanes()) {
    put(hn::LoadU(du, source + i), du, target + i, Streamed{});
  }
}

inline void fence() { hwy::FlushStream(); }

}  // namespace mortar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

// The codes of the block-scaled formats, in load and store. fp4 has two to a byte.
#pragma once

#include "backends/cpu/simd/conversions.h"

HWY_BEFORE_NAMESPACE();
namespace mortar::cpu::HWY_NAMESPACE {

// In place of a storage type.
struct Fp4 {};

template <class Code>
constexpr int64_t kPerByte = std::is_same_v<Code, Fp4> ? 2 : 1;

// The two codes of a byte are an even and an odd column.
template <class Code, class Float>
constexpr Order kOrderFor = kPerByte<Code> == 2 ? Order::even_odd : kCheapOrder<Float>;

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

#if HWY_TARGET != HWY_SCALAR
// The same for a unit of bf16, with these added to their bits. Each lane's low byte gets two codes.
HWY_INLINE VU shifted_to_fp4(hn::Vec<D16> x, hn::Vec<D16> offset) {
  const hn::RebindToSigned<D16> di;
  const hn::Repartition<uint8_t, DF> d8;
  // By quarters of a binade from 0.5, less the 1 that anything over 0.25 has.
  alignas(16) static constexpr uint8_t kCodes[] = {0, 0, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 6};
  const auto size = hn::BitCast(di, hn::Add(hn::And(x, hn::Set(d16, 0x7FFF)), offset));
  // A tie goes down where the first bit of its mantissa is 0.
  const auto nudged = hn::Add(size, hn::And(hn::ShiftRight<6>(size), hn::Set(di, 1)));
  const auto quarters = hn::ShiftRight<5>(hn::SaturatedSub(nudged, hn::Set(di, 0x3F01)));
  const auto index = hn::Min(hn::Max(quarters, hn::Zero(di)), hn::Set(di, 15));
  const auto above = hn::TableLookupBytes(hn::LoadDup128(d8, kCodes), hn::BitCast(d8, index));
  const auto code =
      hn::Sub(hn::BitCast(di, above), hn::VecFromMask(di, hn::Gt(size, hn::Set(di, 0x3E80))));
  const auto sign = hn::And(hn::ShiftRight<12>(x), hn::Set(d16, 8));
  const VU both = hn::BitCast(du, hn::Or(hn::BitCast(d16, code), sign));
  return hn::Or(both, hn::ShiftRight<12>(both));
}

// Likewise, with one e4m3 code in each. It gives up where a code may be a subnormal.
HWY_INLINE bool shift_to_e4m3(hn::Vec<D16> x, hn::Vec<D16> offset, hn::Vec<D16>& codes) {
  constexpr int16_t kHalfLeast = (127 - 10) << 7;
  constexpr int16_t kLeastNormal = (127 - 6) << 7;
  constexpr int16_t kRebias = (127 - E4M3::kBias) << 7;
  const hn::RebindToSigned<D16> di;
  const auto size = hn::BitCast(di, hn::Add(hn::And(x, hn::Set(d16, 0x7FFF)), offset));
  const auto from_half = hn::Add(size, hn::Set(di, INT16_MAX + 1 - kHalfLeast));  // it wraps
  if (!hn::AllFalse(di, hn::Lt(from_half, hn::Set(di, INT16_MIN + kLeastNormal - kHalfLeast))))
    return false;
  const auto odd = hn::And(hn::ShiftRight<4>(size), hn::Set(di, 1));
  const auto code = hn::ShiftRight<4>(hn::Add(hn::Add(size, hn::Set(di, 7 - kRebias)), odd));
  const auto held = hn::Min(hn::Max(code, hn::Zero(di)), hn::Set(di, E4M3::kLargest));
  codes = hn::Or(hn::BitCast(d16, held), hn::And(hn::ShiftRight<8>(x), hn::Set(d16, 0x80)));
  return true;
}
#endif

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

// The low byte of each lane, for the unit at column i.
template <class Count>
HWY_INLINE void store_pairs(VU pairs, std::byte* row, int64_t i, Count count) {
  const hn::Rebind<uint8_t, DF> d8;
  with_target(reinterpret_cast<uint8_t*>(row) + (i >> 1), bytes_of_pairs(count),
              [&](uint8_t* to, Whole)
                  MORTAR_INLINED { hn::StoreU(hn::TruncateTo(d8, pairs), d8, to); });
}

template <class Code, Order kOrder, class Count>
HWY_INLINE void store_codes(V a, V b, std::byte* row, int64_t i, Count count) {
  if constexpr (kPerByte<Code> == 2) {
    const VU signs = hn::Or(hn::And(hn::ShiftRight<28>(bits_of(a)), bits(0x8)),
                            hn::And(hn::ShiftRight<24>(bits_of(b)), bits(0x80)));
    store_pairs(hn::Or(hn::Or(to_fp4(a), hn::ShiftLeft<4>(to_fp4(b))), signs), row, i, count);
  } else {
    store<kOrder>(a, b, reinterpret_cast<Saturating<Code>*>(row) + i, count);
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

}  // namespace mortar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

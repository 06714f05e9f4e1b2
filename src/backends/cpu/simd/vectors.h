// Kernels step through a row in units of two f32 vectors. This file has the units and their tails.
#pragma once

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>
#include <concepts>
#include <cstring>
#include <type_traits>

#include "backends/cpu/kernels.h"
#include "hwy/cache_control.h"
#include "hwy/highway.h"

// A lambda needs the target's attributes spelled out.
#define MORTAR_INLINED HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace mortar::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using core::BF16;
using core::E4M3;
using core::E5M2;
using core::F16;

constexpr int64_t kMaxLanes = kMaxUnit / 2;

using DF = hn::CappedTag<float, kMaxLanes>;
using DU = hn::RebindToUnsigned<DF>;
using V = hn::Vec<DF>;
using VU = hn::Vec<DU>;
constexpr DF df;
constexpr DU du;

HWY_INLINE int64_t lanes() { return static_cast<int64_t>(hn::Lanes(df)); }
HWY_INLINE int64_t unit() { return 2 * lanes(); }
HWY_INLINE V splat(float value) { return hn::Set(df, value); }
HWY_INLINE VU bits(uint32_t value) { return hn::Set(du, value); }
HWY_INLINE VU bits_of(V v) { return hn::BitCast(du, v); }
HWY_INLINE V from_bits(VU v) { return hn::BitCast(df, v); }

// Whether common cases get loops of their own. The portable kernels are a fallback, and with those
// they would take the longest to compile.
constexpr bool kTunes = HWY_TARGET != HWY_SCALAR;

// How a unit's columns are dealt to its two vectors: the first and second half, or even and odd.
enum class Order { natural, even_odd };

// Two bf16 values fill an f32 lane, so even and odd columns come apart without a shuffle.
template <class... Ts>
constexpr Order kCheapOrder = (std::is_same_v<Ts, BF16> && ...) ? Order::even_odd : Order::natural;

// A whole unit, one that is also to be stored past the cache, or a unit's first `count` columns.
struct Whole {};
struct Streamed : Whole {};
struct Part {
  int64_t count;
};

HWY_INLINE Whole cached(Whole) { return {}; }
HWY_INLINE Part cached(Part part) { return part; }

// Sets the lanes that hold no column.
template <Order kOrder>
HWY_INLINE void fill_past(Part part, float filler, V& a, V& b) {
  const int64_t in_a =
      kOrder == Order::natural ? std::min(part.count, lanes()) : (part.count + 1) / 2;
  a = hn::IfThenElse(hn::FirstN(df, in_a), a, splat(filler));
  b = hn::IfThenElse(hn::FirstN(df, part.count - in_a), b, splat(filler));
}

template <Order>
HWY_INLINE void fill_past(Whole, float, V&, V&) {}

HWY_INLINE void trade(V& a, V& b) {
  const V first = a;
  a = b;
  b = first;
}

constexpr bool kIsX86 = HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3;
// Arm cores notice runs of whole lines by themselves.
constexpr bool kStreams = kIsX86;

// AVX2's units are so short that the loop and its prefetches would cost a fifth of the time.
constexpr int64_t kUnitsPerStep = HWY_TARGET == HWY_AVX2 ? 2 : 1;

template <class Prefetch, class Body>
HWY_INLINE void for_each_unit(int64_t columns, bool streams, const Prefetch& prefetch,
                              const Body& body) {
  int64_t i = 0;
  const auto steps = [&](auto how) MORTAR_INLINED {
    for (; i + kUnitsPerStep * unit() <= columns; i += kUnitsPerStep * unit()) {
      prefetch.at(i, kUnitsPerStep * 2 * hn::MaxLanes(df), how);
      body(i, how);
      if constexpr (kUnitsPerStep == 2) body(i + unit(), how);
    }
  };
  if (kStreams && streams) {
    steps(Streamed{});
  } else {
    steps(Whole{});
  }
  if (i == columns) return;
  if (!streams) prefetch.at(i, 1, Whole{});
  if (kUnitsPerStep == 2 && i + unit() <= columns) {
    body(i, Whole{});
    i += unit();
  }
  if (i < columns) body(i, Part{columns - i});
}

template <class D>
HWY_INLINE void put(hn::Vec<D> v, D d, hn::TFromD<D>* to, Whole) {
  hn::StoreU(v, d, to);
}

template <class D>
HWY_INLINE void put(hn::Vec<D> v, D d, hn::TFromD<D>* to, Streamed) {
  if constexpr (kStreams) {
    hn::Stream(v, d, to);
  } else {
    hn::StoreU(v, d, to);
  }
}

// `pad` copies `count` elements, and zeroes the rest of the unit. `trim` only copies them.
#if HWY_TARGET == HWY_AVX3
template <class T>
HWY_INLINE void pad(const T* from, int64_t count, T* to) {
  const uint32_t mask = _bzhi_u32(~0U, static_cast<uint32_t>(count));
  if constexpr (sizeof(T) == 1) {
    _mm256_storeu_epi8(to, _mm256_maskz_loadu_epi8(mask, from));
  } else if constexpr (sizeof(T) == 2) {
    _mm512_storeu_si512(to, _mm512_maskz_loadu_epi16(mask, from));
  } else {
    _mm512_storeu_si512(to, _mm512_maskz_loadu_epi32(mask, from));
    _mm512_storeu_si512(to + kMaxLanes, _mm512_maskz_loadu_epi32(mask >> 16, from + kMaxLanes));
  }
}

template <class T>
HWY_INLINE void trim(const T* from, int64_t count, T* to) {
  const uint32_t mask = _bzhi_u32(~0U, static_cast<uint32_t>(count));
  if constexpr (sizeof(T) == 1) {
    _mm256_mask_storeu_epi8(to, mask, _mm256_loadu_epi8(from));
  } else if constexpr (sizeof(T) == 2) {
    _mm512_mask_storeu_epi16(to, mask, _mm512_loadu_si512(from));
  } else {
    _mm512_mask_storeu_epi32(to, mask, _mm512_loadu_si512(from));
    if (count <= kMaxLanes) return;
    _mm512_mask_storeu_epi32(to + kMaxLanes, mask >> 16, _mm512_loadu_si512(from + kMaxLanes));
  }
}
#else
// Masked moves may touch their whole vector here, but for AVX2's of four bytes.
#if HWY_TARGET == HWY_AVX2
// Calls move(first word, mask) for each vector of a unit. False where the part is not whole words.
template <class T, class Move>
HWY_INLINE bool by_words(int64_t count, const Move& move) {
  if (count * sizeof(T) % 4 != 0) return false;
  const __m256i words = _mm256_set1_epi32(static_cast<int>(count * sizeof(T) / 4));
  move(0, _mm256_cmpgt_epi32(words, _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)));
  if (sizeof(T) == 4)
    move(8, _mm256_cmpgt_epi32(words, _mm256_setr_epi32(8, 9, 10, 11, 12, 13, 14, 15)));
  return true;
}
#endif

template <class T>
HWY_INLINE void trim(const T* from, int64_t count, T* to) {
#if HWY_TARGET == HWY_AVX2
  const auto move = [&](int first, __m256i mask) MORTAR_INLINED {
    _mm256_maskstore_epi32(reinterpret_cast<int*>(to) + first, mask,
                           _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from) + first / 8));
  };
  if (sizeof(T) > 1 && by_words<T>(count, move)) return;
#endif
  std::memcpy(to, from, count * sizeof(T));
}

template <class T>
HWY_INLINE void pad(const T* from, int64_t count, T* to) {
#if HWY_TARGET == HWY_AVX2
  const auto move = [&](int first, __m256i mask) MORTAR_INLINED {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to) + first / 8,
                        _mm256_maskload_epi32(reinterpret_cast<const int*>(from) + first, mask));
  };
  if (by_words<T>(count, move)) return;
#endif
  std::memset(to, 0, 2 * hn::MaxLanes(df) * sizeof(T));
  std::memcpy(to, from, count * sizeof(T));
}
#endif

// read(pointer) may load a whole unit. Past a part, it finds zeros.
template <class T, class Read>
HWY_INLINE void with_source(const T* from, Whole, const Read& read) {
  read(from);
}

template <class T, class Read>
HWY_INLINE void with_source(const T* from, Part part, const Read& read) {
  alignas(kCacheLine) T padded[kMaxUnit];
  pad(from, part.count, padded);
  read(padded);
}

// write(pointer, how) puts a whole unit. Past a part, nothing is kept.
template <class T, std::derived_from<Whole> How, class Write>
HWY_INLINE void with_target(T* to, How how, const Write& write) {
  write(to, how);
}

template <class T, class Write>
HWY_INLINE void with_target(T* to, Part part, const Write& write) {
  alignas(kCacheLine) T padded[kMaxUnit];
  write(padded, Whole{});
  trim(padded, part.count, to);
}

// a * b + c with one rounding, on every target.
HWY_INLINE V fused(V a, V b, V c) {
#if HWY_TARGET == HWY_SCALAR
  // The product is exact in f64. Rounding the sum twice is wrong only on a tie or a subnormal, so
  // only those pay for the C library's slow emulation.
  const double sum = static_cast<double>(a.raw) * b.raw + c.raw;
  const bool tie = (std::bit_cast<uint64_t>(sum) & 0x1FFFFFFF) == 0x10000000;
  const bool subnormal = sum != 0 && std::abs(sum) < FLT_MIN;
  return splat(tie || subnormal ? std::fma(a.raw, b.raw, c.raw) : static_cast<float>(sum));
#else
  static_assert(HWY_NATIVE_FMA);
  return hn::MulAdd(a, b, c);
#endif
}

// a * b - c, likewise.
HWY_INLINE V fused_minus(V a, V b, V c) {
  return HWY_TARGET == HWY_SCALAR ? fused(a, b, hn::Neg(c)) : hn::MulSub(a, b, c);
}

// These two keep a NaN, as x86's own instructions do with their second operand.
HWY_INLINE V at_most(V v, float limit) {
  return kIsX86 ? hn::Min(splat(limit), v)
                : hn::IfThenElse(hn::Gt(v, splat(limit)), splat(limit), v);
}

HWY_INLINE V at_least(V v, float limit) {
  return kIsX86 ? hn::Max(splat(limit), v)
                : hn::IfThenElse(hn::Lt(v, splat(limit)), splat(limit), v);
}

// Calls body(T{}) with the type that a float dtype is stored as.
template <class Body>
HWY_INLINE void with_float_type(DType dtype, const Body& body) {
  if (dtype == DType::f32) return body(float{});
  if (dtype == DType::f16) return body(F16{});
  body(BF16{});
}

// The same, for a dtype known to be f32 or X's.
template <class X, class Body>
HWY_INLINE void with_f32_or(DType dtype, const Body& body) {
  if (std::is_same_v<X, float> || dtype == DType::f32) return body(float{});
  body(X{});
}

}  // namespace mortar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

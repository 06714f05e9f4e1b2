// Kernels step through a row in units of two f32 vectors. This file has the units and their tails.
#pragma once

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

// AVX2's units are so short that the loop and its prefetches would cost a fifth of the time.
constexpr int64_t kUnitsPerStep = HWY_TARGET == HWY_AVX2 ? 2 : 1;

template <class Prefetch, class Body>
HWY_INLINE void for_each_unit(int64_t columns, bool streams, const Prefetch& prefetch,
                              const Body& body) {
  int64_t i = 0;
  const auto steps = [&](auto how) MORTAR_INLINED {
    for (; i + kUnitsPerStep * unit() <= columns; i += kUnitsPerStep * unit()) {
      prefetch.at(i, kUnitsPerStep * 2 * hn::MaxLanes(df));
      body(i, how);
      if constexpr (kUnitsPerStep == 2) body(i + unit(), how);
    }
  };
  streams ? steps(Streamed{}) : steps(Whole{});
  if (i == columns) return;
  prefetch.at(i, 1);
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
  // Arm cores notice runs of whole lines by themselves.
  if constexpr (HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3) {
    hn::Stream(v, d, to);
  } else {
    hn::StoreU(v, d, to);
  }
}

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_SVE
// Copies `bytes` bytes, and zeroes the rest of the kCapacity at `to`.
template <size_t kCapacity>
HWY_INLINE void pad_bytes(const void* from, size_t bytes, void* to) {
  const hn::CappedTag<uint8_t, kCapacity> d;
  for (size_t at = 0; at < kCapacity; at += hn::Lanes(d)) {
    const auto mask = hn::FirstN(d, bytes > at ? bytes - at : 0);
    hn::StoreU(hn::MaskedLoad(mask, d, static_cast<const uint8_t*>(from) + at), d,
               static_cast<uint8_t*>(to) + at);
  }
}

// Copies the first `bytes` of the kCapacity at `from`.
template <size_t kCapacity>
HWY_INLINE void trim_bytes(const void* from, size_t bytes, void* to) {
  const hn::CappedTag<uint8_t, kCapacity> d;
  for (size_t at = 0; at < bytes; at += hn::Lanes(d)) {
    hn::BlendedStore(hn::LoadU(d, static_cast<const uint8_t*>(from) + at),
                     hn::FirstN(d, bytes - at), d, static_cast<uint8_t*>(to) + at);
  }
}
#else
// Masked byte moves may touch their whole vector here.
template <size_t kCapacity>
HWY_INLINE void pad_bytes(const void* from, size_t bytes, void* to) {
  std::memset(to, 0, kCapacity);
  std::memcpy(to, from, bytes);
}

template <size_t kCapacity>
HWY_INLINE void trim_bytes(const void* from, size_t bytes, void* to) {
  std::memcpy(to, from, bytes);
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
  pad_bytes<sizeof(padded)>(from, part.count * sizeof(T), padded);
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
  trim_bytes<sizeof(padded)>(padded, part.count * sizeof(T), to);
}

// Keeps memory busy while a pass computes. Each of kPasses passes over a row takes its share.
// A loop over pairs moves two columns at a time.
template <class T, int kPasses, int kColumnsPerIndex = 1>
class Prefetcher {
 public:
  // The address need not exist, so it is no pointer.
  HWY_INLINE Prefetcher(const Tile& x, int64_t row, int64_t first = 0)
      : start_(reinterpret_cast<uintptr_t>(x.row<T>(row)) + x.prefetch_offset +
               first * kColumnBytes) {}

  // For the columns from i on.
  HWY_INLINE void at(int64_t i, size_t columns) const {
    for (size_t line = 0; line < columns * kColumnBytes; line += kCacheLine) {
      const uintptr_t address = start_ + static_cast<size_t>(i) * kColumnBytes + line;
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      __builtin_prefetch(reinterpret_cast<void*>(address), 0, kSecondLevel);
    }
  }

 private:
  // Prefetching to the first level ties up its few miss buffers, and measured 10-30% slower.
  static constexpr int kSecondLevel = 2;
  static constexpr size_t kColumnBytes = sizeof(T) * kColumnsPerIndex / kPasses;
  uintptr_t start_;
};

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

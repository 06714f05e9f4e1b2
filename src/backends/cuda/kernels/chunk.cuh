// Eight columns, as f32 and as they are stored. Storage types live in this file alone.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <concepts>
#include <type_traits>

#include "backends/cuda/kernels/kernel.cuh"

namespace mortar::cuda {

// In place of a storage type: each operand has its own, and a row is held as f32.
struct Mixed {};

template <class T>
constexpr bool kIsMixed = std::is_same_v<T, Mixed>;

template <class T>
using Storage = std::conditional_t<kIsMixed<T>, float, T>;

// Calls body with a value of T, or if that is Mixed, of the type that `dtype` names.
template <class T, class Body>
MORTAR_DEVICE auto with_type(DType dtype, const Body& body) {
  if constexpr (kIsMixed<T>) {
    if (dtype == DType::bf16) return body(__nv_bfloat16{});
    if (dtype == DType::f16) return body(__half{});
  }
  return body(Storage<T>{});
}

struct Chunk {
  float values[kChunk];

  MORTAR_DEVICE float& operator[](int i) { return values[i]; }
  MORTAR_DEVICE float operator[](int i) const { return values[i]; }
};

template <class Value>
MORTAR_DEVICE Chunk make_chunk(const Value& value) {
  Chunk chunk;
#pragma unroll
  for (int i = 0; i < kChunk; ++i) chunk[i] = value(i);
  return chunk;
}

MORTAR_DEVICE Chunk all(float value) {
  return make_chunk([&](int) { return value; });
}

MORTAR_DEVICE Chunk operator+(const Chunk& a, const Chunk& b) {
  return make_chunk([&](int i) { return a[i] + b[i]; });
}

MORTAR_DEVICE Chunk operator-(const Chunk& a) {
  return make_chunk([&](int i) { return -a[i]; });
}

MORTAR_DEVICE Chunk operator*(const Chunk& a, const Chunk& b) {
  return make_chunk([&](int i) { return a[i] * b[i]; });
}

MORTAR_DEVICE Chunk fused(const Chunk& a, const Chunk& b, const Chunk& c) {
  return make_chunk([&](int i) { return fmaf(a[i], b[i], c[i]); });
}

// The first `count` values, then zeros.
MORTAR_DEVICE Chunk first_of(const Chunk& chunk, int count) {
  return make_chunk([&](int i) { return i < count ? chunk[i] : 0; });
}

// change(i, value) of each value, in a loop that is not unrolled: for rare and long steps, which
// then take few registers. The values move down as it goes, since registers can't be indexed.
template <class Change>
MORTAR_DEVICE Chunk one_by_one(Chunk chunk, const Change& change) {
#pragma unroll 1
  for (int i = 0; i < kChunk; ++i) {
    const float changed = change(i, chunk[0]);
    chunk = make_chunk([&](int j) { return j + 1 < kChunk ? chunk[j + 1] : changed; });
  }
  return chunk;
}

// ---- Floats

template <class T>
struct alignas(16) Packed {
  uint32_t words[kChunk * sizeof(T) / 4];
};

template <class T>
MORTAR_DEVICE Chunk unpack(const Packed<T>& packed) {
  return make_chunk([&](int i) {
    if constexpr (std::is_same_v<T, float>) {
      return __uint_as_float(packed.words[i]);
    } else if constexpr (std::is_same_v<T, __half>) {
      return __half2float(__half_raw{static_cast<uint16_t>(packed.words[i / 2] >> i % 2 * 16)});
    } else {
      return __uint_as_float(i % 2 == 0 ? packed.words[i / 2] << 16
                                        : packed.words[i / 2] & ~0xFFFFU);
    }
  });
}

template <class T>
MORTAR_DEVICE Packed<T> pack(const Chunk& chunk) {
  Packed<T> packed;
#pragma unroll
  for (int i = 0; i < static_cast<int>(sizeof(packed) / 4); ++i) {
    if constexpr (std::is_same_v<T, float>) {
      packed.words[i] = __float_as_uint(chunk[i]);
    } else if constexpr (std::is_same_v<T, __half>) {
      const __half2_raw pair = __floats2half2_rn(chunk[2 * i], chunk[2 * i + 1]);
      memcpy(&packed.words[i], &pair, sizeof(pair));
    } else {
      const __nv_bfloat162_raw pair = __floats2bfloat162_rn(chunk[2 * i], chunk[2 * i + 1]);
      memcpy(&packed.words[i], &pair, sizeof(pair));
    }
  }
  return packed;
}

// These two move 16 bytes at a time.
template <class T>
MORTAR_DEVICE Packed<T> load_packed(const void* address) {
  Packed<T> packed;
#pragma unroll
  for (int i = 0; i < static_cast<int>(sizeof(packed) / 16); ++i) {
    const uint4 vector = static_cast<const uint4*>(address)[i];
    uint32_t* words = packed.words + 4 * i;
    words[0] = vector.x;
    words[1] = vector.y;
    words[2] = vector.z;
    words[3] = vector.w;
  }
  return packed;
}

template <class T>
MORTAR_DEVICE void store_packed(void* address, const Packed<T>& packed) {
#pragma unroll
  for (int i = 0; i < static_cast<int>(sizeof(packed) / 16); ++i) {
    const uint32_t* words = packed.words + 4 * i;
    static_cast<uint4*>(address)[i] = uint4{words[0], words[1], words[2], words[3]};
  }
}

template <class T>
MORTAR_DEVICE Chunk rounded(DType dtype, const Chunk& chunk) {
  return with_type<T>(dtype, [&](auto type) { return unpack(pack<decltype(type)>(chunk)); });
}

// ---- Single values

template <class T = Mixed, std::floating_point Value>
MORTAR_DEVICE float rounded(DType dtype, Value value) {
  return with_type<T>(
      dtype, [&](auto type) { return static_cast<float>(static_cast<decltype(type)>(value)); });
}

// These two also take int32.
MORTAR_DEVICE float load_float(DType dtype, const std::byte* address) {
  if (dtype == DType::int32) return static_cast<float>(*reinterpret_cast<const int32_t*>(address));
  return with_type<Mixed>(dtype, [&](auto type) {
    return static_cast<float>(*reinterpret_cast<const decltype(type)*>(address));
  });
}

MORTAR_DEVICE void store_float(DType dtype, std::byte* address, float value) {
  if (dtype == DType::int32) {
    *reinterpret_cast<int32_t*>(address) = __float2int_rn(value);
    return;
  }
  with_type<Mixed>(dtype, [&](auto type) {
    *reinterpret_cast<decltype(type)*>(address) = static_cast<decltype(type)>(value);
  });
}

MORTAR_DEVICE int64_t load_index(DType dtype, const std::byte* address) {
  return dtype == DType::int32 ? *reinterpret_cast<const int32_t*>(address)
                               : *reinterpret_cast<const int64_t*>(address);
}

// ---- Codes: a byte for each column of a chunk, the first one lowest

using Codes = uint2;

// Before sm_89 an fp8 conversion is dozens of instructions.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
#define MORTAR_FP8 MORTAR_DEVICE
#else
#define MORTAR_FP8 MORTAR_NOINLINE
#endif

MORTAR_FP8 uint16_t pair_to_fp8(bool e4m3, float a, float b) {
  return __nv_cvt_float2_to_fp8x2({a, b}, __NV_SATFINITE, e4m3 ? __NV_E4M3 : __NV_E5M2);
}

MORTAR_FP8 float2 pair_from_fp8(bool e4m3, uint16_t pair) {
  return __half22float2(__nv_cvt_fp8x2_to_halfraw2(pair, e4m3 ? __NV_E4M3 : __NV_E5M2));
}

MORTAR_DEVICE Codes to_fp8(DType dtype, const Chunk& chunk) {
  const auto codes = [&](bool e4m3) {
    ushort4 pairs{pair_to_fp8(e4m3, chunk[0], chunk[1]), pair_to_fp8(e4m3, chunk[2], chunk[3]),
                  pair_to_fp8(e4m3, chunk[4], chunk[5]), pair_to_fp8(e4m3, chunk[6], chunk[7])};
    return Codes{__byte_perm(pairs.x, pairs.y, 0x5410), __byte_perm(pairs.z, pairs.w, 0x5410)};
  };
  return dtype == DType::fp8_e4m3 ? codes(true) : codes(false);
}

// The lowest byte of each word(i).
template <class Word>
MORTAR_DEVICE Codes low_bytes(const Word& word) {
  const auto pair = [&](int i) { return __byte_perm(word(i), word(i + 1), 0x40); };
  const auto four = [&](int i) { return __byte_perm(pair(i), pair(i + 2), 0x5410); };
  return {four(0), four(4)};
}

MORTAR_DEVICE Chunk decode(DType dtype, Codes codes) {
  if (!core::is_fp8(dtype)) {
    // A byte in the low bits of 2^23 converts by a subtraction, at four times the rate of a cast.
    const bool is_signed = dtype == DType::int8;
    const uint32_t flip = is_signed ? 0x80808080 : 0;
    const float bias = is_signed ? 0x1p23F + 128 : 0x1p23F;
    return make_chunk([&](int i) {
      const auto word = (i < 4 ? codes.x : codes.y) ^ flip;
      return __uint_as_float(__byte_perm(word, 0x4B000000, 0x7440 + i % 4)) - bias;
    });
  }
  Chunk chunk;
#pragma unroll
  for (int i = 0; i < kChunk; i += 2) {
    const float2 pair = pair_from_fp8(
        dtype == DType::fp8_e4m3, static_cast<uint16_t>((i < 4 ? codes.x : codes.y) >> i % 4 * 8));
    chunk[i] = pair.x;
    chunk[i + 1] = pair.y;
  }
  return chunk;
}

// ---- fp4: four bits for each column, the first ones lowest

// The codes step by 0.5, by 1 and by 2, so the least of three rounded lines is the nearest code.
MORTAR_DEVICE uint32_t to_fp4(const Chunk& chunk) {
  constexpr float kAnchor = 0x1p23F;  // rounds to a whole number, which the low bits then hold
  uint32_t codes = 0;
  uint32_t tops = 0;  // of the floats, with their signs
#pragma unroll
  for (int i = kChunk - 1; i >= 0; --i) {
    const float size = fabsf(chunk[i]);
    const uint32_t low =
        min(__float_as_uint(fmaf(size, 2, kAnchor)), __float_as_uint(size + (kAnchor + 2)));
    const uint32_t high =
        min(__float_as_uint(fmaf(size, 0.5F, kAnchor + 4)), __float_as_uint(kAnchor + 7));
    codes = 16 * codes + min(low, high);
    tops = __funnelshift_l(__float_as_uint(chunk[i]), tops, 4);
  }
  return (codes - __float_as_uint(kAnchor) * 0x11) | (tops & 0x88888888);
}

MORTAR_DEVICE Chunk from_fp4(uint32_t codes) {
  return make_chunk([&](int i) {
    const uint32_t size = codes >> 4 * i & 7;
    const uint32_t bits = size < 2 ? size * (126 << 23) : (size << 22) + (126 << 23);
    return __uint_as_float(bits | codes >> (4 * i + 3) << 31);
  });
}

}  // namespace mortar::cuda

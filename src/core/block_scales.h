// The scales of the block-scaled formats, from the bits of a block's largest magnitude. There is no
// branch, so that a loop over blocks vectorises.
#pragma once

#include <algorithm>
#include <bit>

#include "core/formats.h"

namespace mortar::core {

// A block has a power of two of columns.
constexpr int64_t kMinBlockSize = 16;
constexpr int64_t kMaxBlockSize = 256;

constexpr uint32_t kInfinityBits = 0x7F800000;

struct BlockScale {
  uint32_t code;
  float inverse;  // that a value is multiplied by. With 0, the block's codes are blank
};

// The byte of such a block: NaN, or for fp4, which has none, two zeros.
constexpr uint8_t blank_codes(DType dtype) { return dtype == DType::fp4_e2m1 ? 0 : 0x7F; }

// ---- MX

// Each of the four roundings raises the exponent from some mantissa on.
struct MxRule {
  uint32_t nudge;  // carries out of that mantissa
  int32_t emax;    // the exponent of the largest code
  int32_t least;   // of the scale's bytes
};

MORTAR_HOST_DEVICE inline BlockScale mx_scale(const MxRule& rule, uint32_t peak) {
  const auto exponent = static_cast<int32_t>((peak + rule.nudge) >> 23) - rule.emax;
  const uint32_t code = exponent > rule.least ? exponent : rule.least;
  const bool finite = peak < kInfinityBits;
  return {finite ? code : E8M0::kNaN, std::bit_cast<float>(finite ? (254 - code) << 23 : 0)};
}

// ---- NVFP4

// Between these, no step that decides a code is subnormal or overflows.
constexpr float kMinOuterScale = 0x1p-115F;
constexpr float kMaxOuterScale = 0x1p117F;

// For a row whose finite values reach this far.
MORTAR_HOST_DEVICE inline float outer_scale_for(float peak) {
  const float scale = peak / (448 * 6);
  return scale > kMinOuterScale ? scale : kMinOuterScale;
}

// What a row's blocks share.
struct Nvfp4Rule {
  MORTAR_HOST_DEVICE explicit Nvfp4Rule(float outer_scale)
      : outer(outer_scale), global(1 / outer), restored(1 / global) {}

  float outer;
  float global;    // vLLM is given this one,
  float restored;  // and works its way back
};

template <bool kVllm>
MORTAR_HOST_DEVICE inline BlockScale nvfp4_scale(const Nvfp4Rule& rule, uint32_t peak) {
  constexpr uint32_t kLeastNormal = std::bit_cast<uint32_t>(0x1p-6F);
  constexpr uint32_t kMost = std::bit_cast<uint32_t>(448.0F);
  const auto largest = std::bit_cast<float>(peak);
  uint32_t raw = std::bit_cast<uint32_t>(kVllm ? rule.global * (largest * (1.0F / 6))
                                               : largest / 6 / rule.outer);
  raw = raw < kMost ? raw : kMost;
  const uint32_t normal = raw > kLeastNormal ? raw : kLeastNormal;
  // Beside this number, the sum's last bit is worth one step of e4m3.
  const uint32_t anchor = (normal & kInfinityBits) + (20 << 23);
  const float sum = std::bit_cast<float>(kVllm ? raw : normal) + std::bit_cast<float>(anchor);
  const uint32_t code =
      std::bit_cast<uint32_t>(sum) - anchor + (((normal & kInfinityBits) - kLeastNormal) >> 20);
  const float scale = sum - std::bit_cast<float>(anchor);
  const float inverse = kVllm ? 1 / (scale * rule.restored) : rule.global / scale;
  const bool finite = peak < kInfinityBits;
  return {finite ? code : 0x7F, (finite & (code != 0)) != 0 ? inverse : 0};
}

// ---- Back

// Of an e8m0 or e4m3 byte.
MORTAR_HOST_DEVICE inline float block_scale_value(DType dtype, uint32_t code) {
  constexpr uint32_t kNaN = 0x7FC00000;
  const uint32_t power = code == E8M0::kNaN ? kNaN : (code == 0 ? 1U << 22 : code << 23);
  const uint32_t size = code & 0x7F;
  const auto small = std::bit_cast<uint32_t>(static_cast<float>(static_cast<int>(size)) * 0x1p-9F);
  const uint32_t e4m3 = size == 0x7F ? kNaN : (size < 8 ? small : (size << 20) + (120 << 23));
  return std::bit_cast<float>(dtype == DType::fp8_e8m0 ? power : e4m3 | code >> 7 << 31);
}

}  // namespace mortar::core

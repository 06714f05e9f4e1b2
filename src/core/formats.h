// The storage formats, one value at a time. Every rounding is to nearest, ties to even.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>

#include "core/host_device.h"
#include "mortar/enums.hpp"

namespace mortar::core {

constexpr double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(1023 + exponent) << 52);
}

// A float narrower than f32. Magnitudes too large for it become the code kOverflow.
template <class Bits, int kMantissaBits, int kExponentBias, Bits kLastFinite, Bits kOverflow,
          Bits kNaN>
struct SmallFloat {
  static constexpr int kMantissa = kMantissaBits;
  static constexpr int kBias = kExponentBias;
  static constexpr Bits kSign = Bits{1} << (8 * sizeof(Bits) - 1);
  static constexpr Bits kLargest = kLastFinite;

  Bits bits;

  MORTAR_HOST_DEVICE static SmallFloat from(double value) {
    const double magnitude = std::abs(value);
    uint64_t code = kNaN;
    if (magnitude < power_of_two(1 - kBias)) {
      // Beside this number, the sum's last bit is worth one subnormal step.
      constexpr double kAnchor = power_of_two(kDropped + 1 - kBias);
      code = std::bit_cast<uint64_t>(magnitude + kAnchor) - std::bit_cast<uint64_t>(kAnchor);
    } else if (!std::isnan(value)) {
      const uint64_t wide = std::bit_cast<uint64_t>(magnitude);
      const uint64_t nudge = (uint64_t{1} << (kDropped - 1)) - 1 + ((wide >> kDropped) & 1);
      code = std::min<uint64_t>(((wide + nudge) >> kDropped) - kRebias, kOverflow);
    }
    return {static_cast<Bits>(code | (std::signbit(value) ? kSign : 0))};
  }

  MORTAR_HOST_DEVICE explicit operator double() const {
    const uint64_t code = bits & (kSign - 1);
    double magnitude = std::bit_cast<double>((code + kRebias) << kDropped);
    if (code < (uint64_t{1} << kMantissa)) {
      magnitude = static_cast<double>(code) * power_of_two(1 - kBias - kMantissa);
    } else if (code > kLastFinite) {
      const bool infinite = code == kLastFinite + 1U && code != kNaN;
      magnitude = infinite ? HUGE_VAL : std::numeric_limits<double>::quiet_NaN();
    }
    return (bits & kSign) != 0 ? -magnitude : magnitude;
  }

 private:
  static constexpr int kDropped = 52 - kMantissa;
  static constexpr uint64_t kRebias = static_cast<uint64_t>(1023 - kBias) << kMantissa;
};

using F16 = SmallFloat<uint16_t, 10, 15, 0x7BFF, 0x7C00, 0x7E00>;
using BF16 = SmallFloat<uint16_t, 7, 127, 0x7F7F, 0x7F80, 0x7FC0>;
using E4M3 = SmallFloat<uint8_t, 3, 7, 0x7E, 0x7E, 0x7F>;   // saturates at 448
using E5M2 = SmallFloat<uint8_t, 2, 15, 0x7B, 0x7B, 0x7E>;  // saturates at 57344

// Only an exponent. It has no zero.
struct E8M0 {
  static constexpr uint8_t kNaN = 255;

  uint8_t bits;

  // Of NaN, or of a power of two that it holds.
  MORTAR_HOST_DEVICE static E8M0 from(double value) {
    const uint64_t field = std::bit_cast<uint64_t>(value) >> 52;
    return {std::isnan(value) ? kNaN : static_cast<uint8_t>(field - 1023 + 127)};
  }

  MORTAR_HOST_DEVICE explicit operator double() const {
    return bits == kNaN ? std::numeric_limits<double>::quiet_NaN() : power_of_two(bits - 127);
  }
};

constexpr bool is_float(DType dtype) { return dtype >= DType::f32 && dtype <= DType::bf16; }
constexpr bool is_fp8(DType dtype) { return dtype == DType::fp8_e4m3 || dtype == DType::fp8_e5m2; }
constexpr bool is_int8(DType dtype) { return dtype == DType::int8 || dtype == DType::uint8; }

template <class T>
MORTAR_HOST_DEVICE T read(const std::byte* address) {
  T value;
  std::memcpy(&value, address, sizeof(T));
  return value;
}

template <class T>
MORTAR_HOST_DEVICE void write(std::byte* address, T value) {
  std::memcpy(address, &value, sizeof(T));
}

MORTAR_HOST_DEVICE inline int64_t load_index(DType dtype, const std::byte* address) {
  return dtype == DType::int32 ? read<int32_t>(address) : read<int64_t>(address);
}

MORTAR_HOST_DEVICE inline double load(DType dtype, const std::byte* address) {
  switch (dtype) {
    case DType::f32: return read<float>(address);
    case DType::f16: return static_cast<double>(read<F16>(address));
    case DType::bf16: return static_cast<double>(read<BF16>(address));
    case DType::int8: return read<int8_t>(address);
    case DType::uint8: return read<uint8_t>(address);
    case DType::fp8_e4m3: return static_cast<double>(read<E4M3>(address));
    case DType::fp8_e5m2: return static_cast<double>(read<E5M2>(address));
    case DType::fp8_e8m0: return static_cast<double>(read<E8M0>(address));
    case DType::none:
    case DType::fp4_e2m1:
    case DType::int32:
    case DType::int64: break;
  }
  return static_cast<double>(load_index(dtype, address));
}

// For an integer dtype, `value` must be a whole number that it holds.
MORTAR_HOST_DEVICE inline void store(DType dtype, std::byte* address, double value) {
  switch (dtype) {
    case DType::f32: return write(address, static_cast<float>(value));
    case DType::f16: return write(address, F16::from(value));
    case DType::bf16: return write(address, BF16::from(value));
    case DType::int8: return write(address, static_cast<int8_t>(value));
    case DType::uint8: return write(address, static_cast<uint8_t>(value));
    case DType::fp8_e4m3: return write(address, E4M3::from(value));
    case DType::fp8_e5m2: return write(address, E5M2::from(value));
    case DType::int32: return write(address, static_cast<int32_t>(value));
    case DType::fp8_e8m0: return write(address, E8M0::from(value));
    case DType::none:
    case DType::fp4_e2m1:
    case DType::int64: return write(address, static_cast<int64_t>(value));
  }
}

MORTAR_HOST_DEVICE inline double round_to(DType dtype, double value) {
  std::byte stored[8] = {};
  store(dtype, stored, value);
  return load(dtype, stored);
}

}  // namespace mortar::core

// Angles as fractions of a revolution. Integers wrap where a revolution does, which is the range
// reduction.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

#include "core/host_device.h"

namespace mortar::core {

// A frequency in 2^-64 revolutions per position.
inline uint64_t revolutions_of(double radians) {
  constexpr double kHigh = 0x1.45f306dc9c883p-3;  // 1 / 2pi as a sum of two doubles
  constexpr double kLow = -0x1.6b01ec5417056p-57;
  const auto fraction = [](double revolutions) {
    return static_cast<uint64_t>(std::llrint((revolutions - std::rint(revolutions)) * 0x1p63)) * 2;
  };
  const double high = radians * kHigh;
  return fraction(high) + fraction(std::fma(radians, kHigh, -high) + radians * kLow);
}

// A phase is an angle in 2^-32 revolutions.
MORTAR_HOST_DEVICE inline uint32_t exact_phase(uint64_t revolutions, int64_t position) {
  return static_cast<uint32_t>((revolutions * static_cast<uint64_t>(position) + (1U << 31)) >> 32);
}

// The phase of position * frequency as f32 rounds it.
MORTAR_HOST_DEVICE inline uint32_t f32_phase(float frequency, float position) {
  constexpr double kHigh = 0x1.45f306dp-3;  // 29 bits of 1 / 2pi, so an f32 times it is exact
  constexpr double kLow = 0x1.9391054a7f09dp-32;
  constexpr double kWhole = 0x1.8p52;  // adding it rounds to whole revolutions
  constexpr double kPhase = 0x1.8p20;  // adding it leaves the phase in the low 32 bits
  const double angle = position * frequency;
  const double high = angle * kHigh;
  const double revolutions = (high - ((high + kWhole) - kWhole)) + angle * kLow;
  return static_cast<uint32_t>(std::bit_cast<uint64_t>(revolutions + kPhase));
}

}  // namespace mortar::core

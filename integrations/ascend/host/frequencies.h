#pragma once

#include <cmath>
#include <numbers>
#include <vector>

#include "ascend/tasks.h"
#include "mortar/mortar.hpp"

namespace mortar::ascend {

inline mortar_rope_options describe(const mortar_rope* rope) {
  auto options = detail::sized<mortar_rope_options>();
  detail::call(mortar_rope_describe, rope, &options);
  return options;
}

// The pair that is written to a column.
inline int64_t pair_at(const mortar_rope_options& rope, int64_t column) {
  const int64_t pairs = rope.rotary_dim / 2;
  if (rope.pairing == MORTAR_PAIRING_INTERLEAVE) return column / 2;
  if (rope.pairing != MORTAR_PAIRING_QUARTER) return column % pairs;
  return column / pairs * (pairs / 2) + column % (pairs / 2);
}

// [kFrequencyRows, rotary_dim], as tasks.h lays it out. Copy it to the device once for each rope.
inline std::vector<float> frequency_table(const mortar_rope* handle) {
  constexpr double kHighUnit = 0x1p-13;
  const mortar_rope_options rope = describe(handle);
  std::vector<float> table(kFrequencyRows * rope.rotary_dim);
  for (int64_t column = 0; column < rope.rotary_dim; ++column) {
    const int64_t pair = pair_at(rope, column);
    const auto entry = [&](int32_t row) -> float& { return table[row * rope.rotary_dim + column]; };
    entry(0) = static_cast<float>(rope.axes[pair]);
    for (int32_t digit = 0; digit < kDigits; ++digit) {
      // The C library's sine and cosine take off whole revolutions with no loss.
      const double radians = std::ldexp(rope.frequencies[pair], digit * kDigitBits);
      const double turn = std::atan2(std::sin(radians), std::cos(radians)) / (2 * std::numbers::pi);
      const double high = std::rint(turn / kHighUnit) * kHighUnit;
      entry(1 + 2 * digit) = static_cast<float>(high);
      entry(2 + 2 * digit) = static_cast<float>(turn - high);
    }
  }
  return table;
}

}  // namespace mortar::ascend

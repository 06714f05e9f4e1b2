#pragma once

#include <optional>
#include <string_view>

#include "core/float_state.h"

namespace mortar::bindings {

// To the nearest f32, whatever rounding mode the host has set. None for an eps that would vanish,
// which would turn a row of zeros into NaN.
inline std::optional<float> narrow(std::string_view name, double value) {
  const core::FloatScope standard;
  const volatile double wide = value;  // so that the conversion stays inside the scope
  const volatile auto narrowed = static_cast<float>(wide);
  if (name == "eps" && narrowed == 0 && wide != 0) return {};
  return static_cast<float>(narrowed);
}

constexpr const char* kMustNotVanish = "be 0 or at least 1e-45, as it is kept in f32";

}  // namespace mortar::bindings

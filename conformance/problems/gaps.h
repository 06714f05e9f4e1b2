// What each kind of device is known to lack. The suite and the benchmark pass over these alone.
#pragma once

#include <algorithm>
#include <string_view>

#include "mortar/mortar.hpp"

namespace mortar::tools {

struct Gap {
  std::string_view device;
  std::string_view word;  // in the name of a check or a workload
};

inline constexpr Gap kGaps[] = {{"vulkan", "backward"}, {"vulkan", "gradient"}};

inline bool is_known_gap(const Context& context, std::string_view name) {
  return std::ranges::any_of(kGaps, [&](const Gap& gap) {
    return std::string_view(context.device()).starts_with(gap.device) &&
           name.find(gap.word) != std::string_view::npos;
  });
}

}  // namespace mortar::tools

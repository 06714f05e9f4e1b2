#pragma once

#include <functional>
#include <vector>

#include "mortar/mortar.hpp"

namespace mortar::tools {

// Of Mortar's call, the copy, and for a fusion its separate calls.
enum Contestant { kOwn, kCopy, kSeparate };

struct Timing {
  double seconds;
  double ratio;  // to Mortar's call
};

// They take turns, so that noise falls on all. Each figure is a median over the rounds, and a round
// ends when the device has finished. Vulkan is timed by its timestamp queries.
std::vector<Timing> race(const Context& context,
                         const std::vector<std::function<void()>>& contestants);

}  // namespace mortar::tools

// What the tests of a Vulkan device share. They run on whichever driver the loader finds.
#pragma once

namespace mortar::tools {
constexpr const char* kGpu = "vulkan";
constexpr const char* kNoGpu = "there is no Vulkan device";
}  // namespace mortar::tools

#include "../gpu/fixtures.h"

// What the tests of a Vulkan device share. They run on whichever driver the loader finds.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>

#include "problems/compare.h"
#include "problems/families.h"
#include "problems/mirror.h"

namespace mortar::tools {

class WithVulkan : public testing::Test {
 protected:
  void SetUp() override {
    if (std::ranges::count(devices(), "vulkan") == 0) GTEST_SKIP() << "there is no Vulkan device";
  }

  const Context reference{{.device = "reference", .threads = 1}};
  Random random{6};
};

// On the device that Mortar makes.
class OnGpu : public WithVulkan {
 protected:
  void SetUp() override {
    WithVulkan::SetUp();
    if (IsSkipped()) return;
    gpu = Context({.device = "vulkan"});
    staged = Context({.device = "vulkan", .host_tensors = true});
  }

  Context gpu{{.threads = 1}};
  Context staged{{.threads = 1}};  // the conformance suite checks this one's results
};

}  // namespace mortar::tools

// The fixtures of the tests that need a GPU. A back end's gpu.h names its device first.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>

#include "problems/compare.h"
#include "problems/families.h"
#include "problems/mirror.h"

namespace mortar::tools {

inline bool has_gpu() { return std::ranges::count(devices(), kGpu) == 1; }

class NeedsGpu : public testing::Test {
 protected:
  void SetUp() override {
    if (!has_gpu()) GTEST_SKIP() << kNoGpu;
  }

  const Context reference{{.device = "reference", .threads = 1}};
  Random random{5};
};

// On contexts that Mortar makes for itself.
class OnGpu : public NeedsGpu {
 protected:
  void SetUp() override {
    NeedsGpu::SetUp();
    if (IsSkipped()) return;
    gpu = Context({.device = kGpu});
    staged = Context({.device = kGpu, .host_tensors = true});
  }

  Context gpu{{.threads = 1}};
  Context staged{{.threads = 1}};  // the conformance suite checks this one's results
};

}  // namespace mortar::tools

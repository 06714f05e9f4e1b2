#include "bench/verify.h"

#include <algorithm>

#include "bench/workloads.h"
#include "core/formats.h"
#include "problems/compare.h"
#include "problems/fusions.h"

namespace mortar::tools {
namespace {

// A narrow row's dx can cancel entirely, so it is measured by dy * weight over the row's deviation.
void verify_narrow_gradient(const Problem& step, const Array& want) {
  const auto largest = [](const Array& array) {
    if (!array) return 1.0;
    const auto [low, high] = std::ranges::minmax(array.values());
    return std::max(-low, high);
  };
  for (int64_t token = 0; token < want.shape[kTokenAxis]; ++token) {
    const Problem row = step.slice(kTokenAxis, token, 1);
    const auto [low, high] = std::ranges::minmax(row.inputs[0].values());
    const double size =
        largest(row.inputs[1]) * largest(row.inputs[2]) / std::max((high - low) / 6, 1e-3);
    const Array exact = want.slice(kTokenAxis, token, 1);
    expect_near(row.outputs[0], exact.values(), 2e-6 * size + ulp(want.type(), largest(exact)),
                step.describe());
  }
}

void verify_step(const Problem& step, const Context& reference) {
  const Arrays want = step.solve(reference);
  if (step.name == "partial_stats") {
    // Their bits are the back end's own, so the norm that they give is compared.
    Random unused(0);
    Problem normed = layer_norm_from_stats(unused, step.inputs[0]);
    normed.inputs.back() = step.outputs[0];
    const Array got = normed.solve(reference)[0];
    normed.inputs.back() = want[0];
    Accuracy().add(normed, got, normed.solve(reference)[0]);
  } else if (!core::is_float(want[0].type())) {
    expect_same_bits(step.outputs, want, step.describe());
  } else if (step.name.starts_with("backward") && step.name.find(" of norm") != std::string::npos &&
             want[0].width() < 16) {
    verify_narrow_gradient(step, want[0]);
  } else if (step.name.starts_with("backward") || step.name.starts_with("rescale")) {
    expect_close(step.outputs[0], want[0], 2e-6, step.describe(), want[0].width() < 16 ? 1 : 0);
  } else if (step.rope) {
    expect_angles(step, step.outputs[0], want[0]);
  } else {
    Accuracy().add(step, step.outputs[0], want[0]);
  }
}

}  // namespace

void verify(const Problem& problem, const Context& device, const Context& reference) {
  const int64_t tokens = problem.inputs[0].shape[kTokenAxis];
  const int64_t count = std::min<int64_t>(tokens, 16);
  for (const int64_t first : {int64_t{0}, tokens - count}) {
    const Problem part = problem.slice(kTokenAxis, first, count);
    if (!problem.separate) {
      verify_step(part, reference);
      continue;
    }
    // The caches also hold the other tokens, so the separate calls write into copies of them.
    Problem again = part.with_fresh_outputs();
    for (size_t i = part.outputs.size() - part.whole_outputs; i < part.outputs.size(); ++i) {
      again.outputs[i] = part.outputs[i].copy();
    }
    for (const Problem& step : problem.separate(again)) {
      step.run(device);
      if (step.name != kScatter) verify_step(step, reference);
    }
    expect_same_bits(part.outputs, again.outputs, part.describe());
  }
}

}  // namespace mortar::tools

#include <cstdio>
#include <string_view>

#include "checks/suite.h"
#include "commands.h"
#include "problems/gaps.h"
#include "problems/mirror.h"
#include "progress.h"

namespace mortar::tools {
namespace {

// Each device, and the CPU once per instruction set.
std::vector<Context> subjects(const Options& options) {
  std::vector<std::string> names = devices();
  if (!options.device.empty()) names = {options.device};
  if (options.device.empty() && !options.isa.empty()) names = {"cpu"};
  std::vector<Context> contexts;
  for (const std::string& device : names) {
    const bool every_isa = device == "cpu" && options.isa.empty();
    for (const std::string& isa : every_isa ? isas() : std::vector{options.isa}) {
      contexts.emplace_back(ContextOptions{device.c_str(), or_null(isa), 1, true});
    }
  }
  return contexts;
}

bool applies(const Check& check, const Context& context) {
  const std::string_view device = context.device();
  if (check.applies == Applies::beside_reference) return device != "reference";
  if (check.applies == Applies::to_vulkan) return is_vulkan(context);
  if (check.applies == Applies::to_simd) {
    return device == "cpu" && std::string_view(context.isa()) != "portable";
  }
  return true;
}

// FNV-1a, since std::hash differs between platforms.
uint64_t seed_of(std::string_view name) {
  uint64_t hash = 0xCBF29CE484222325;
  for (const char c : name) hash = (hash ^ static_cast<uint8_t>(c)) * 0x100000001B3;
  return hash;
}

}  // namespace

int check(const Options& options) {
  Suite suite;
  add_accuracy_checks(suite);
  add_invariance_checks(suite);
  add_awkward_checks(suite);
  add_float_state_checks(suite);
  add_quantizer_checks(suite);
  add_block_scale_checks(suite);
  add_activation_checks(suite);
  add_softmax_checks(suite);
  add_fusion_checks(suite);
  add_split_checks(suite);
  add_gradient_checks(suite);
  add_size_checks(suite);
  add_known_cases(suite);
  const Context reference({.device = "reference"});

  size_t passed = 0;
  size_t failed = 0;
  size_t skipped = 0;
  for (const Context& context : subjects(options)) {
    const std::string subject = std::string(context.device()) + "/" + context.isa();
    std::vector<const Check*> chosen;
    for (const Check& check : suite.checks()) {
      const bool wanted = check.name.find(options.only) != std::string::npos;
      if (wanted && applies(check, context)) chosen.push_back(&check);
    }
    if (chosen.empty()) continue;
    size_t passed_here = 0;
    size_t skipped_here = 0;
    for (size_t i = 0; i < chosen.size(); ++i) {
      const Check& check = *chosen[i];
      try {
        const Progress progress(i + 1, chosen.size(), subject + ": " + check.name);
        Trial trial{context, reference, Random(seed_of(check.name) + options.seed)};
        check.run(trial);
        ++passed_here;
      } catch (const std::exception& failure) {
        const auto* error = dynamic_cast<const Error*>(&failure);
        if (error != nullptr && error->status() == Status::unsupported &&
            is_known_gap(context, check.name)) {
          ++skipped_here;
          continue;
        }
        std::printf("FAILED %s: %s\n  %s\n", subject.c_str(), check.name.c_str(), failure.what());
      }
    }
    const size_t run = chosen.size() - skipped_here;
    std::printf("%-16s %zu of %zu checks hold", subject.c_str(), passed_here, run);
    if (skipped_here > 0) std::printf(", and %zu of gradients are skipped", skipped_here);
    std::putchar('\n');
    passed += passed_here;
    failed += run - passed_here;
    skipped += skipped_here;
  }
  if (passed + failed + skipped == 0)
    throw UsageError("no check here has \"" + options.only + "\" in its name");
  std::printf("%zu passed, %zu failed, %zu skipped\n", passed, failed, skipped);
  return failed == 0 ? 0 : 1;
}

}  // namespace mortar::tools

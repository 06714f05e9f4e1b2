// mortar check: the conformance suite.
#include <cstdio>
#include <string_view>

#include "checks/suite.h"
#include "commands.h"
#include "problems/gaps.h"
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

// FNV-1a, since std::hash differs between platforms.
uint64_t seed_of(std::string_view name) {
  uint64_t hash = 0xCBF29CE484222325;
  for (const char c : name) hash = (hash ^ static_cast<uint8_t>(c)) * 0x100000001B3;
  return hash;
}

struct Counts {
  size_t passed = 0;
  size_t failed = 0;
  size_t skipped = 0;
};

bool is_excused(const std::exception& failure, const Context& context, const std::string& name) {
  const auto* error = dynamic_cast<const Error*>(&failure);
  return error != nullptr && error->status() == Status::unsupported && is_known_gap(context, name);
}

// Prints each failure, and then the counts if any check applies.
Counts run_checks(const Suite& suite, const Context& context, const Options& options) {
  std::vector<std::string> names;
  for (const auto& [name, check] : suite.checks()) {
    if (name.find(options.only) != std::string::npos && check.applies_to(context))
      names.push_back(name);
  }
  if (names.empty()) return {};

  const Context reference({.device = "reference"});
  const std::string subject = std::string(context.device()) + "/" + context.isa();
  Counts counts;
  for (size_t i = 0; i < names.size(); ++i) {
    try {
      const Progress progress(i + 1, names.size(), subject + ": " + names[i]);
      Trial trial{context, reference, Random(seed_of(names[i]) + options.seed)};
      suite.checks().at(names[i]).run(trial);
      ++counts.passed;
    } catch (const std::exception& failure) {
      if (is_excused(failure, context, names[i])) {
        ++counts.skipped;
        continue;
      }
      ++counts.failed;
      std::printf("FAILED %s: %s\n  %s\n", subject.c_str(), names[i].c_str(), failure.what());
    }
  }
  std::printf("%-16s %zu of %zu checks hold", subject.c_str(), counts.passed,
              counts.passed + counts.failed);
  if (counts.skipped > 0) std::printf(", and %zu of gradients are skipped", counts.skipped);
  std::putchar('\n');
  return counts;
}

}  // namespace

int check(const Options& options) {
  const Suite suite;
  Counts all;
  for (const Context& context : subjects(options)) {
    const Counts here = run_checks(suite, context, options);
    all.passed += here.passed;
    all.failed += here.failed;
    all.skipped += here.skipped;
  }
  if (all.passed + all.failed + all.skipped == 0)
    throw UsageError("no check here has \"" + options.only + "\" in its name");
  std::printf("%zu passed, %zu failed, %zu skipped\n", all.passed, all.failed, all.skipped);
  return all.failed == 0 ? 0 : 1;
}

}  // namespace mortar::tools

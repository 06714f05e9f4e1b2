#include "bench/race.h"

#include <algorithm>
#include <chrono>

#include "problems/mirror.h"

namespace mortar::tools {
namespace {

double seconds_per_call(const Context& context, int64_t calls, const std::function<void()>& work) {
  if (is_vulkan(context)) {
    const double before = vulkan::busy_seconds(context);
    for (int64_t i = 0; i < calls; ++i) work();
    return (vulkan::busy_seconds(context) - before) / static_cast<double>(calls);
  }
  const auto start = std::chrono::steady_clock::now();
  for (int64_t i = 0; i < calls; ++i) work();
  synchronize(context);
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  return taken.count() / static_cast<double>(calls);
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace

std::vector<Timing> race(const Context& context,
                         const std::vector<std::function<void()>>& contestants) {
  constexpr double kLeastRound = 2e-3;
  constexpr double kBudget = 0.25;
  for (const auto& contestant : contestants) seconds_per_call(context, 1, contestant);
  const double once = seconds_per_call(context, 1, contestants[kOwn]);
  const auto calls = static_cast<int64_t>(std::clamp(kLeastRound / once, 1.0, 1e4));
  const auto rounds = static_cast<int>(std::clamp(kBudget / once, 5.0, 21.0));
  std::vector<std::vector<double>> seconds(contestants.size());
  std::vector<std::vector<double>> ratios(contestants.size());
  for (int round = 0; round < rounds; ++round) {
    for (size_t i = 0; i < contestants.size(); ++i) {
      seconds[i].push_back(seconds_per_call(context, calls, contestants[i]));
      ratios[i].push_back(seconds[i].back() / seconds[kOwn].back());
    }
  }
  std::vector<Timing> timings;
  timings.reserve(contestants.size());
  for (size_t i = 0; i < contestants.size(); ++i) {
    timings.push_back({median(seconds[i]), median(ratios[i])});
  }
  return timings;
}

}  // namespace mortar::tools

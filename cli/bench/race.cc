#include "bench/race.h"

#include "bench/laps.h"
#include "problems/mirror.h"

namespace mortar::tools {
namespace {

double seconds_per_call(const Context& context, int64_t calls, const std::function<void()>& work) {
  if (is_vulkan(context)) {
    const double before = vulkan::busy_seconds(context);
    for (int64_t i = 0; i < calls; ++i) work();
    return (vulkan::busy_seconds(context) - before) / static_cast<double>(calls);
  }
  const Stopwatch stopwatch;
  for (int64_t i = 0; i < calls; ++i) work();
  synchronize(context);
  return stopwatch.seconds() / static_cast<double>(calls);
}

}  // namespace

std::vector<Timing> race(const Context& context,
                         const std::vector<std::function<void()>>& contestants) {
  constexpr double kMinRound = 2e-3;
  constexpr double kBudget = 0.25;
  for (const auto& contestant : contestants) seconds_per_call(context, 1, contestant);
  const double once = seconds_per_call(context, 1, contestants[kOwn]);
  const auto calls = static_cast<int64_t>(std::clamp(kMinRound / once, 1.0, 1e4));
  const auto rounds = static_cast<int>(std::clamp(kBudget / once, 5.0, 21.0));
  Laps laps(contestants.size());
  for (int round = 0; round < rounds; ++round)
    laps.run([&](size_t i) { return seconds_per_call(context, calls, contestants[i]); });
  std::vector<Timing> timings;
  timings.reserve(contestants.size());
  for (size_t i = 0; i < contestants.size(); ++i) {
    timings.push_back({laps.seconds(i), laps.ratio(i, kOwn)});
  }
  return timings;
}

}  // namespace mortar::tools

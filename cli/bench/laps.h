// The timing that every C++ benchmark shares. It needs nothing else of Mortar.
#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <vector>

namespace mortar::tools {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

inline double quantile(std::vector<double> values, double share = 0.5) {
  std::ranges::sort(values);
  return values[static_cast<size_t>(share * static_cast<double>(values.size()))];
}

// Contestants take turns, in an order that each lap reverses, so that noise falls on all.
class Laps {
 public:
  explicit Laps(size_t contestants) : seconds_(contestants) {}

  // time(i) runs contestant i, and gives its seconds.
  void run(const auto& time) {
    const bool reversed = seconds_[0].size() % 2 == 1;
    for (size_t place = 0; place < seconds_.size(); ++place) {
      const size_t i = reversed ? seconds_.size() - 1 - place : place;
      seconds_[i].push_back(time(i));
    }
  }

  double seconds(size_t i) const { return quantile(seconds_[i]); }
  double ratio(size_t above, size_t below, double share = 0.5) const {
    std::vector<double> ratios(seconds_[above].size());
    std::ranges::transform(seconds_[above], seconds_[below], ratios.begin(), std::divides());
    return quantile(ratios, share);
  }

 private:
  std::vector<std::vector<double>> seconds_;
};

}  // namespace mortar::tools

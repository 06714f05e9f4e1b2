#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>

namespace mortar::tools {

// The same numbers on every platform, which the standard distributions do not promise.
class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  // Both ends included.
  int64_t integer(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(engine_() % static_cast<uint64_t>(most - least + 1));
  }
  bool coin() { return integer(0, 1) == 1; }
  double uniform(double least, double most) {
    return least + (most - least) * static_cast<double>(engine_() >> 11) * 0x1p-53;
  }
  // Bell-shaped, with mean 0 and deviation 1.
  double bell() {
    const uint64_t bits = engine_();
    const uint64_t sum = (bits & 0x1FFFFF) + ((bits >> 21) & 0x1FFFFF) + ((bits >> 42) & 0x1FFFFF);
    return (static_cast<double>(sum) / 0x1FFFFF - 1.5) * 2;
  }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[integer(0, std::ssize(choices) - 1)];
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace mortar::tools

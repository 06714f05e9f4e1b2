#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>

#include "problems/array.h"

namespace mortar::tools {

// The same numbers on every platform, which the standard distributions do not promise.
class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  // Both ends included.
  int64_t integer(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(bits() % static_cast<uint64_t>(most - least + 1));
  }
  bool coin() { return integer(0, 1) == 1; }
  double uniform(double least, double most) {
    return least + (most - least) * static_cast<double>(bits() >> 11) * 0x1p-53;
  }
  // Bell-shaped, with mean 0 and deviation 1.
  double bell() {
    const uint64_t word = bits();
    const uint64_t sum = (word & 0x1FFFFF) + ((word >> 21) & 0x1FFFFF) + ((word >> 42) & 0x1FFFFF);
    return (static_cast<double>(sum) / 0x1FFFFF - 1.5) * 2;
  }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[integer(0, std::ssize(choices) - 1)];
  }

 private:
  uint64_t bits();

  std::mt19937_64 engine_;
};

Array bell_array(Random& random, DType dtype, const Shape& shape, double deviation = 1,
                 double mean = 0);

}  // namespace mortar::tools

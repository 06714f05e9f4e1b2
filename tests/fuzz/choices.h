// Turns a fuzzer's bytes into choices. Most bytes make a usual one, so most calls are valid.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <span>

namespace mortar::fuzz {

inline void require(bool holds, const char* promise, const char* detail = "") {
  if (holds) return;
  std::fprintf(stderr, "Broken promise: %s\n%s\n", promise, detail);
  std::abort();
}

class Choices {
 public:
  explicit Choices(std::span<const uint8_t> bytes) : left_(bytes) {}

  // Zeros follow the last byte.
  uint8_t byte() {
    if (left_.empty()) return 0;
    const uint8_t next = left_.front();
    left_ = left_.subspan(1);
    return next;
  }

  int32_t below(int64_t count) { return static_cast<int32_t>(byte() % count); }
  bool often() { return below(2) == 1; }
  bool sometimes() { return below(4) == 1; }
  bool rarely() { return byte() >= 252; }

  template <class T>
  T among(std::initializer_list<T> values) {
    return values.begin()[below(std::ssize(values))];
  }

  // Near a power of two, of either sign.
  int64_t wild() {
    const int exponent = among({0, 1, 2, 3, 4, 6, 10, 16, 28, 31, 32, 48, 55, 56, 57, 62, 63});
    const uint64_t magnitude = (uint64_t{1} << exponent) + among({0, -1, 1, 2});
    return static_cast<int64_t>(sometimes() ? -magnitude : magnitude);
  }

  double wild_number() {
    return among<double>({0, -0.0, -1, 1, 1e-45, 1e-38, 1e-20, 65504, 1e20, FLT_MAX, -FLT_MAX,
                          HUGE_VAL, -HUGE_VAL, NAN});
  }

  // These three give the usual value, or rarely any.
  int64_t integer(int64_t usual) { return rarely() ? wild() : usual; }
  int32_t option(int64_t count) { return static_cast<int32_t>(integer(below(count))); }
  float number(double usual) { return static_cast<float>(rarely() ? wild_number() : usual); }

 private:
  std::span<const uint8_t> left_;
};

}  // namespace mortar::fuzz

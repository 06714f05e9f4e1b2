// Sums in f32. They are trees, whose error does not grow with the width: within a chunk, over a
// thread's chunks four at a time, and then over the team.
#pragma once

#include "backends/cuda/kernels/chunk.cuh"

namespace mortar::cuda {

// The rounding error of the sum is recovered exactly.
MORTAR_DEVICE TwoFloat operator+(TwoFloat a, float b) {
  const float sum = a.high + b;
  const float from_b = sum - a.high;
  return {sum, a.low + ((a.high - (sum - from_b)) + (b - from_b))};
}

MORTAR_DEVICE TwoFloat operator*(TwoFloat a, float b) {
  const float product = a.high * b;
  return {product, fmaf(a.low, b, fmaf(a.high, b, -product))};
}

// One Newton step leaves little more than the last rounding.
MORTAR_DEVICE float inverse_root(TwoFloat value) {
  const float guess = rsqrtf(value.high);
  const TwoFloat root = value * guess;
  return fmaf(0.5F * guess, fmaf(-root.low, guess, fmaf(-root.high, guess, 1)), guess);
}

MORTAR_DEVICE float sum_of(const Chunk& x) {
  return ((x[0] + x[1]) + (x[2] + x[3])) + ((x[4] + x[5]) + (x[6] + x[7]));
}

MORTAR_DEVICE float dot(const Chunk& a, const Chunk& b) {
  const auto half = [&](int i) {
    return fmaf(a[i], b[i], a[i + 1] * b[i + 1]) + fmaf(a[i + 2], b[i + 2], a[i + 3] * b[i + 3]);
  };
  return half(0) + half(4);
}

// A thread's sum of a term for each chunk. Only a wide row has more than four, and there the sums
// of four are added with compensation.
class ThreadSum {
 public:
  MORTAR_DEVICE void add(float term) {
    if (count_ == kRowChunks) {
      earlier_ = earlier_ + latest_;
      has_earlier_ = true;
      count_ = 0;
    }
    latest_ = count_++ == 0 ? term : latest_ + term;
  }

  // It is never -0, so empty chunks change nothing.
  MORTAR_DEVICE float value() const {
    return has_earlier_ ? earlier_.high + (earlier_.low + latest_) : latest_ + 0.0F;
  }

 private:
  TwoFloat earlier_{};
  float latest_ = 0;
  int count_ = 0;
  bool has_earlier_ = false;
};

}  // namespace mortar::cuda

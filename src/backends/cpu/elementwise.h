#pragma once

#include "backends/cpu/stage.h"

namespace mortar::cpu {

// The rows as they are, so that they can be rounded to another dtype.
class Identity final : public Stage {
 public:
  Identity(const Kernels& kernels, Source& x) : kernels_(kernels), x_(x) {}

  int64_t max_elements() const override { return x_.max_elements(); }
  void begin(const Block& band) override { x_.begin(band); }
  void write(const Block& block, const Tile& out) override {
    kernels_.convert(x_.read(block, Pass::only), out, block.extent);
  }

 private:
  const Kernels& kernels_;
  Source& x_;
};

// A kernel of simd/elementwise.h. The dtypes of y and of what is written are x's or f32.
class Elementwise final : public Stage {
 public:
  Elementwise(BinaryKernel* kernel, Source& x, Source& y) : kernel_(kernel), x_(x), y_(y) {}

  int64_t max_elements() const override { return std::min(x_.max_elements(), y_.max_elements()); }
  void begin(const Block& band) override {
    x_.begin(band);
    y_.begin(band);
  }
  void write(const Block& block, const Tile& out) override {
    kernel_(x_.read(block, Pass::only), y_.read(block, Pass::none), out, block.extent);
  }

 private:
  BinaryKernel* kernel_;
  Source& x_;
  Source& y_;
};

}  // namespace mortar::cpu

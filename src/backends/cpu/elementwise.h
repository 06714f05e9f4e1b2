#pragma once

#include "backends/cpu/tiles.h"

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

// A stage's rows, stored in an output and read back from there.
class Stored final : public Source {
 public:
  Stored(const Kernels& kernels, const core::Grid& grid, Stage& stage, const core::View& view)
      : Source(view.dtype),
        stage_(stage),
        out_(kernels, grid, view, grid.columns.count, false),
        back_(kernels, grid, view, view.dtype) {}

  int64_t max_elements() const override {
    return std::min(stage_.max_elements(), out_.max_elements());
  }
  void begin(const Block& band) override {
    stage_.begin(band);
    for_each_block(band, max_elements(), [&](const Block& block) {
      out_.write(block, [&](const Tile& tile) { stage_.write(block, tile); });
    });
  }
  Tile read(const Block& block, Pass) override { return back_.read(block, Pass::none); }

 private:
  Stage& stage_;
  Writer out_;
  Reader back_;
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

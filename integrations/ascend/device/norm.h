// RMSNorm, after an optional residual add.
//
//   h = fl(x + residual)      n = h * sqrt(D / (sum(h^2) + D eps))      y = fl(n * (w + offset))
//
// Arithmetic is f32, and fl rounds to x's dtype. n is rounded too with `round_before_weight`.
// Each operand's row crosses global memory once, and the weight once for each core.
#pragma once

#include "ascend/device/pipeline.h"
#include "ascend/device/reduction.h"
#include "ascend/device/transfers.h"

namespace mortar::ascend {

class NormKernel {
 public:
  AICORE explicit NormKernel(const NormTask& task) : task_(task) {
    Buffer buffer;
    for (Slot& slot : slots_) {
      slot = {buffer.stored(task.x.dtype, kMaxNormBytes),
              buffer.stored(task.x.dtype, kMaxNormBytes)};
    }
    weight_ = buffer.stored(task.weight.dtype, kMaxNormBytes);
    values_ = buffer.floats();
    others_ = buffer.floats();
    sums_ = buffer.floats();
    // The first row's load follows this one on its pipe, so one wait covers both.
    if (task.weight.dtype != 0) move<Way::load>(weight_, task.weight, 0);
  }

  AICORE void load(int32_t slot, int64_t row) const {
    move<Way::load>(slots_[slot].x, task_.x, row);
    if (adds()) move<Way::load>(slots_[slot].residual, task_.residual, row);
  }

  AICORE void compute(int32_t slot, int64_t /*row*/) const {
    const Slot& held = slots_[slot];
    if (adds()) add_residual(held);
    const Stored row = adds() ? held.residual : held.x;
    normalize(held.x, row, measure(row));
  }

  AICORE void store(int32_t slot, int64_t row) const {
    move<Way::store>(slots_[slot].x, task_.out, row);
    if (adds()) move<Way::store>(slots_[slot].residual, task_.residual_out, row);
  }

 private:
  // The output replaces x, and the sum replaces the residual.
  struct Slot {
    Stored x, residual;
  };

  // y = h * before * factor * w * after. The outer two are powers of two, and are 1 unless a step
  // would leave f32's normal range (N5).
  struct Scaling {
    float before, factor, after;
  };

  AICORE bool adds() const { return task_.residual.dtype != 0; }

  template <Way way>
  AICORE void move(Stored place, const Operand& operand, int64_t row) const {
    transfer_row<way, kMaxNormBytes>(place, address_of(operand, task_.grid, row), task_.width);
  }

  // A row's chunk that starts at `column`, times `scale`.
  AICORE Floats read(Floats into, Stored row, int32_t column, float scale = 1) const {
    const Floats chunk = into.first(least(task_.width - column, kChunk));
    widen(chunk, row.from(column));
    if (scale != 1) multiply(chunk, chunk, scale);
    return chunk;
  }

  AICORE void add_residual(const Slot& slot) const {
    for (int32_t column = 0; column < task_.width; column += kChunk) {
      const Floats sum = read(values_, slot.x, column);
      add(sum, sum, read(others_, slot.residual, column));
      narrow(slot.residual.from(column), sum);
    }
  }

  AICORE float sum_of_squares(Stored row, float scale) const {
    Reduction<Op::add> sum(sums_);
    for (int32_t column = 0; column < task_.width; column += kChunk) {
      const Floats chunk = read(values_, row, column, scale);
      multiply(chunk, chunk, chunk);
      sum.take(chunk);
    }
    return sum.finish();
  }

  // The 910B's reciprocal square root is only an estimate.
  AICORE float root_of(float value) const {
    const Floats cell = others_.first(1);
    {
      const ScalarTurn turn;
      cell.set(0, value);
    }
    square_root(cell, cell);
    const ScalarTurn turn;
    return cell.get(0);
  }

  AICORE Scaling measure(Stored row) const {
    const auto width = static_cast<float>(task_.width);
    float squares = sum_of_squares(row, 1);
    float scale = 1;
    if (squares > 0x1p120F) scale = 0x1p-72F;
    if (squares + task_.eps * width < 0x1p-66F) scale = 0x1p96F;
    if (scale != 1) squares = sum_of_squares(row, scale);
    const float factor = root_of(width / (squares + task_.eps * scale * scale * width));
    // Where eps alone sets the factor, n may be subnormal although n * w is not.
    if (squares == 0 && scale == 1 && !task_.round_before_weight)
      return {0x1p26F, factor, 0x1p-26F};
    return {scale, factor, 1};
  }

  AICORE void normalize(Stored out, Stored row, Scaling scaling) const {
    for (int32_t column = 0; column < task_.width; column += kChunk) {
      const Floats y = read(values_, row, column, scaling.before);
      multiply(y, y, scaling.factor);
      if (task_.round_before_weight) {
        narrow(out.from(column), y);
        widen(y, out.from(column));
      }
      if (task_.weight.dtype != 0) {
        const Floats weight = read(others_, weight_, column);
        if (task_.weight_offset != 0) add(weight, weight, task_.weight_offset);
        multiply(y, y, weight);
      }
      if (scaling.after != 1) multiply(y, y, scaling.after);
      narrow(out.from(column), y);
    }
  }

  const NormTask& task_;
  Slot slots_[kSlots];
  Stored weight_;
  Floats values_, others_, sums_;
};

AICORE inline void run(const NormTask& task, Core core) {
  if (task.grid.rows == 0) return;
  NormKernel kernel(task);
  run_pipeline(kernel, task.grid.rows, core);
}

}  // namespace mortar::ascend

// Symmetric int8 quantisation, with a scale for each row.
//
//   s = max(max|x| / 127, 2^-126)      q = round(x * (1 / s))
//
// Each step is rounded to f32, and q to nearest with ties to even. A row with a NaN or an infinity
// gets a NaN scale and codes of 0. It reads x once, and writes a byte an element and 4 a row.
#pragma once

#include "ascend/device/pipeline.h"
#include "ascend/device/reduction.h"
#include "ascend/device/transfers.h"

namespace mortar::ascend {

class QuantizeKernel {
 public:
  AICORE explicit QuantizeKernel(const QuantizeTask& task) : task_(task) {
    Buffer buffer;
    for (Slot& slot : slots_) {
      slot = {buffer.stored(task.x.dtype, kMaxQuantizeBytes), buffer.floats(kBlockLanes)};
    }
    values_ = buffer.floats();
    others_ = buffer.floats();
    peaks_ = buffer.floats();
    marks_ = buffer.floats();
  }

  AICORE void load(int32_t slot, int64_t row) const {
    move<Way::load>(slots_[slot].row.address, task_.x, row, task_.width);
  }

  AICORE void compute(int32_t slot, int64_t /*row*/) const {
    const float scale = scale_of(slots_[slot].row);
    {
      const ScalarTurn turn;
      slots_[slot].scale.set(0, scale);
    }
    encode(slots_[slot].row, scale);
  }

  AICORE void store(int32_t slot, int64_t row) const {
    move<Way::store>(slots_[slot].row.address, task_.values, row, task_.width);
    move<Way::store, kBlockBytes>(slots_[slot].scale.address, task_.scale, row, 1);
  }

 private:
  // The codes replace the front of the row.
  struct Slot {
    Stored row;
    Floats scale;
  };

  template <Way way, int Bytes = kMaxQuantizeBytes>
  AICORE void move(int32_t address, const Operand& operand, int64_t row, int32_t width) const {
    transfer_row<way, Bytes>({address, operand.dtype}, address_of(operand, task_.grid, row), width);
  }

  AICORE Floats read(Stored row, int32_t column) const {
    const Floats chunk = values_.first(least(task_.width - column, kChunk));
    widen(chunk, row.from(column));
    return chunk;
  }

  AICORE float scale_of(Stored row) const {
    Reduction<Op::max> peak(peaks_);
    Reduction<Op::add> mark(marks_);  // of x * 0, since a maximum may drop a NaN
    for (int32_t column = 0; column < task_.width; column += kChunk) {
      const Floats chunk = read(row, column);
      absolute(chunk, chunk);
      peak.take(chunk);
      multiply(chunk, chunk, 0.0F);
      mark.take(chunk);
    }
    const float scale = peak.finish() / 127;
    return (scale < 0x1p-126F ? 0x1p-126F : scale) + mark.finish();
  }

  // The 910B makes int8 only from f16. Going straight to f16 would round twice.
  AICORE void encode(Stored row, float scale) const {
    const bool finite = scale > 0;
    for (int32_t column = 0; column < task_.width; column += kChunk) {
      const Floats levels = read(row, column);
      const Vector<int16_t> whole = others_.first(levels.count).as<int16_t>();
      multiply(levels, levels, 1 / scale);
      convert(whole, levels);
      if (!finite) multiply(whole, whole, int16_t{0});
      convert(levels.as<half>(), whole);
      convert(Vector<int8_t>{row.address + column, levels.count}, levels.as<half>());
    }
  }

  const QuantizeTask& task_;
  Slot slots_[kSlots];
  Floats values_, others_, peaks_, marks_;
};

AICORE inline void run(const QuantizeTask& task, Core core) {
  QuantizeKernel kernel(task);
  run_pipeline(kernel, task.grid.rows, core);
}

}  // namespace mortar::ascend

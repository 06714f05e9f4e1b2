// RoPE from positions.
//
//   t = position[axis[k]] * frequency[k]
//   y[a'] = fl(x[a] g cos t - x[b] g sin t)      y[b'] = fl(x[b] g cos t + x[a] g sin t)
//
// Arithmetic is f32, and fl rounds to x's dtype. It reads and writes each head once, and in place
// only the rotated columns. Each core also reads the frequency table, of 28 bytes a column.
#pragma once

#include "ascend/device/angles.h"
#include "ascend/device/bands.h"
#include "ascend/device/rotation.h"

namespace mortar::ascend {

class RopeKernel {
 public:
  AICORE RopeKernel(const RopeTask& task, Buffer buffer)
      : task_(task),
        bands_(task.heads, buffer),
        rotation_(task.heads, buffer),
        angles_(task, buffer),
        cos_(buffer.floats().first(task.heads.band * task.heads.pitch)),
        sin_(buffer.floats().first(cos_.count)) {}

  AICORE int64_t bands() const { return bands_.count(); }
  AICORE void load(int32_t slot, int64_t band) const { bands_.move<Way::load>(slot, band); }
  AICORE void store(int32_t slot, int64_t band) const { bands_.move<Way::store>(slot, band); }

  // A band's heads are of one token, whose other bands come next and share its angles.
  AICORE void compute(int32_t slot, int64_t band) {
    const uint64_t positions = bands_.rows_of(task_.positions, band, 0, 1).address;
    if (positions != formed_) {
      angles_.form(cos_, sin_, positions);
      repeat(cos_, task_.heads.pitch);
      repeat(sin_, task_.heads.pitch);
      formed_ = positions;
    }
    const int32_t lanes = bands_.lanes(band);
    rotation_.apply(bands_.rotated(slot), cos_.first(lanes), sin_.first(lanes));
  }

 private:
  const RopeTask& task_;
  Bands bands_;
  Rotation rotation_;
  PositionAngles angles_;
  Floats cos_, sin_;
  uint64_t formed_ = 0;  // the address of the positions that those two are for
};

AICORE inline void run(const RopeTask& task, Core core) {
  if (task.heads.grid.rows == 0) return;
  RopeKernel kernel(task, Buffer());
  run_pipeline(kernel, kernel.bands(), core);
}

}  // namespace mortar::ascend

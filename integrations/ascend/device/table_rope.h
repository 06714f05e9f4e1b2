// RoPE from tables, which have an entry for each column written.
//
//   y[a'] = fl(x[a] cos[a'] - x[b] sin[a'])      y[b'] = fl(x[b] cos[b'] + x[a] sin[b'])
//
// Arithmetic is f32, and fl rounds to x's dtype. It reads and writes each head once. It reads a row
// of each table for each head, or for each band where the band's heads share one.
#pragma once

#include "ascend/device/bands.h"
#include "ascend/device/rotation.h"

namespace mortar::ascend {

// One of the two tables, on its way to a band's lanes.
class TableAngles {
 public:
  AICORE TableAngles(const Heads& heads, const Operand& table, Buffer& buffer)
      : heads_(heads),
        table_(table),
        shared_(table.strides[heads.grid.rank - 1] == 0),
        wide_(buffer.floats()) {
    for (Stored& slot : slots_) slot = buffer.stored(table.dtype, kBandBytes);
  }

  AICORE void load(int32_t slot, const Bands& bands, int64_t band) const {
    Rows rows = bands.rows_of(table_, band, 0, heads_.rotated);
    if (shared_) rows.count = 1;
    transfer_band<Way::load>(slots_[slot], heads_.pitch, rows);
  }

  AICORE Floats spread(int32_t slot, int32_t lanes) const {
    const int32_t loaded = shared_ ? heads_.pitch : lanes;
    widen(wide_.first(loaded), slots_[slot]);
    repeat(wide_.first(lanes), loaded);
    return wide_.first(lanes);
  }

 private:
  const Heads& heads_;
  const Operand& table_;
  bool shared_;
  Floats wide_;
  Stored slots_[kSlots];
};

class TableRopeKernel {
 public:
  AICORE TableRopeKernel(const TableRopeTask& task, Buffer buffer)
      : bands_(task.heads, buffer),
        rotation_(task.heads, buffer),
        cos_(task.heads, task.cos, buffer),
        sin_(task.heads, task.sin, buffer) {}

  AICORE int64_t bands() const { return bands_.count(); }

  AICORE void load(int32_t slot, int64_t band) const {
    bands_.move<Way::load>(slot, band);
    cos_.load(slot, bands_, band);
    sin_.load(slot, bands_, band);
  }

  AICORE void compute(int32_t slot, int64_t band) const {
    const int32_t lanes = bands_.lanes(band);
    rotation_.apply(bands_.rotated(slot), cos_.spread(slot, lanes), sin_.spread(slot, lanes));
  }

  AICORE void store(int32_t slot, int64_t band) const { bands_.move<Way::store>(slot, band); }

 private:
  Bands bands_;
  Rotation rotation_;
  TableAngles cos_, sin_;
};

AICORE inline void run(const TableRopeTask& task, Core core) {
  if (task.heads.grid.rows == 0) return;
  TableRopeKernel kernel(task, Buffer());
  run_pipeline(kernel, kernel.bands(), core);
}

}  // namespace mortar::ascend

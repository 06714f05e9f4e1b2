#pragma once

#include "ascend/device/pipeline.h"
#include "ascend/device/transfers.h"

namespace mortar::ascend {

constexpr int32_t kBandBytes = kChunk * sizeof(float);

// Cuts the heads into bands, and moves each through a slot. The columns that are not rotated have a
// place of their own, since they may start inside a block. No arithmetic touches them.
class Bands {
 public:
  AICORE Bands(const Heads& heads, Buffer& buffer)
      : heads_(heads),
        line_(heads.grid.sizes[heads.grid.rank - 1]),
        per_line_((line_ + heads.band - 1) / heads.band) {
    for (Slot& slot : slots_) {
      slot = {buffer.stored(heads.x.dtype, kBandBytes), buffer.stored(heads.x.dtype, kBandBytes)};
    }
  }

  AICORE int64_t count() const { return heads_.grid.rows / line_ * per_line_; }
  AICORE int32_t lanes(int64_t band) const { return heads_in(band) * heads_.pitch; }
  AICORE Stored rotated(int32_t slot) const { return slots_[slot].rotated; }

  // An operand's rows for a band, from `column` on.
  AICORE Rows rows_of(const Operand& operand, int64_t band, int32_t column, int32_t columns) const {
    const int64_t row = band / per_line_ * line_ + band % per_line_ * heads_.band;
    return {address_of(operand, heads_.grid, row, column), heads_in(band), columns,
            operand.strides[heads_.grid.rank - 1]};
  }

  template <Way way>
  AICORE void move(int32_t slot, int64_t band) const {
    const Operand& operand = way == Way::load ? heads_.x : heads_.out;
    transfer_band<way>(slots_[slot].rotated, heads_.pitch,
                       rows_of(operand, band, 0, heads_.rotated));
    if (heads_.copied == 0) return;
    transfer_band<way>(slots_[slot].copied, heads_.pitch,
                       rows_of(operand, band, heads_.rotated, heads_.copied));
  }

 private:
  struct Slot {
    Stored rotated, copied;
  };

  AICORE int32_t heads_in(int64_t band) const {
    return least(line_ - band % per_line_ * heads_.band, heads_.band);
  }

  const Heads& heads_;
  int64_t line_;  // the size of the grid's last axis
  int64_t per_line_;
  Slot slots_[kSlots];
};

}  // namespace mortar::ascend

// Copies between global memory and the unified buffer. They move bits, whatever the dtype.
#pragma once

#include "ascend/device/buffer.h"

namespace mortar::ascend {

enum class Way { load, store };

// Rows in global memory. With more than one, the stride is at least `columns`, and under 4 GiB.
struct Rows {
  uint64_t address;
  int32_t count;
  int32_t columns;
  int64_t stride;
};

AICORE inline uint64_t address_of(const Operand& operand, const Grid& grid, int64_t row,
                                  int64_t column = 0) {
  int64_t offset = column;
  for (int32_t axis = grid.rank - 1; axis >= 0; --axis) {
    offset += row % grid.sizes[axis] * operand.strides[axis];
    row /= grid.sizes[axis];
  }
  return operand.address + offset * size_of(operand.dtype);
}

template <class T>
AICORE inline __gm__ T* global(uint64_t address) {
  return reinterpret_cast<__gm__ T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

// The tile's capacity must be the caller's own, since the simulator's load clears all of it.
template <Way way, class Bits, int Capacity, int Pitch>
AICORE inline void transfer(int32_t address, const Rows& rows) {
  using Shape = pto::Shape<1, 1, 1, pto::DYNAMIC, pto::DYNAMIC>;
  using Stride = pto::Stride<1, 1, 1, pto::DYNAMIC, 1>;
  pto::GlobalTensor<Bits, Shape, Stride> tensor(
      global<Bits>(rows.address), Shape(rows.count, rows.columns),
      Stride(rows.count > 1 ? rows.stride : rows.columns));
  isa::Tile<pto::TileType::Vec, Bits, Capacity / Pitch, Pitch, pto::BLayout::RowMajor, pto::DYNAMIC,
            pto::DYNAMIC>
      tile(rows.count, rows.columns);
  isa::TASSIGN(tile, address);
  if constexpr (way == Way::load) isa::TLOAD(tile, tensor);
  if constexpr (way == Way::store) isa::TSTORE(tensor, tile);
}

// One row, in a place of `Bytes` bytes.
template <Way way, int Bytes>
AICORE inline void transfer_row(Stored place, uint64_t address, int32_t width) {
  transfer<way, int8_t, Bytes, Bytes>(place.address, {address, 1, width * size_of(place.dtype), 0});
}

template <Way way, class Bits>
AICORE inline void transfer_band(int32_t address, int32_t pitch, const Rows& rows) {
  switch (pitch) {
    case 64: return transfer<way, Bits, kChunk, 64>(address, rows);
    case 128: return transfer<way, Bits, kChunk, 128>(address, rows);
    case 256: return transfer<way, Bits, kChunk, 256>(address, rows);
    default: return transfer<way, Bits, kChunk, kMaxHead>(address, rows);
  }
}

// Rows that lie `pitch` apart in a place of kChunk elements. PTO needs a pitch at compile time.
template <Way way>
AICORE inline void transfer_band(Stored place, int32_t pitch, const Rows& rows) {
  if (size_of(place.dtype) == 2) return transfer_band<way, int16_t>(place.address, pitch, rows);
  transfer_band<way, int32_t>(place.address, pitch, rows);
}

}  // namespace mortar::ascend

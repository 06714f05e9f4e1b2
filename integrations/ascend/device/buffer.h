// Places in a core's unified buffer. Each starts on a block of 32 bytes, as instructions require.
#pragma once

#include "ascend/device/isa.h"
#include "ascend/tasks.h"

namespace mortar::ascend {

constexpr int32_t kBlockBytes = 32;
constexpr int32_t kBlockLanes = kBlockBytes / sizeof(float);

AICORE inline int32_t size_of(mortar_dtype dtype) {
  if (dtype == MORTAR_INT8) return 1;
  return dtype == MORTAR_F16 || dtype == MORTAR_BF16 ? 2 : 4;
}

// Adjacent elements that instructions work on.
template <class T>
struct Vector {
  int32_t address;
  int32_t count;

  AICORE Vector slice(int32_t first, int32_t length) const {
    return {address + first * static_cast<int32_t>(sizeof(T)), length};
  }
  AICORE Vector first(int32_t length) const { return {address, length}; }

  // Other elements at the same address.
  template <class U>
  AICORE Vector<U> as() const {
    return {address, count};
  }

  template <int Capacity = kChunk>
  AICORE auto tile() const {
    isa::Tile<pto::TileType::Vec, T, 1, Capacity, pto::BLayout::RowMajor, 1, pto::DYNAMIC> made(
        count);
    isa::TASSIGN(made, address);
    return made;
  }

  // These two need a ScalarTurn.
  AICORE T get(int32_t lane) const { return tile().GetValue(lane); }
  AICORE void set(int32_t lane, T value) const { tile().SetValue(lane, value); }
};

using Floats = Vector<float>;
using Indices = Vector<int32_t>;

// Elements as they are in global memory.
struct Stored {
  int32_t address;
  mortar_dtype dtype;

  AICORE Stored from(int32_t first) const { return {address + first * size_of(dtype), dtype}; }
};

// Hands out the buffer from its start. A kernel's layout is the same at every shape.
class Buffer {
 public:
  AICORE Stored stored(mortar_dtype dtype, int32_t bytes) {
    used_ += bytes;
    return {used_ - bytes, dtype};
  }
  AICORE Floats floats(int32_t count = kChunk) {
    return {stored(MORTAR_F32, count * static_cast<int32_t>(sizeof(float))).address, count};
  }
  AICORE Indices indices(int32_t count = kChunk) { return floats(count).as<int32_t>(); }

 private:
  int32_t used_ = 0;
};

}  // namespace mortar::ascend

// A shader's work on any number of rows, before it is cut to fit the device.
#pragma once

#include <bit>

#include "backends/vulkan/programs.h"
#include "core/gpu.h"
#include "core/tasks.h"

namespace mortar::vulkan {

// After the rows' axes come two that the shader indexes itself, as by a position id or a slot.
constexpr int kBlockAxis = MORTAR_MAX_RANK;
constexpr int kEntryAxis = kBlockAxis + 1;
using PerAxis = std::array<int64_t, kEntryAxis + 1>;

using core::divide_up;

// The invocations that share these columns, at two chunks each. It depends on the width alone, for
// batch invariance (N6).
constexpr uint32_t team_size(int64_t width) {
  return std::bit_ceil(
      static_cast<uint32_t>(std::min<int64_t>(divide_up(width, 2 * kChunk), kWorkgroup)));
}

struct Operand {
  uintptr_t address;
  int64_t element_bytes;  // 0 for an absent one
  int64_t columns;
  int64_t step;
  PerAxis strides;
};

class Dispatch {
 public:
  Dispatch(Shader chosen, const core::Grid& grid);

  template <class Value>
  void set(int option, Value value) {
    const int shift = option % 8 * 4;
    uint32_t& word = options[option / 8];
    word = (word & ~(15U << shift)) | (static_cast<uint32_t>(value) << shift);
  }

  // These two pass over an absent view. One that is moved in chunks has the grid's columns by
  // default.
  Operand& bind_chunks(int binding, const core::View& view, int64_t columns = 0);
  Operand& bind_entries(int binding, const core::View& view, int64_t count = 1);

  // Chunks are vectors only if they start at multiples of these columns, and all of them are whole.
  void align_to(int64_t columns) {
    if (columns % kChunk != 0) set(kAligned, false);
  }

  Shader shader;
  Options options{};
  Call call{};
  PerAxis sizes;
  int last_axis;  // of the rows
  Operand operands[kOperands]{};
  const core::PositionAngles* angles = nullptr;
  VkImageView images[kImages]{};
  int64_t steps;  // at most, of all of one invocation's loops

  // How it may be cut.
  bool is_elementwise = false;    // between columns too
  bool needs_all_blocks = false;  // not along kBlockAxis
  int row_multiple = 1;           // only after whole multiples of these rows

 private:
  const core::Grid& grid_;
};

}  // namespace mortar::vulkan

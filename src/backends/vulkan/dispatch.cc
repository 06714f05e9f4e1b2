#include "backends/vulkan/dispatch.h"

namespace mortar::vulkan {

Dispatch::Dispatch(Shader chosen, const core::Grid& grid)
    : shader(chosen), last_axis(grid.rows.rank - 1), grid_(grid) {
  const int64_t width = grid.columns.count;
  if (width >= int64_t{1} << 24)
    fail(Status::unsupported, "a row is too wide", "Vulkan takes fewer than 2^24 columns");
  sizes.fill(1);
  std::copy_n(grid.rows.shape.begin(), grid.rows.rank, sizes.begin());
  call = {.run = 1,
          .width = static_cast<uint32_t>(width),
          .row_threads = team_size(width),
          .block_size = 1};
  // No shader passes over a row more than seven times, and a store may be a loop of its own.
  steps = 20 * divide_up(width, kChunk * call.row_threads);
  set(kAligned, width % kChunk == 0);
}

Operand& Dispatch::bind_entries(int binding, const core::View& view, int64_t count) {
  Operand& operand = operands[binding];
  if (!view) return operand;
  set(binding, view.dtype);
  operand = {reinterpret_cast<uintptr_t>(view.data),
             size_of(view.dtype),
             count,
             count > 1 ? view.column_strides[0] : 0,
             {}};
  std::copy_n(view.row_strides.begin(), grid_.rows.rank, operand.strides.begin());
  return operand;
}

Operand& Dispatch::bind_chunks(int binding, const core::View& view, int64_t columns) {
  Operand& operand = bind_entries(binding, view, columns != 0 ? columns : grid_.columns.count);
  if (!view) return operand;
  int64_t inner = 1;
  for (int axis = grid_.columns.rank - 1; axis >= 0; inner *= grid_.columns.shape[axis--]) {
    if (grid_.columns.shape[axis] == 1) continue;
    if (inner == 1) operand.step = view.column_strides[axis];
    if (view.column_strides[axis] != inner * operand.step) {
      fail(Status::unsupported, "a row of several axes",
           "on Vulkan its elements must be evenly spaced");
    }
  }
  uintptr_t bits = operand.address;
  for (const int64_t stride : operand.strides) bits |= stride;
  if (operand.step != operand.element_bytes || bits % (kChunk * operand.element_bytes) != 0)
    set(kAligned, false);
  return operand;
}

}  // namespace mortar::vulkan

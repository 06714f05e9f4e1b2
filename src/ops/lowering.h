// Turns checked tensors into the views of a task.
#pragma once

#include <array>

#include "core/grid.h"
#include "ops/shape.h"

namespace mortar::ops {

class Lowering {
 public:
  // The axes of `shape` before `first_column_axis` count rows.
  Lowering(core::Grid& grid, const Shape& shape, int first_column_axis);

  // Broadcasts a tensor against the shape as NumPy does. A null tensor leaves the view absent.
  // The view must stay where it is until the rows have been merged.
  void bind(core::View& view, const mortar_tensor* tensor) { bind(view, tensor, rank_); }
  // The same against the row axes alone.
  void bind_per_row(core::View& view, const mortar_tensor* tensor) {
    bind(view, tensor, first_column_axis_);
  }

  // The same, for a tensor with one more axis, which the view's first column stride steps along.
  void bind_records(core::View& view, const mortar_tensor* tensor);

  // Folds together the row axes that every view steps through evenly.
  void merge_rows();

  // Then, for a task that goes element by element: joins narrow rows, which would each cost a
  // call's overhead, and cuts up very wide ones, which only one thread or block would work on.
  void even_out();

  // Puts last the row axes along which `operand` is broadcast. Otherwise the order stays.
  void move_summed_last(const Shape& operand);

  // Gives each row a head of its own.
  void append_unit_axis();

  // Makes the last row axis one along which none of `angles` moves, of size 1 if there is none.
  void move_heads_last(std::initializer_list<const core::View*> angles);

 private:
  void bind(core::View& view, const mortar_tensor* tensor, int rank);

  core::Grid& grid_;
  int rank_;
  int first_column_axis_;
  int count_ = 0;
  std::array<core::View*, 24> views_;
};

// Calls visit(address) on each element, once along broadcast axes, until it returns false.
template <class Visit>
bool all_elements(const mortar_tensor& tensor, const Visit& visit, int axis = 0,
                  int64_t offset = 0) {
  if (axis == tensor.rank) {
    return visit(static_cast<const std::byte*>(tensor.data) +
                 offset * size_of(DType{tensor.dtype}));
  }
  // The other axes of an empty tensor may be far too long to walk.
  if (axis == 0 && std::count(tensor.shape, tensor.shape + tensor.rank, 0) > 0) return true;
  const int64_t stride = tensor.strides[axis];
  const int64_t size = stride == 0 ? std::min<int64_t>(tensor.shape[axis], 1) : tensor.shape[axis];
  for (int64_t i = 0; i < size; ++i) {
    if (!all_elements(tensor, visit, axis + 1, offset + i * stride)) return false;
  }
  return true;
}

}  // namespace mortar::ops

#include "ops/lowering.h"

#include <algorithm>
#include <span>
#include <utility>

namespace mortar::ops {
namespace {

void take_axes(core::Axes& axes, const Shape& shape, int begin, int end) {
  axes.rank = std::max(end - begin, 1);
  for (int axis = begin; axis < end; ++axis) {
    axes.shape[axis - begin] = shape.sizes[axis];
    axes.count *= shape.sizes[axis];
  }
}

}  // namespace

Lowering::Lowering(core::Grid& grid, const Shape& shape, int first_column_axis)
    : grid_(grid), rank_(shape.rank), first_column_axis_(first_column_axis) {
  take_axes(grid.rows, shape, 0, first_column_axis);
  take_axes(grid.columns, shape, first_column_axis, shape.rank);
}

void Lowering::bind(core::View& view, const mortar_tensor* tensor, int rank) {
  if (tensor == nullptr) return;
  view = {static_cast<std::byte*>(tensor->data), DType{tensor->dtype}, true, {}, {}};
  const int64_t bytes = size_of(view.dtype);
  for (int own = 0, axis = rank - tensor->rank; axis < rank; ++own, ++axis) {
    const int64_t stride = tensor->shape[own] > 1 ? tensor->strides[own] * bytes : 0;
    if (axis < first_column_axis_) {
      view.row_strides[axis] = stride;
    } else {
      view.column_strides[axis - first_column_axis_] = stride;
    }
  }
  int64_t packed = bytes;
  for (int axis = grid_.columns.rank - 1; axis >= 0; --axis) {
    const int64_t size = grid_.columns.shape[axis];
    view.dense &= size == 1 || view.column_strides[axis] == packed;
    packed *= size;
  }
  views_[count_++] = &view;
}

void Lowering::bind_records(core::View& view, const mortar_tensor* tensor) {
  if (tensor == nullptr) return;
  mortar_tensor first = *tensor;
  --first.rank;
  bind_per_row(view, &first);
  view.column_strides[0] = tensor->strides[first.rank] * size_of(view.dtype);
}

void Lowering::merge_rows() {
  core::Axes& rows = grid_.rows;
  const std::span views(views_.data(), count_);
  int kept = 0;
  for (int axis = 1; axis < rows.rank; ++axis) {
    const int64_t size = rows.shape[axis];
    if (size == 1) continue;
    const bool even = std::ranges::all_of(views, [&](const core::View* view) {
      return view->row_strides[kept] == view->row_strides[axis] * size;
    });
    if (even || rows.shape[kept] == 1) {
      rows.shape[kept] *= size;
    } else {
      rows.shape[++kept] = size;
    }
    for (core::View* view : views) view->row_strides[kept] = view->row_strides[axis];
  }
  rows.rank = kept + 1;
}

void Lowering::even_out() {
  constexpr int64_t kNarrow = 512;
  constexpr int64_t kWide = 32768;
  core::Axes& rows = grid_.rows;
  const int last = rows.rank - 1;
  const int64_t width = grid_.columns.count;
  if (rows.count == 0 || (width > kNarrow && width <= kWide)) return;
  const std::span views(views_.data(), count_);
  const auto runs_on = [&](const core::View* view) {
    return view->row_strides[last] == view->column_strides[0] * width;
  };
  if (width == 1) {
    for (core::View* view : views) view->column_strides[0] = view->row_strides[last];
  }
  if (rows.shape[last] > 1 && !std::ranges::all_of(views, runs_on)) return;

  int64_t lines = rows.shape[last];
  int64_t columns = width;
  for (const int64_t factor : {2, 3, 5, 7}) {
    for (; columns <= kNarrow && lines % factor == 0; lines /= factor) columns *= factor;
  }
  // Halving comes last, so that rows stay whole vectors.
  for (const int64_t factor : {7, 5, 3, 2}) {
    for (; columns > kWide && columns % factor == 0; columns /= factor) lines *= factor;
  }
  if (columns <= kNarrow && lines * columns <= kWide) columns *= std::exchange(lines, 1);
  rows.count = rows.count / rows.shape[last] * lines;
  rows.shape[last] = lines;
  grid_.columns = {1, columns, {columns}};
  for (core::View* view : views) {
    view->row_strides[last] = lines > 1 ? view->column_strides[0] * columns : 0;
    view->dense = columns == 1 || view->column_strides[0] == size_of(view->dtype);
  }
}

void Lowering::move_summed_last(const Shape& operand) {
  for (int axis = 0, kept = 0; axis < first_column_axis_; ++axis) {
    if (operand.sizes[axis] == 1) continue;
    const auto move_forward = [&](core::PerAxis& values) {
      std::rotate(&values[kept], &values[axis], &values[axis] + 1);
    };
    move_forward(grid_.rows.shape);
    for (core::View* view : std::span(views_.data(), count_)) move_forward(view->row_strides);
    ++kept;
  }
}

void Lowering::append_unit_axis() {
  core::Axes& rows = grid_.rows;
  for (core::View* view : std::span(views_.data(), count_)) view->row_strides[rows.rank] = 0;
  rows.shape[rows.rank++] = 1;
}

void Lowering::move_heads_last(std::initializer_list<const core::View*> angles) {
  core::Axes& rows = grid_.rows;
  const std::span views(views_.data(), count_);
  const auto moves = [&](int axis) {
    return std::ranges::any_of(
        angles, [&](const core::View* view) { return *view && view->row_strides[axis] != 0; });
  };
  int heads = rows.rank - 1;
  while (heads >= 0 && moves(heads)) --heads;
  if (heads < 0) return append_unit_axis();
  if (rows.rank == 1) append_unit_axis();
  const auto move_last = [&](core::PerAxis& values) {
    std::rotate(&values[heads], &values[heads] + 1, values.data() + rows.rank);
  };
  move_last(rows.shape);
  for (core::View* view : views) move_last(view->row_strides);
}

}  // namespace mortar::ops

// A task's views, as a kernel of either layout takes them.
#pragma once

#include "backends/cuda/params.h"

namespace mortar::cuda {

template <class L>
class Views;

template <>
class Views<Strided> {
 public:
  explicit Views(const core::Grid& grid) : grid_(grid) {}

  const core::Grid& grid() const { return grid_; }
  static OptionBits options() { return kStrided; }
  static core::View chunks(const core::View& view) { return view; }
  static core::View entries(const core::View& view) { return view; }

 private:
  const core::Grid& grid_;
};

// The results are only good if `fit()` holds once all of them have been asked for.
template <>
class Views<Aligned> {
 public:
  // Leaves room to step past the last row or column in 32 bits.
  static constexpr int64_t kMaxIndex = int64_t{1} << 30;

  explicit Views(const core::Grid& grid)
      : fit_(grid.rows.count < kMaxIndex && grid.columns.count < kMaxIndex &&
             grid.columns.count % kChunk == 0) {
    int free = 3;
    for (int axis = grid.rows.rank - 1; axis >= 0 && fit_; --axis) {
      if (grid.rows.shape[axis] == 1) continue;
      fit_ = --free >= 0;
      if (fit_) axes_[free] = {axis, static_cast<uint32_t>(grid.rows.shape[axis])};
    }
  }

  bool fit() const { return fit_; }
  Aligned::Grid grid() const { return {Divisor::of(axes_[1].size), Divisor::of(axes_[2].size)}; }
  OptionBits options() const { return when(axes_[1].size > 1, kAxes); }

  // Of a view that is moved a chunk at a time.
  Aligned::View chunks(const core::View& view) {
    Aligned::View result = entries(view);
    if (!view) return result;
    result.step = size_of(view.dtype);
    auto bits = reinterpret_cast<uintptr_t>(view.data);
    for (const int64_t stride : result.row_strides) bits |= stride;
    fit_ &= view.dense && bits % std::min<int64_t>(16, kChunk * result.step) == 0;
    return result;
  }

  // Of one that is read or written a value at a time.
  Aligned::View entries(const core::View& view) const {
    if (!view) return {};
    const auto stride = [&](int i) {
      return axes_[i].size > 1 ? view.row_strides[axes_[i].axis] : 0;
    };
    return {view.data, {stride(0), stride(1), stride(2)}, view.column_strides[0], view.dtype};
  }

 private:
  struct Axis {
    int axis = 0;
    uint32_t size = 1;
  };

  bool fit_;
  Axis axes_[3];
};

}  // namespace mortar::cuda

// A row's place in every operand.
#pragma once

#include "backends/cuda/kernels/line.cuh"

namespace mortar::cuda {

#ifdef __CUDACC__
MORTAR_DEVICE std::byte* on_device(std::byte* data) { return data; }
#else
std::byte* on_device(std::byte* data);  // the emulator stops at any other address
#endif

MORTAR_DEVICE float* on_device(float* data) {
  return reinterpret_cast<float*>(on_device(reinterpret_cast<std::byte*>(data)));
}

template <class L>
class Place;

template <>
class Place<Aligned> {
 public:
  using View = Aligned::View;

  MORTAR_DEVICE Place(const Aligned::Grid& grid, uint32_t row) : row_(row) {
    const uint32_t rest = grid.inner.quotient(row);
    inner_ = row - rest * grid.inner.size;
    outer_ = grid.middle.quotient(rest);
    middle_ = rest - outer_ * grid.middle.size;
  }
  MORTAR_DEVICE Place(const Aligned::Grid& grid, uint32_t row, Options options)
      : row_(row), inner_(row) {
    if (options.has(kAxes)) *this = Place(grid, row);
  }

  MORTAR_DEVICE int64_t index() const { return row_; }
  MORTAR_DEVICE std::byte* row(const View& view) const {
    return on_device(view.data) + (outer_ * view.row_strides[0] + middle_ * view.row_strides[1] +
                                   inner_ * view.row_strides[2]);
  }
  MORTAR_DEVICE static int64_t step(const View& view) { return view.step; }
  MORTAR_DEVICE std::byte* entry(const View& view, int64_t i) const {
    return row(view) + i * view.step;
  }
  MORTAR_DEVICE Line<Aligned> line(const View& view) const { return {row(view), view.dtype}; }
  MORTAR_DEVICE Line<Aligned> output(const View& view) const {
    return {once(row(view)), view.dtype};
  }

 private:
  uint32_t row_;
  uint32_t outer_ = 0;
  uint32_t middle_ = 0;
  uint32_t inner_;
};

template <>
class Place<Strided> {
 public:
  using View = core::View;

  MORTAR_DEVICE Place(const core::Grid& grid, int64_t row) : grid_(&grid), row_(row) {}
  MORTAR_DEVICE Place(const core::Grid& grid, int64_t row, Options) : Place(grid, row) {}

  MORTAR_DEVICE int64_t index() const { return row_; }
  MORTAR_DEVICE std::byte* row(const View& view) const {
    return on_device(view.data) + offset_of(grid_->rows, view.row_strides, row_);
  }
  MORTAR_DEVICE static int64_t step(const View& view) { return view.column_strides[0]; }
  MORTAR_DEVICE std::byte* entry(const View& view, int64_t i) const {
    return row(view) + i * step(view);
  }
  MORTAR_DEVICE Line<Strided> line(const View& view) const {
    return {view ? row(view) : nullptr, view.dtype, &grid_->columns, &view.column_strides};
  }
  MORTAR_DEVICE Line<Strided> output(const View& view) const { return line(view); }

 private:
  const core::Grid* grid_;
  int64_t row_;
};

template <class L>
MORTAR_DEVICE float load_entry(const Place<L>& at, const typename L::View& view, int64_t i = 0) {
  return load_float(view.dtype, at.entry(view, i));
}

// Does nothing for an absent view.
template <class L>
MORTAR_DEVICE void store_entry(const Place<L>& at, const typename L::View& view, int64_t i,
                               float value) {
  if (view) store_float(view.dtype, at.entry(view, i), value);
}

// Of one byte each.
template <class L>
MORTAR_DEVICE core::ScaleLine scales_of(const Place<L>& at, const typename L::View& view,
                                        Options options, const core::PaddedScales& padded) {
  return options.has(kPaddedScales) ? padded.line(on_device(view.data), at.index())
                                    : core::ScaleLine::even(at.row(view), at.step(view));
}

template <class L>
MORTAR_DEVICE core::StatsRecord record_of(const Place<L>& at, const typename L::View& view) {
  return {at.row(view), at.step(view)};
}

}  // namespace mortar::cuda

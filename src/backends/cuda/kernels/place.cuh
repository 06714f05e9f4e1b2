// A row's place in every operand, and the loads and stores of its chunks.
#pragma once

#include "backends/cuda/kernels/chunk.cuh"

namespace mortar::cuda {

template <class L>
struct Span {
  typename L::Index column;
  int count = kChunk;  // fewer only at the end of a strided row or group
  int slot = 0;        // among the chunks that the thread holds
};

template <class L>
class Place;

template <>
class Place<Aligned> {
 public:
  using View = Aligned::View;

  MORTAR_DEVICE Place(const Aligned::Grid& grid, uint32_t row) : inner_(row) {
    if (row < grid.inner) return;
    const uint32_t rest = row / grid.inner;
    inner_ = row - rest * grid.inner;
    outer_ = rest / grid.middle;
    middle_ = rest - outer_ * grid.middle;
  }

  MORTAR_DEVICE std::byte* row(const View& view) const {
    return view.data + (outer_ * view.row_strides[0] + middle_ * view.row_strides[1] +
                        inner_ * view.row_strides[2]);
  }
  MORTAR_DEVICE static int64_t step(const View& view) { return view.step; }
  MORTAR_DEVICE std::byte* entry(const View& view, int64_t i) const {
    return row(view) + i * view.step;
  }

  template <class T>
  MORTAR_DEVICE Chunk load(const View& view, Span<Aligned> span) const {
    return with_type<T>(view.dtype, [&](auto type) {
      using Type = decltype(type);
      return unpack(load_packed<Type>(reinterpret_cast<Type*>(row(view)) + span.column));
    });
  }

  template <class T>
  MORTAR_DEVICE void store(const View& view, Span<Aligned> span, const Chunk& chunk) const {
    with_type<T>(view.dtype, [&](auto type) {
      using Type = decltype(type);
      store_packed(reinterpret_cast<Type*>(row(view)) + span.column, pack<Type>(chunk));
    });
  }

  MORTAR_DEVICE void store_codes(const View& view, Span<Aligned> span, Codes codes) const {
    *reinterpret_cast<Codes*>(row(view) + span.column) = codes;
  }

 private:
  uint32_t outer_ = 0;
  uint32_t middle_ = 0;
  uint32_t inner_;
};

MORTAR_APART int64_t offset_of(const core::Axes& axes, const core::PerAxis& strides,
                               int64_t index) {
  return axes.offset(strides, index);
}

// Goes one element at a time.
template <>
class Place<Strided> {
 public:
  using View = core::View;

  MORTAR_DEVICE Place(const core::Grid& grid, int64_t row) : grid_(&grid), row_(row) {}

  MORTAR_DEVICE std::byte* row(const View& view) const {
    return view.data + offset_of(grid_->rows, view.row_strides, row_);
  }
  MORTAR_DEVICE static int64_t step(const View& view) { return view.column_strides[0]; }
  MORTAR_DEVICE std::byte* entry(const View& view, int64_t i) const {
    return row(view) + i * step(view);
  }

  template <class>
  MORTAR_DEVICE Chunk load(const View& view, Span<Strided> span) const {
    return gather(grid_->columns, view, row(view), span.column, span.count);
  }

  template <class>
  MORTAR_DEVICE void store(const View& view, Span<Strided> span, const Chunk& chunk) const {
    scatter(grid_->columns, view, row(view), span.column, span.count, chunk);
  }

  MORTAR_DEVICE void store_codes(const View& view, Span<Strided> span, Codes codes) const {
    std::byte* first = entry(view, span.column);
    for (int i = 0; i < span.count; ++i)
      first[i * step(view)] = static_cast<std::byte>(codes >> 8 * i);
  }

 private:
  MORTAR_DEVICE static int64_t column_offset(const core::Axes& columns, const View& view,
                                             int64_t column) {
    return columns.rank == 1 ? column * step(view)
                             : offset_of(columns, view.column_strides, column);
  }

  static MORTAR_APART Chunk gather(const core::Axes& columns, const View& view,
                                   const std::byte* row, int64_t first, int count) {
    return with_type<Mixed>(view.dtype, [&](auto type) {
      return make_chunk([&](int i) {
        if (i >= count) return 0.0F;
        const std::byte* element = row + column_offset(columns, view, first + i);
        return static_cast<float>(*reinterpret_cast<const decltype(type)*>(element));
      });
    });
  }

  static MORTAR_APART void scatter(const core::Axes& columns, const View& view, std::byte* row,
                                   int64_t first, int count, Chunk chunk) {
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      if (i < count)
        store_float(view.dtype, row + column_offset(columns, view, first + i), chunk[i]);
    }
  }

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

template <class L>
MORTAR_DEVICE core::StatsRecord record_of(const Place<L>& at, const typename L::View& view) {
  return {at.row(view), at.step(view)};
}

}  // namespace mortar::cuda

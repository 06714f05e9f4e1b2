// One row of one operand, and the loads and stores of its chunks.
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
struct Line;

template <>
struct Line<Aligned> {
  std::byte* row;
  DType dtype;

  MORTAR_DEVICE explicit operator bool() const { return dtype != DType::none; }

  template <class T>
  MORTAR_DEVICE Chunk load(Span<Aligned> span) const {
    return with_type<T>(dtype, [&](auto type) {
      using Type = decltype(type);
      return unpack(load_packed<Type>(reinterpret_cast<Type*>(row) + span.column));
    });
  }

  template <class T>
  MORTAR_DEVICE void store(Span<Aligned> span, const Chunk& chunk) const {
    with_type<T>(dtype, [&](auto type) {
      using Type = decltype(type);
      store_packed(reinterpret_cast<Type*>(row) + span.column, pack<Type>(chunk));
    });
  }

  MORTAR_DEVICE void store_codes(Span<Aligned> span, Codes codes) const {
    *reinterpret_cast<Codes*>(row + span.column) = codes;
  }

  MORTAR_DEVICE std::byte* element(int column) const {
    return row + column * int64_t{dtype == DType::f32 ? 4 : 2};
  }
};

MORTAR_APART int64_t offset_of(const core::Axes& axes, const core::PerAxis& strides,
                               int64_t index) {
  return axes.offset(strides, index);
}

// Goes one element at a time.
template <>
struct Line<Strided> {
  std::byte* row;
  DType dtype;
  const core::Axes* columns;
  const core::PerAxis* strides;

  MORTAR_DEVICE explicit operator bool() const { return dtype != DType::none; }

  template <class>
  MORTAR_DEVICE Chunk load(Span<Strided> span) const {
    return gather(*this, span.column, span.count);
  }

  template <class>
  MORTAR_DEVICE void store(Span<Strided> span, const Chunk& chunk) const {
    scatter(*this, span.column, span.count, chunk);
  }

  MORTAR_DEVICE void store_codes(Span<Strided> span, Codes codes) const {
    for (int i = 0; i < span.count; ++i)
      *element(span.column + i) = static_cast<std::byte>(codes >> 8 * i);
  }

  MORTAR_DEVICE std::byte* element(int64_t column) const {
    return row +
           (columns->rank == 1 ? column * (*strides)[0] : offset_of(*columns, *strides, column));
  }

 private:
  static MORTAR_APART Chunk gather(Line line, int64_t first, int count) {
    return with_type<Mixed>(line.dtype, [&](auto type) {
      return make_chunk([&](int i) {
        if (i >= count) return 0.0F;
        return static_cast<float>(
            *reinterpret_cast<const decltype(type)*>(line.element(first + i)));
      });
    });
  }

  static MORTAR_APART void scatter(Line line, int64_t first, int count, Chunk chunk) {
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      if (i < count) store_float(line.dtype, line.element(first + i), chunk[i]);
    }
  }
};

}  // namespace mortar::cuda

// One row of one operand, and the loads and stores of its chunks.
#pragma once

#include "backends/cuda/kernels/chunk.cuh"

namespace mortar::cuda {

template <class L>
struct Span {
  typename L::Index column;
  int count = kChunk;  // fewer at the end of a strided row or group, and 0 past a held one's
  int slot = 0;        // among the chunks that the thread holds
};

template <class L>
struct Line;

template <>
struct Line<Aligned> {
  std::byte* row;
  DType dtype;

  MORTAR_DEVICE explicit operator bool() const { return dtype != DType::none; }

  template <class Stored>
  MORTAR_DEVICE Packed<Stored> load_as(Span<Aligned> span) const {
    if (span.count == 0) return {};
    return load_packed<Stored>(reinterpret_cast<Stored*>(row) + span.column);
  }

  template <class T>
  MORTAR_DEVICE Chunk load(Span<Aligned> span) const {
    return with_type<T>(dtype, [&](auto type) { return unpack(load_as<decltype(type)>(span)); });
  }

  template <class T>
  MORTAR_DEVICE void store(Span<Aligned> span, const Chunk& chunk) const {
    with_type<T>(dtype, [&](auto type) {
      using Stored = decltype(type);
      const Packed<Stored> packed = pack<Stored>(chunk);
      if (span.count > 0) store_packed(reinterpret_cast<Stored*>(row) + span.column, packed);
    });
  }

  MORTAR_DEVICE void store_codes(Span<Aligned> span, Codes codes) const {
    if (span.count > 0) *reinterpret_cast<Codes*>(row + span.column) = codes;
  }

  MORTAR_DEVICE void store_fp4(Span<Aligned> span, uint32_t codes) const {
    if (span.count > 0) *reinterpret_cast<uint32_t*>(row + (span.column >> 1)) = codes;
  }

  MORTAR_DEVICE float value(int column) const {
    return load_float(dtype, row + column * int64_t{dtype == DType::f32 ? 4 : 2});
  }
};

MORTAR_NOINLINE int64_t offset_of(const core::Axes& axes, const core::PerAxis& strides,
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
    scatter(*this, span.column, span.count, std::bit_cast<uint64_t>(codes));
  }

  MORTAR_DEVICE void store_fp4(Span<Strided> span, uint32_t codes) const {
    scatter(*this, span.column >> 1, span.count >> 1, uint64_t{codes});
  }

  MORTAR_DEVICE float value(int64_t column) const { return load_float(dtype, element(column)); }

 private:
  MORTAR_DEVICE std::byte* element(int64_t column) const {
    return row +
           (columns->rank == 1 ? column * (*strides)[0] : offset_of(*columns, *strides, column));
  }

  static MORTAR_NOINLINE Chunk gather(Line line, int64_t first, int count) {
    return with_type<Mixed>(line.dtype, [&](auto type) {
      return make_chunk([&](int i) {
        if (i >= count) return 0.0F;
        return static_cast<float>(
            *reinterpret_cast<const decltype(type)*>(line.element(first + i)));
      });
    });
  }

  static MORTAR_NOINLINE void scatter(Line line, int64_t first, int count, uint64_t codes) {
#pragma unroll 1
    for (int i = 0; i < count; ++i)
      *line.element(first + i) = static_cast<std::byte>(codes >> 8 * i);
  }

  static MORTAR_NOINLINE void scatter(Line line, int64_t first, int count, Chunk chunk) {
    one_by_one(chunk, [&](int i, float value) {
      if (i < count) store_float(line.dtype, line.element(first + i), value);
      return value;
    });
  }
};

}  // namespace mortar::cuda

#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "mortar/mortar.hpp"

namespace mortar::tools {

using Shape = std::vector<int64_t>;

// A tensor that keeps its memory alive. Copies and views share it. The default one is absent.
class Array : public Tensor {
 public:
  static constexpr auto kGuard = std::byte{0xA5};

  Array() = default;
  // Row-major, aligned to a cache line plus `offset` elements, and filled with kGuard. The memory
  // ends with the last element, so that a sanitizer sees any step past it.
  Array(DType dtype, const Shape& shape, int64_t offset = 0);
  // value(i) gives element i in row-major order.
  static Array generate(DType dtype, const Shape& shape,
                        const std::function<double(int64_t)>& value);
  static Array of(DType dtype, const Shape& shape, const std::vector<double>& repeated);

  explicit operator bool() const { return dtype != 0; }
  DType type() const { return DType{dtype}; }
  Shape sizes() const { return {shape, shape + rank}; }
  int64_t width() const { return shape[rank - 1]; }
  int64_t count() const;
  int64_t bytes() const { return count() * size_of(type()); }
  std::string describe() const;

  // In row-major order.
  std::byte* address(int64_t index) const;
  double operator[](int64_t index) const;
  std::vector<double> values() const;  // much faster than one at a time
  void set(int64_t index, double value) const;
  void assign(const Array& source) const;

  Array slice(int axis, int64_t first, int64_t count, int64_t step = 1) const;
  Array swap_axes(int a, int b) const;
  Array drop_axis(int axis) const;

  // A row-major copy, in the same or another dtype.
  Array copy() const { return as(type()); }
  Array as(DType other) const;

  // All that the view lies in, and the same view of a copy of that.
  std::span<std::byte> memory() const {
    return {memory_.get(), static_cast<size_t>(memory_bytes_)};
  }
  Array in(const std::shared_ptr<std::byte>& other) const;

  // Whether all the memory that this view leaves out still holds kGuard.
  bool guards_intact() const;

 private:
  std::shared_ptr<std::byte> memory_;
  int64_t memory_bytes_ = 0;
};

}  // namespace mortar::tools

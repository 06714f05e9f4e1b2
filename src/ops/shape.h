#pragma once

#include <algorithm>
#include <cinttypes>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <numeric>

#include "core/grid.h"

namespace mortar::ops {

struct Shape {
  int rank = 0;
  core::PerAxis sizes{};

  static Shape of(const mortar_tensor& tensor) {
    Shape shape{tensor.rank};
    std::copy_n(tensor.shape, MORTAR_MAX_RANK, shape.sizes.begin());
    return shape;
  }

  Shape first(int axes) const { return {axes, sizes}; }
  Shape leading() const { return first(rank - 1); }
  Shape followed_by(int64_t size) const {
    Shape longer{rank + 1, sizes};
    longer.sizes[rank] = size;
    return longer;
  }
  // With axes of size 1 in front.
  Shape padded_to(int axes) const {
    Shape longer{axes};
    longer.sizes.fill(1);
    std::copy_n(sizes.begin(), rank, longer.sizes.begin() + (axes - rank));
    return longer;
  }
  int64_t last() const { return sizes[rank - 1]; }
  int64_t count() const {
    return std::accumulate(sizes.begin(), sizes.begin() + rank, int64_t{1}, std::multiplies());
  }
};

inline mortar_tensor without_first_axis(const mortar_tensor& tensor) {
  mortar_tensor rest{tensor.data, tensor.dtype, tensor.rank - 1, {}, {}};
  std::copy_n(tensor.shape + 1, rest.rank, rest.shape);
  std::copy_n(tensor.strides + 1, rest.rank, rest.strides);
  return rest;
}

// A shape as Python prints it, for the length of one expression.
class ShapeText {
 public:
  explicit ShapeText(const Shape& shape) {
    char* end = text_ + std::snprintf(text_, 2, "(");
    for (int axis = 0; axis < shape.rank; ++axis) {
      end += std::snprintf(end, kAxisChars, "%s%" PRId64, axis > 0 ? ", " : "", shape.sizes[axis]);
    }
    std::snprintf(end, 3, "%s)", shape.rank == 1 ? "," : "");
  }
  explicit ShapeText(const mortar_tensor& tensor) : ShapeText(Shape::of(tensor)) {}

  const char* c_str() const { return text_; }

 private:
  static constexpr int kAxisChars = 23;
  char text_[MORTAR_MAX_RANK * kAxisChars + 4];
};

}  // namespace mortar::ops

// ggml's tensors as Mortar's.
#pragma once

#include <ggml.h>

#include <algorithm>
#include <span>

#include "mortar/types.hpp"

namespace mortar::ggml {

// Throws what makes the device decline a node.
inline void require(bool holds, const char* otherwise) {
  if (!holds) throw Error(Status::unsupported, otherwise);
}

inline DType dtype_of(const ggml_tensor& tensor) {
  switch (tensor.type) {
    case GGML_TYPE_F32: return DType::f32;
    case GGML_TYPE_F16: return DType::f16;
    case GGML_TYPE_BF16: return DType::bf16;
    default: throw Error(Status::unsupported, "a tensor is not f32, f16 or bf16");
  }
}

// ggml lists the last axis first, and counts strides in bytes.
inline Tensor view(const ggml_tensor& tensor) {
  Tensor seen(tensor.data, dtype_of(tensor),
              {tensor.ne[3], tensor.ne[2], tensor.ne[1], tensor.ne[0]});
  const size_t element = ggml_element_size(&tensor);
  for (int axis = 0; axis < GGML_MAX_DIMS; ++axis) {
    require(tensor.nb[axis] % element == 0, "a stride is not a whole number of elements");
    seen.strides[GGML_MAX_DIMS - 1 - axis] = static_cast<int64_t>(tensor.nb[axis] / element);
  }
  return seen;
}

// The first byte of a row. The indices are in ggml's order.
inline std::byte* row_of(const ggml_tensor& tensor, int64_t i1, int64_t i2, int64_t i3) {
  return static_cast<std::byte*>(tensor.data) + i1 * tensor.nb[1] + i2 * tensor.nb[2] +
         i3 * tensor.nb[3];
}

template <class Body>
void for_each_row(const ggml_tensor& tensor, const Body& body) {
  for (int64_t i3 = 0; i3 < tensor.ne[3]; ++i3) {
    for (int64_t i2 = 0; i2 < tensor.ne[2]; ++i2) {
      for (int64_t i1 = 0; i1 < tensor.ne[1]; ++i1) body(i1, i2, i3);
    }
  }
}

// ggml gives an operator a new option by using a source or a parameter that was zero.
inline void require_no_more(const ggml_tensor& node, size_t sources, size_t parameters) {
  const auto unused = [](auto all, size_t used) {
    return std::ranges::none_of(all.subspan(used), [](auto one) { return static_cast<bool>(one); });
  };
  require(unused(std::span(node.src), sources), "it has a source that the plug-in does not know");
  require(unused(std::span(node.op_params), parameters),
          "it has a parameter that the plug-in does not know");
}

}  // namespace mortar::ggml

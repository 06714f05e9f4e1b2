// ExecuTorch's tensors as Mortar's.
#pragma once

#include <executorch/runtime/core/exec_aten/util/scalar_type_util.h>

#include <algorithm>

#include "arguments.h"

namespace mortar::et {

inline DType dtype_of(const HostTensor& tensor) {
  switch (tensor.scalar_type()) {
    case ScalarType::Float: return DType::f32;
    case ScalarType::Half: return DType::f16;
    case ScalarType::BFloat16: return DType::bf16;
    case ScalarType::Char: return DType::int8;
    case ScalarType::Byte: return DType::uint8;
    case ScalarType::Int: return DType::int32;
    case ScalarType::Long: return DType::int64;
    default:
      refuse(Status::unsupported_dtype, std::string("Mortar has no dtype ") +
                                            executorch::runtime::toString(tensor.scalar_type()));
  }
}

// In any dim order. An absent tensor stays absent.
inline Tensor view(const std::optional<HostTensor>& tensor) {
  Tensor made;
  if (!tensor) return made;
  made.data = tensor->mutable_data_ptr();
  made.dtype = static_cast<mortar_dtype>(dtype_of(*tensor));
  made.rank = static_cast<int32_t>(tensor->dim());  // Mortar refuses too many
  const int32_t kept = std::min(made.rank, MORTAR_MAX_RANK);
  std::copy_n(tensor->sizes().begin(), kept, made.shape);
  std::copy_n(tensor->strides().begin(), kept, made.strides);
  return made;
}

// Rows that follow one another.
struct Batch {
  int64_t first;
  int64_t count;
};

// Those rows of a contiguous tensor.
inline Tensor view(const HostTensor& tensor, Batch batch, int64_t width) {
  const DType dtype = dtype_of(tensor);
  return {tensor.const_data_ptr<std::byte>() + batch.first * width * size_of(dtype),
          dtype,
          {batch.count, width}};
}

}  // namespace mortar::et

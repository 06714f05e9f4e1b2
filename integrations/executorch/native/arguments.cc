#include "arguments.h"

#include <executorch/runtime/core/exec_aten/util/tensor_util.h>

#include <array>
#include <utility>

namespace mortar::et {

void refuse(Status status, const std::string& message) { throw Error(status, message.c_str()); }

const EValue& Arguments::at(size_t index, bool (EValue::*is_kind)() const, const char* kind) const {
  if (index >= values_.size() || !(values_[index]->*is_kind)()) {
    refuse(Status::invalid_argument, "argument " + std::to_string(index) + " must be " + kind);
  }
  return *values_[index];
}

HostTensor Arguments::tensor(size_t index) const {
  return at(index, &EValue::isTensor, "a tensor").toTensor();
}

std::optional<HostTensor> Arguments::optional_tensor(size_t index) const {
  return is_none(index) ? std::nullopt : std::optional(tensor(index));
}

int32_t Arguments::integer(size_t index) const {
  const int64_t value = at(index, &EValue::isInt, "an integer").toInt();
  if (!std::in_range<int32_t>(value)) {
    refuse(Status::out_of_range, "argument " + std::to_string(index) + " must fit in int32, got " +
                                     std::to_string(value));
  }
  return static_cast<int32_t>(value);
}

std::span<const int64_t> Arguments::integers(size_t index) const {
  const auto list = at(index, &EValue::isIntList, "a list of integers").toIntList();
  return {list.data(), list.size()};
}

float Arguments::real(size_t index) const {
  if (index < values_.size() && values_[index]->isInt()) {  // as Python wrote it
    return static_cast<float>(values_[index]->toInt());
  }
  return static_cast<float>(at(index, &EValue::isDouble, "a number").toDouble());
}

std::optional<float> Arguments::optional_real(size_t index) const {
  return is_none(index) ? std::nullopt : std::optional(real(index));
}

HostTensor Arguments::output(size_t index, const HostTensor& x, size_t reduced) const {
  const HostTensor out = tensor(index);
  const size_t rank = x.sizes().size();
  if (rank == 0 || rank > MORTAR_MAX_RANK) {
    refuse(Status::invalid_shape, "x must have from 1 to 8 axes, got " + std::to_string(rank));
  }
  std::array<HostTensor::SizesType, MORTAR_MAX_RANK> sizes{};
  for (size_t axis = 0; axis < rank; ++axis)
    sizes[axis] = axis + reduced < rank ? x.sizes()[axis] : 1;
  const executorch::aten::ArrayRef<HostTensor::SizesType> shape(sizes.data(), rank);
  if (executorch::runtime::resize_tensor(out, shape) != executorch::runtime::Error::Ok) {
    refuse(Status::invalid_shape, "the output at argument " + std::to_string(index) +
                                      " can't take the shape of x's result");
  }
  return out;
}

}  // namespace mortar::et

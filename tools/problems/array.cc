#include "problems/array.h"

#include <algorithm>
#include <cstring>
#include <new>
#include <numeric>

#include "core/formats.h"

namespace mortar::tools {

Array::Array(DType dtype, const Shape& shape, int64_t offset)
    : Tensor(nullptr, dtype, Sizes(shape)) {
  if (count() == 0) return;
  static constexpr std::align_val_t kAlignment{64};
  memory_bytes_ = bytes() + offset * size_of(dtype);
  memory_.reset(static_cast<std::byte*>(operator new(memory_bytes_, kAlignment)),
                [](std::byte* memory) { operator delete(memory, kAlignment); });
  std::fill_n(memory_.get(), memory_bytes_, kGuard);
  data = memory_.get() + offset * size_of(dtype);
}

Array Array::generate(DType dtype, const Shape& shape,
                      const std::function<double(int64_t)>& value) {
  Array array(dtype, shape);
  auto* element = static_cast<std::byte*>(array.data);
  for (int64_t i = 0, count = array.count(); i < count; ++i, element += size_of(dtype)) {
    core::store(dtype, element, value(i));
  }
  return array;
}

Array Array::of(DType dtype, const Shape& shape, const std::vector<double>& repeated) {
  return generate(dtype, shape, [&](int64_t i) { return repeated[i % repeated.size()]; });
}

int64_t Array::count() const {
  return *this ? std::accumulate(shape, shape + rank, int64_t{1}, std::multiplies()) : 0;
}

std::string Array::describe() const {
  if (!*this) return "none";
  std::string text = std::string(name_of(type())) + "[";
  for (int axis = 0; axis < rank; ++axis) {
    text.append(axis > 0 ? "," : "").append(std::to_string(shape[axis]));
  }
  return text + "]";
}

std::byte* Array::address(int64_t index) const {
  int64_t offset = 0;
  for (int axis = rank - 1; index > 0; --axis) {
    offset += index % shape[axis] * strides[axis];
    index /= shape[axis];
  }
  return static_cast<std::byte*>(data) + offset * size_of(type());
}

double Array::operator[](int64_t index) const { return core::load(type(), address(index)); }

void Array::set(int64_t index, double value) const { core::store(type(), address(index), value); }

void Array::assign(const Array& source) const {
  const bool dense = rank > 0 && strides[rank - 1] == 1 && source.strides[rank - 1] == 1;
  const int64_t run = dense ? width() : 1;
  for (int64_t i = 0, end = count(); i < end; i += run) {
    std::memcpy(address(i), source.address(i), run * size_of(type()));
  }
}

Array Array::slice(int axis, int64_t first, int64_t count, int64_t step) const {
  Array view = *this;
  view.data = static_cast<std::byte*>(data) + first * strides[axis] * size_of(type());
  view.shape[axis] = count;
  view.strides[axis] *= step;
  return view;
}

Array Array::swap_axes(int a, int b) const {
  Array view = *this;
  std::swap(view.shape[a], view.shape[b]);
  std::swap(view.strides[a], view.strides[b]);
  return view;
}

Array Array::drop_axis(int axis) const {
  Array view = *this;
  std::shift_left(view.shape + axis, view.shape + rank, 1);
  std::shift_left(view.strides + axis, view.strides + rank, 1);
  --view.rank;
  return view;
}

Array Array::as(DType other) const {
  if (!*this) return {};
  if (other != type()) return generate(other, sizes(), [&](int64_t i) { return (*this)[i]; });
  Array same(other, sizes());
  same.assign(*this);
  return same;
}

bool Array::guards_intact() const {
  std::vector<std::byte> memory(memory_.get(), memory_.get() + memory_bytes_);
  for (int64_t i = 0, end = count(); i < end; ++i) {
    std::fill_n(&memory[address(i) - memory_.get()], size_of(type()), kGuard);
  }
  return std::ranges::count(memory, kGuard) == memory_bytes_;
}

}  // namespace mortar::tools

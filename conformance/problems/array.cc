#include "problems/array.h"

#include <algorithm>
#include <cstring>
#include <new>
#include <numeric>

#include "core/formats.h"

namespace mortar::tools {
namespace {

// Walking along rows saves the divisions that address() takes for each element.
struct Row {
  explicit Row(const Array& array)
      : columns(array.rank > 0 ? array.width() : 1),
        step((array.rank > 0 ? array.strides[array.rank - 1] : 1) * size_of(array.type())) {}

  int64_t columns;
  int64_t step;  // in bytes
};

void copy_elements(const std::byte* from, int64_t from_step, std::byte* to, int64_t to_step,
                   int64_t count, int64_t size) {
  const auto copy = [&](int64_t pieces, size_t bytes) {
    for (int64_t i = 0; i < pieces; ++i) std::memcpy(to + i * to_step, from + i * from_step, bytes);
  };
  if (from_step == size && to_step == size) return copy(1, count * size);
  // A constant size makes each copy a move instead of a call.
  if (size == 1) return copy(count, 1);
  if (size == 2) return copy(count, 2);
  if (size == 4) return copy(count, 4);
  copy(count, size);
}

}  // namespace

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
  size_t next = 0;
  return generate(dtype, shape, [&](int64_t) {
    if (next == repeated.size()) next = 0;
    return repeated[next++];
  });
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

std::vector<double> Array::values() const {
  std::vector<double> all(count());
  const Row row(*this);
  for (int64_t first = 0; first < std::ssize(all); first += row.columns) {
    const std::byte* start = address(first);
    for (int64_t j = 0; j < row.columns; ++j) {
      all[first + j] = core::load(type(), start + j * row.step);
    }
  }
  return all;
}

void Array::set(int64_t index, double value) const { core::store(type(), address(index), value); }

void Array::assign(const Array& source) const {
  const int64_t size = size_of(type());
  const Row to(*this);
  const Row from(source);
  const int64_t run = std::gcd(to.columns, from.columns);
  for (int64_t i = 0, end = count(); i < end; i += run) {
    copy_elements(source.address(i), from.step, address(i), to.step, run, size);
  }
}

Array Array::slice(int axis, int64_t first, int64_t count, int64_t step) const {
  Array view = *this;
  if (data != nullptr)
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
  if (other != type()) return of(other, sizes(), values());
  Array same(other, sizes());
  same.assign(*this);
  return same;
}

Array Array::in(const std::shared_ptr<std::byte>& other) const {
  Array view = *this;
  view.data = other.get() + (static_cast<std::byte*>(data) - memory_.get());
  view.memory_ = other;
  return view;
}

bool Array::guards_intact() const {
  std::vector<std::byte> memory(memory_.get(), memory_.get() + memory_bytes_);
  const std::vector<std::byte> guards(memory_bytes_, kGuard);
  const int64_t size = size_of(type());
  const Row row(*this);
  for (int64_t i = 0, end = count(); i < end; i += row.columns) {
    std::byte* first = &memory[address(i) - memory_.get()];
    copy_elements(guards.data(), size, first, row.step, row.columns, size);
  }
  return memory.empty() || std::memcmp(memory.data(), guards.data(), memory.size()) == 0;
}

}  // namespace mortar::tools

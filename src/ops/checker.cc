#include "ops/checker.h"

#include <cinttypes>
#include <cmath>
#include <cstdarg>
#include <cstdio>

#include "ops/overlap.h"

namespace mortar::ops {
namespace {

// Far above any memory, and low enough that sums of offsets and byte counts can't overflow.
constexpr int64_t kMaxElements = int64_t{1} << 56;

// The offsets, in elements, of a tensor's lowest and highest addresses.
struct Extent {
  int64_t low = 0;
  int64_t high = 0;
};

bool fits(int64_t a, int64_t b, int64_t& product) {
  return !__builtin_mul_overflow(a, b, &product) && product <= kMaxElements &&
         product >= -kMaxElements;
}

bool measure(const mortar_tensor& tensor, Extent& extent) {
  for (int axis = 0; axis < tensor.rank; ++axis) {
    int64_t reach = 0;
    if (!fits(tensor.strides[axis], std::max<int64_t>(tensor.shape[axis] - 1, 0), reach)) {
      return false;
    }
    (reach < 0 ? extent.low : extent.high) += reach;
  }
  return extent.high - extent.low <= kMaxElements;
}

}  // namespace

bool Checker::fail(Status status, const char* format, ...) {
  status_ = status;
  if (error_ == nullptr) return false;
  const int used = std::snprintf(error_->message, sizeof(error_->message), "%.100s: ", operation_);
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(error_->message + used, sizeof(error_->message) - used, format, arguments);
  va_end(arguments);
  return false;
}

bool Checker::sized(const char* name, size_t size) {
  constexpr size_t kLargestStruct = 4096;
  return (size > sizeof(size_t) && size <= kLargestStruct && size % sizeof(size_t) == 0) ||
         fail(Status::invalid_argument, "%s.size must be the struct's sizeof, got %zu", name, size);
}

bool Checker::read_resized(const char* name, const void* source, void* copy, size_t known) {
  const size_t size = *static_cast<const size_t*>(source);
  if (!sized(name, size)) return false;
  for (size_t at = known; at < size; ++at) {
    if (static_cast<const char*>(source)[at] == 0) continue;
    return fail(Status::unsupported,
                "%s must be zero past the %zu bytes that Mortar " MORTAR_VERSION
                " knows, got a field at byte %zu",
                name, known, at);
  }
  std::memset(copy, 0, known);
  std::memcpy(copy, source, std::min(size, known));
  *static_cast<size_t*>(copy) = known;  // the copy may be read in its turn
  return true;
}

bool Checker::rounding(int32_t value, Rounding allowed, const char* name) {
  if (!option<Rounding>(name, value)) return false;
  return Rounding{value} == Rounding::once || Rounding{value} == allowed ||
         fail(Status::invalid_argument, "%s must be once or %s, got %s", name, word(allowed),
              word(Rounding{value}));
}

bool Checker::dtype(const char* name, int32_t value, const DTypes& allowed) {
  if (allowed.has(DType{value})) return true;
  char names[200];
  int used = 0;
  for (DTypes left = allowed; left; left = left.without({left.first()})) {
    const char* joint = used == 0 ? "" : (left.without({left.first()}) ? ", " : " or ");
    used += std::snprintf(names + used, sizeof(names) - used, "%s%s", joint, word(left.first()));
  }
  return fail(Status::unsupported_dtype, "%s must be %s, got %s", name, names,
              name_of(DType{value}));
}

bool Checker::serves(const core::Features& declared, const core::Features& needed) {
  const auto has_all = [&](const char* kind, auto missing) {
    return !missing ||
           fail(Status::unsupported, "this device has no %s%s", kind, word(missing.first()));
  };
  return has_all("", needed.stages.without(declared.stages)) &&
         has_all("dtype ", needed.dtypes.without(declared.dtypes)) &&
         has_all("scheme ", needed.schemes.without(declared.schemes));
}

bool Checker::finite(const char* name, double value) {
  return std::isfinite(value) ||
         fail(Status::out_of_range, "%s must be finite, got %g", name, value);
}

bool Checker::positive(const char* name, double value) {
  return (value > 0 && std::isfinite(value)) ||
         fail(Status::out_of_range, "%s must be finite and positive, got %g", name, value);
}

bool Checker::not_negative(const char* name, double value) {
  return (value >= 0 && std::isfinite(value)) ||
         fail(Status::out_of_range, "%s must be finite and not negative, got %g", name, value);
}

bool Checker::add(const char* name, const mortar_tensor& tensor, const DTypes& dtypes, bool written,
                  const Replaceable& may_replace) {
  if (!dtype(name, tensor.dtype, dtypes)) return false;
  if (tensor.rank < 0 || tensor.rank > MORTAR_MAX_RANK) {
    return fail(Status::invalid_shape, "%s must have at most %d axes, got %d", name,
                MORTAR_MAX_RANK, tensor.rank);
  }
  int64_t count = 1;
  bool empty = false;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.shape[axis] < 0) {
      return fail(Status::invalid_shape, "%s must have no negative size, got shape %s", name,
                  ShapeText(tensor).c_str());
    }
    empty |= tensor.shape[axis] == 0;
    if (!fits(count, std::max<int64_t>(tensor.shape[axis], 1), count)) {
      return fail(Status::overflow, "%s must have at most 2^56 elements, got shape %s", name,
                  ShapeText(tensor).c_str());
    }
  }
  Extent extent;
  if (!measure(tensor, extent)) {
    Shape strides{tensor.rank};
    std::copy_n(tensor.strides, tensor.rank, strides.sizes.begin());
    return fail(Status::overflow, "%s must span at most 2^56 elements, got shape %s, strides %s",
                name, ShapeText(tensor).c_str(), ShapeText(strides).c_str());
  }
  if (empty) return true;
  if (written && overlaps_itself(tensor)) {
    return fail(Status::overlap, "%s must not overlap itself, got strides that repeat an address",
                name);
  }
  if (!has_data_) return true;

  const int64_t bytes = size_of(DType{tensor.dtype});
  const auto address = reinterpret_cast<uintptr_t>(tensor.data);
  if (address == 0) return fail(Status::invalid_argument, "%s must have data, got null", name);
  if ((address & (bytes - 1)) != 0) {
    return fail(Status::invalid_argument, "%s must be aligned to %" PRId64 " bytes, got address %p",
                name, bytes, tensor.data);
  }
  const uintptr_t begin = address + extent.low * bytes;
  const uintptr_t end = address + (extent.high + 1) * bytes;
  if (begin > address || end < address) {
    return fail(Status::overflow, "%s must lie within the address space, got shape %s at %p", name,
                ShapeText(tensor).c_str(), tensor.data);
  }
  operands_[count_] = {name, &tensor, may_replace, written, begin, end};
  ++count_;
  return true;
}

bool Checker::input(const char* name, const mortar_tensor* tensor, const DTypes& dtypes) {
  return tensor == nullptr || add(name, *tensor, dtypes, false, {});
}

bool Checker::output(const char* name, const mortar_tensor* tensor, const DTypes& dtypes,
                     const Shape& expected, const Replaceable& may_replace) {
  return tensor == nullptr ||
         (add(name, *tensor, dtypes, true, may_replace) && shape(name, tensor, expected));
}

bool Checker::rows(const char* name, const mortar_tensor* tensor, const DTypes& dtypes,
                   int32_t axis) {
  if (!given(name, tensor) || !input(name, tensor, dtypes)) return false;
  const int rank = tensor->rank;
  if (rank == 0) return fail(Status::invalid_shape, "%s must have an axis, got a scalar", name);
  if (axis < -rank || axis >= rank) {
    return fail(Status::out_of_range, "axis must be from %d to %d, got %d", -rank, rank - 1, axis);
  }
  const int64_t* end = tensor->shape + rank;
  return std::find(axis < 0 ? end + axis : tensor->shape + axis, end, 0) == end ||
         fail(Status::empty_row, "%s must have rows of at least one element, got shape %s", name,
              ShapeText(*tensor).c_str());
}

bool Checker::shape(const char* name, const mortar_tensor* tensor, const Shape& expected) {
  if (tensor == nullptr) return true;
  bool same = tensor->rank == expected.rank;
  for (int axis = 0; same && axis < expected.rank; ++axis) {
    same = tensor->shape[axis] == expected.sizes[axis];
  }
  return same || fail(Status::invalid_shape, "%s must have shape %s, got %s", name,
                      ShapeText(expected).c_str(), ShapeText(*tensor).c_str());
}

bool Checker::broadcasts(const char* name, const mortar_tensor* tensor, const Shape& target) {
  if (tensor == nullptr) return true;
  const int skipped = target.rank - tensor->rank;
  bool fitting = skipped >= 0;
  for (int axis = 0; fitting && axis < tensor->rank; ++axis) {
    fitting = tensor->shape[axis] == 1 || tensor->shape[axis] == target.sizes[skipped + axis];
  }
  return fitting || fail(Status::invalid_shape, "%s must broadcast to shape %s, got %s", name,
                         ShapeText(target).c_str(), ShapeText(*tensor).c_str());
}

bool Checker::disjoint() {
  for (int i = 0; i < count_; ++i) {
    const Footprint& out = operands_[i];
    for (int j = 0; out.written && j < count_; ++j) {
      const Footprint& other = operands_[j];
      if (i == j || out.end <= other.begin || other.end <= out.begin) continue;
      // By name, since the same tensor may also be passed under another, and as that must stay
      // intact.
      const bool replaceable = std::ranges::any_of(out.replaces, [&](const char* name) {
        return name != nullptr && std::strcmp(name, other.name) == 0;
      });
      if (replaceable && coincides(*out.tensor, *other.tensor)) continue;
      if (!overlaps(*out.tensor, *other.tensor)) continue;
      return fail(Status::overlap, "%s must %sshare no memory with %s, got an overlap", out.name,
                  replaceable ? "be exactly in place or " : "", other.name);
    }
  }
  return true;
}

}  // namespace mortar::ops

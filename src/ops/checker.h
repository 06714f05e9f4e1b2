#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <span>

#include "core/features.h"
#include "core/gpu.h"
#include "mortar/enums.hpp"
#include "ops/shape.h"

namespace mortar::ops {

using core::DTypes;
using detail::word;

inline constexpr DTypes kF32{DType::f32};
inline constexpr DTypes kFloats{DType::f32, DType::f16, DType::bf16};
inline constexpr DTypes kZeroPoints{DType::int32, DType::f32};
inline constexpr DTypes kIndices{DType::int32, DType::int64};

struct Named {
  const char* name;
  const mortar_tensor* tensor;
};

// The names of the inputs that an output may lie exactly on.
using Replaceable = std::array<const char*, 2>;

// A tensor that is not empty, and the addresses that it spans.
struct Footprint {
  const char* name;
  const mortar_tensor* tensor;
  Replaceable replaces;
  bool written;
  uintptr_t begin;
  uintptr_t end;
};

constexpr size_t kMaxOperands = 24;

// Validates one call without allocating. Each check returns whether it passed, so that checks chain
// with &&. One that fails has recorded the status and the message. Checks on a null tensor pass,
// except `given`.
class Checker {
 public:
  Checker(const char* operation, mortar_error* error) : operation_(operation), error_(error) {}

  void rename(const char* operation) { operation_ = operation; }
  // A query has no data, so its pointers go unchecked.
  void ignore_data() { has_data_ = sees_values_ = false; }
  bool has_data() const { return has_data_; }
  // Indices and scales that lie on a GPU are left to its kernels.
  void ignore_values() { sees_values_ = false; }
  bool sees_values() const { return sees_values_; }
  mortar_status status() const { return static_cast<mortar_status>(status_); }

  [[gnu::cold, gnu::format(printf, 3, 4)]] bool fail(Status status, const char* format, ...);

  bool went_well(const core::Outcome& outcome) {
    return outcome || fail(outcome.status, "%s: %s", outcome.what, outcome.why);
  }

  bool given(const char* name, const void* pointer) {
    return pointer != nullptr || fail(Status::invalid_argument, "%s must be given, got null", name);
  }

  // Reads a size-prefixed struct as this release defines it. What an older caller lacks is zero.
  template <class Struct>
  bool read(const char* name, const Struct* source, Struct& copy) {
    if (!given(name, source)) return false;
    if (source->size != sizeof(Struct)) return read_resized(name, source, &copy, sizeof(Struct));
    copy = *source;
    return true;
  }

  // Fills in as much of a size-prefixed struct as the caller has.
  template <class Struct>
  bool write(const char* name, Struct* target, Struct value) {
    if (!given(name, target) || !sized(name, target->size)) return false;
    value.size = target->size;
    std::memcpy(target, &value, std::min(value.size, sizeof(Struct)));
    return true;
  }

  bool option(const char* name, int32_t value, int32_t last) {
    return (value >= 0 && value <= last) ||
           fail(Status::invalid_argument, "%s must be from 0 to %d, got %d", name, last, value);
  }
  template <class Enum>
  bool option(const char* name, int32_t value) {
    return option(name, value, detail::kWords<Enum>.size() - 1);
  }
  bool rounding(int32_t value, Rounding allowed, const char* name = "rounding");
  bool dtype(const char* name, int32_t value, const DTypes& allowed);
  bool finite(const char* name, double value);
  bool positive(const char* name, double value);
  bool not_negative(const char* name, double value);

  bool serves(const core::Features& declared, const core::Features& needed);

  // These check a tensor in itself, and note it for `disjoint`.
  bool input(const char* name, const mortar_tensor* tensor, const DTypes& dtypes);
  bool output(const char* name, const mortar_tensor* tensor, const DTypes& dtypes,
              const Shape& shape, const Replaceable& may_replace = {});

  // A required input, whose axes from `axis` on form rows that are not empty.
  bool rows(const char* name, const mortar_tensor* tensor, const DTypes& dtypes, int32_t axis = -1);

  bool shape(const char* name, const mortar_tensor* tensor, const Shape& expected);
  bool broadcasts(const char* name, const mortar_tensor* tensor, const Shape& target);

  // An optional float input of exactly this shape, and one that broadcasts to it.
  bool like(const char* name, const mortar_tensor* tensor, const Shape& expected) {
    return input(name, tensor, kFloats) && shape(name, tensor, expected);
  }
  bool beside(const char* name, const mortar_tensor* tensor, const Shape& target) {
    return input(name, tensor, kFloats) && broadcasts(name, tensor, target);
  }

  // An optional argument that means nothing without another.
  bool goes_with(const char* name, bool is_given, const char* other, bool other_given) {
    return !is_given || other_given ||
           fail(Status::invalid_argument, "%s must go with %s, got none", name, other);
  }
  bool goes_with(Named argument, const char* other, bool other_given) {
    return goes_with(argument.name, argument.tensor != nullptr, other, other_given);
  }

  // No output shares memory with another tensor, unless it exactly replaces one that it may.
  bool disjoint();

  std::span<const Footprint> operands() const { return std::span(operands_).first(count_); }

 private:
  bool sized(const char* name, size_t size);
  bool read_resized(const char* name, const void* source, void* copy, size_t known);
  bool add(const char* name, const mortar_tensor& tensor, const DTypes& dtypes, bool written,
           const Replaceable& may_replace);

  const char* operation_;
  mortar_error* error_;
  bool has_data_ = true;
  bool sees_values_ = true;
  Status status_ = Status::ok;
  int count_ = 0;
  std::array<Footprint, kMaxOperands> operands_;
};

}  // namespace mortar::ops

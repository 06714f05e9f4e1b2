// The tensors and structs of one call. Each is rarely broken in some way, and lies in an allocation
// of its exact size, so that ASan sees any step outside it.
#pragma once

#include <algorithm>
#include <cstring>
#include <deque>
#include <functional>
#include <vector>

#include "choices.h"
#include "mortar/mortar.h"

namespace mortar::fuzz {

using Shape = std::vector<int64_t>;
using Tensor = const mortar_tensor*;
using Values = std::function<double(int64_t index)>;

class Operands {
 public:
  explicit Operands(Choices& choose) : choose_(choose) {}

  // Of any bits, or of values that a row would hold.
  Tensor input(const Shape& shape, mortar_dtype dtype);
  // One whose values Mortar checks before it runs.
  Tensor checked(const Shape& shape, mortar_dtype dtype, const Values& usual);
  Tensor output(const Shape& shape, mortar_dtype dtype, Tensor may_replace = nullptr);

  template <class T>
  T* keep(const std::vector<T>& values) {
    return static_cast<T*>(
        copy(static_cast<const void*>(values.data()), values.size() * sizeof(T)));
  }
  template <class T>
  T* optional(T value) {
    return choose_.sometimes() ? keep(std::vector{value}) : nullptr;
  }
  // Sets its size, rarely as an older or a newer caller would.
  template <class Struct>
  Struct* sized(const Struct& value) {
    return static_cast<Struct*>(resized(&value, sizeof(value)));
  }

  // A tensor too large to allocate has a made-up address.
  bool can_run() const { return can_run_; }
  bool can_check_values() const { return can_check_values_; }

  void remember();
  bool has_changed() const;
  void require_unchanged() const { require(!has_changed(), "a refusal or a query writes nothing"); }
  void require_only_outputs_written() const;

 private:
  struct Memory {
    std::vector<std::byte> bytes;
    std::vector<std::byte> before;
  };
  struct Operand {
    mortar_tensor tensor;
    const Memory* memory;
    bool written;
  };

  mortar_tensor lay_out(const Shape& shape, mortar_dtype dtype, bool written);
  void spoil(mortar_tensor& tensor);
  Tensor make(const Shape& shape, mortar_dtype dtype, const Values* values, bool checked);
  void* copy(const void* from, size_t bytes);
  void* resized(const void* value, size_t known);

  Choices& choose_;
  std::deque<Memory> memories_;
  std::deque<Operand> operands_;
  std::deque<std::vector<std::byte>> copies_;
  bool can_run_ = true;
  bool can_check_values_ = true;
  bool hides_fields_ = false;
};

}  // namespace mortar::fuzz

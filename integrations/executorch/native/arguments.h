// A call's boxed arguments. ExecuTorch's own accessors abort on a wrong type, and these throw.
#pragma once

#include <executorch/runtime/core/evalue.h>
#include <executorch/runtime/core/span.h>

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "mortar/mortar.hpp"

namespace mortar::et {

using executorch::aten::ScalarType;
using executorch::runtime::EValue;
using HostTensor = executorch::aten::Tensor;

[[noreturn]] void refuse(Status status, const std::string& message);

class Arguments {
 public:
  explicit Arguments(executorch::runtime::Span<EValue*> values) : values_(values) {}

  HostTensor tensor(size_t index) const;
  std::optional<HostTensor> optional_tensor(size_t index) const;
  int32_t integer(size_t index) const;
  std::span<const int64_t> integers(size_t index) const;
  float real(size_t index) const;
  std::optional<float> optional_real(size_t index) const;

  template <class Enum>
  Enum word(size_t index) const {
    const auto& words = detail::kWords<Enum>;
    const std::string_view given = at(index, &EValue::isString, "a string").toString();
    const auto found = std::find(words.begin(), words.end(), given);
    if (found == words.end()) {
      refuse(Status::invalid_argument, "this release has no option '" + std::string(given) + "'");
    }
    return static_cast<Enum>(found - words.begin());
  }

  // Resized to x's shape, but that the last `reduced` axes have size 1.
  HostTensor output(size_t index, const HostTensor& x, size_t reduced = 0) const;

 private:
  bool is_none(size_t index) const { return index < values_.size() && values_[index]->isNone(); }
  const EValue& at(size_t index, bool (EValue::*is_kind)() const, const char* kind) const;

  executorch::runtime::Span<EValue*> values_;
};

}  // namespace mortar::et

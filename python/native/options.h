// Reads the options that Python passes.
#pragma once

#include <optional>
#include <string>

#include "errors.h"

namespace mortar::python {

template <class Enum>
Enum parse(const Argument& argument, nb::handle given) {
  const auto& words = detail::kWords<Enum>;
  for (size_t i = 0; i < words.size() && PyUnicode_Check(given.ptr()); ++i) {
    if (PyUnicode_CompareWithASCIIString(given.ptr(), words[i]) == 0) return static_cast<Enum>(i);
  }
  std::string choices;
  for (const char* word : words) choices.append(choices.empty() ? "'" : ", '").append(word) += "'";
  argument.refuse(Status::invalid_argument, "be one of " + choices, nb::repr(given).c_str());
}

// In C a size of 0 asks for the default, which in Python only None does.
inline int64_t size_or_default(const Argument& argument, std::optional<int64_t> size) {
  if (size == 0) argument.refuse(Status::invalid_shape, "be positive or None", "0");
  return size.value_or(0);
}

inline int32_t narrow(const Argument& argument, int64_t value) {
  if (value != static_cast<int32_t>(value)) {
    argument.refuse(Status::out_of_range, "fit in 32 bits", std::to_string(value));
  }
  return static_cast<int32_t>(value);
}

}  // namespace mortar::python

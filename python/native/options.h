// Reads the options that Python passes.
#pragma once

#include <optional>
#include <string>

#include "bindings/narrow.h"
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

template <class Number>
Number number(const Argument& argument, nb::handle given) {
  if (Number value{}; nb::try_cast(given, value)) return value;
  const std::string got = std::string(nb::repr(given).c_str()).substr(0, 60);
  if (PyIndex_Check(given.ptr()) && !nb::hasattr(given, "__len__"))
    argument.refuse(Status::out_of_range, "fit in 64 bits", got);
  const std::string message =
      argument.complaint(std::is_integral_v<Number> ? "be an integer" : "be a number", got);
  const nb::object text = nb::bytes(message.c_str()).attr("decode")("utf-8", "replace");
  const nb::object raised = nb::module_::import_("mortar._errors").attr("wrong_type")(text);
  PyErr_SetObject(raised.type().ptr(), raised.ptr());
  throw nb::python_error();
}

inline float real(const Argument& argument, nb::handle given) {
  const std::optional<float> value =
      bindings::narrow(argument.name, number<double>(argument, given));
  if (!value)
    argument.refuse(Status::out_of_range, bindings::kMustNotVanish, nb::repr(given).c_str());
  return *value;
}

// In C a size of 0 asks for the default, which in Python only None does.
inline int64_t size_or_default(const Argument& argument, nb::handle given) {
  if (given.is_none()) return 0;
  const auto size = number<int64_t>(argument, given);
  if (size == 0) argument.refuse(Status::invalid_shape, "be positive or None", "0");
  return size;
}

inline int32_t narrow(const Argument& argument, nb::handle given) {
  const auto value = number<int64_t>(argument, given);
  if (value != static_cast<int32_t>(value)) {
    argument.refuse(Status::out_of_range, "fit in 32 bits", std::to_string(value));
  }
  return static_cast<int32_t>(value);
}

}  // namespace mortar::python

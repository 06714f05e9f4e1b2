#pragma once

#include <nanobind/nanobind.h>

#include <string>

#include "mortar/mortar.hpp"

namespace mortar::python {

namespace nb = nanobind;

// Names an argument of the operation being called, for the errors that the C ABI can't see.
struct Argument {
  const char* operation;
  const char* name;

  std::string complaint(const std::string& expected, const std::string& got) const {
    return std::string(operation) + ": " + name + " must " + expected + ", got " + got;
  }
  [[noreturn]] void refuse(Status status, const std::string& expected,
                           const std::string& got) const {
    throw Error(status, complaint(expected, got).c_str());
  }
};

}  // namespace mortar::python

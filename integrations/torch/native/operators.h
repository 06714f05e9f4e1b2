// Registers functions as operators, on the CPU and on CUDA.
#pragma once

#include <torch/csrc/stable/library.h>

#include "devices.h"

namespace mortar::plugin {

template <auto function>
struct OnOneDevice;

template <class Result, class... Rest, Result (*function)(const Given&, Rest...)>
struct OnOneDevice<function> {
  static Result call(const Given& first, Rest... rest) {
    const Device device = device_of(first);
    (require_on(device, rest), ...);
    return function(first, rest...);
  }
};

template <auto function, class Library>
void implement(Library& library, const std::string& name) {
  constexpr auto kChecked = &OnOneDevice<function>::call;
  library.impl(name.c_str(), TORCH_BOX(kChecked));
}

// An operator that is to get autograd, and its twin that is not: the wrapper is written in Python,
// and would be entered even where no gradient is wanted.
template <class Library>
void define_twins(Library& library, const std::string& name, const std::string& signature) {
  for (const char* suffix : {"", "_no_grad"})
    library.def((name + suffix).append(signature).c_str());
}

template <auto function, class Library>
void implement_twins(Library& library, const std::string& name) {
  for (const char* suffix : {"", "_no_grad"}) implement<function>(library, name + suffix);
}

}  // namespace mortar::plugin

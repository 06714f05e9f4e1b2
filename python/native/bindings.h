// mortar._core: the C++ API with positional arguments. The Python package makes the outputs.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>

#include "arrays.h"
#include "options.h"

namespace mortar::python {

// Defines a function, all of whose arguments may be None.
template <class Result, class... Parameters>
void define(nb::module_& module, const char* name, Result (*function)(Parameters...)) {
  module.def(name, function, (static_cast<void>(sizeof(Parameters)), nb::arg().none())...);
}

void bind_operations(nb::module_& module);
void bind_rope(nb::module_& module);
void bind_sharding(nb::module_& module);

}  // namespace mortar::python

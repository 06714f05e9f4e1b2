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

// From the tuples that _core.pyi describes, which are quicker to read than attributes.
Quant read_quant(Call& call, nb::handle quant);
Quantized read_quantized(Call& call, nb::handle quantized);
DType read_dtype(const Call& call, nb::handle name);

void bind_norms(nb::module_& module);
void bind_qkv(nb::module_& module);
void bind_quantize(nb::module_& module);
void bind_rope(nb::module_& module);
void bind_sharding(nb::module_& module);
void bind_stats(nb::module_& module);

}  // namespace mortar::python

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <bit>

#include "bindings.h"

namespace mortar::python {
namespace {

void raise_in_python(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const char* status = mortar::name_of(error.status());
    // A quoted name may have been cut short in the middle of a character.
    const nb::object message = nb::bytes(error.what()).attr("decode")("utf-8", "replace");
    const nb::object raised = nb::module_::import_("mortar._errors").attr("error")(status, message);
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  }
}

Context open(const std::string& device, const std::optional<std::string>& isa, int64_t threads,
             bool host_tensors) {
  return Context({device.c_str(), isa ? isa->c_str() : nullptr, threads, host_tensors});
}

void wait_for(const Context& context, uintptr_t stream) {
  const WithoutGil while_waiting;
  synchronize(context, {.stream = std::bit_cast<void*>(stream)});
}

nb::tuple describe(const char* operation, const char* name, nb::handle array) {
  if (array.is_none())
    Argument{operation, name}.refuse(Status::invalid_argument, "be an array", "None");
  const Tensor tensor = Call(operation).view({operation, name}, array, false);
  nb::list shape;
  for (int axis = 0; axis < tensor.rank; ++axis) shape.append(tensor.shape[axis]);
  return nb::make_tuple(nb::tuple(shape), name_of(DType{tensor.dtype}));
}

void bind(nb::module_& module) {
  import_numpy();
  nb::register_exception_translator(raise_in_python);
  nb::set_leak_warnings(false);  // a daemon thread may hold a context at exit

  nb::class_<Context>(module, "Context")
      .def_prop_ro("device", &Context::device)
      .def_prop_ro("isa", &Context::isa)
      .def_prop_ro("threads", &Context::threads);
  define(module, "open", open);
  define(module, "use_contexts", use_contexts);
  define(module, "describe", describe);
  define(module, "gpu_of", gpu_of);
  define(module, "synchronize", wait_for);
  module.def("nearest_f32", [](nb::handle given) { return real({"mortar", "a scale"}, given); });
  module.def("version", mortar_version);
  module.def("devices", devices);
  module.def("isas", isas);
  module.def("to_dlpack", to_dlpack);
  module.attr("STATS_WIDTH") = kStatsWidth;
  bind_operations(module);
  bind_rope(module);
  bind_sharding(module);
}

}  // namespace
}  // namespace mortar::python

NB_MODULE(_core, module) { mortar::python::bind(module); }

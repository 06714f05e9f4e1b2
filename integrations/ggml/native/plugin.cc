// The tables through which ggml sees Mortar: a registry with one accelerator on host memory.
#include <ggml-backend-impl.h>

#include <cstdio>
#include <string>
#include <string_view>

#include "backend.h"
#include "host.h"

namespace mortar::ggml {
namespace {

constexpr const char* kName = "Mortar";

Backend& backend_of(ggml_backend_t stream) { return *static_cast<Backend*>(stream->context); }

void set_threads(ggml_backend_t stream, int count) { backend_of(stream).set_threads(count); }

ggml_status compute(ggml_backend_t stream, ggml_cgraph* graph) {
  return backend_of(stream).compute(*graph);
}

void free_stream(ggml_backend_t stream) {
  backend_of(stream).log_tally();
  delete &backend_of(stream);
  delete stream;
}

ggml_backend_t new_stream(ggml_backend_dev_t device, const char*) {
  static ggml_guid guid = {0x6d, 0x6f, 0x72, 0x74, 0x61, 0x72, 0x4b, 0x1e,
                           0x9c, 0x53, 0xd7, 0x28, 0xb0, 0x86, 0x3f, 0xe4};
  return new ggml_backend{.guid = &guid,
                          .iface = {.get_name = [](ggml_backend_t) { return kName; },
                                    .free = free_stream,
                                    .graph_compute = compute},
                          .device = device,
                          .context = new Backend};
}

const char* description(ggml_backend_dev_t) {
  static const std::string text = std::string("Mortar ") + mortar_version() + ", " + cpu().isa();
  return text.c_str();
}

void describe(ggml_backend_dev_t device, ggml_backend_dev_props* properties) {
  *properties = {
      .name = kName, .description = description(device), .type = GGML_BACKEND_DEVICE_TYPE_ACCEL};
}

// With the CPU's own buffer type, the scheduler moves nodes here and copies no tensor.
constexpr ggml_backend_device_i kDevice = {
    .get_name = [](ggml_backend_dev_t) { return kName; },
    .get_description = description,
    .get_memory = [](ggml_backend_dev_t, size_t* free, size_t* total) { *free = *total = 0; },
    .get_type = [](ggml_backend_dev_t) { return GGML_BACKEND_DEVICE_TYPE_ACCEL; },
    .get_props = describe,
    .init_backend = new_stream,
    .get_buffer_type = [](ggml_backend_dev_t) { return ggml_backend_cpu_buffer_type(); },
    .supports_op = [](ggml_backend_dev_t, const ggml_tensor* node) { return supports(*node); },
    .supports_buft =
        [](ggml_backend_dev_t, ggml_backend_buffer_type_t type) {
          return ggml_backend_buft_is_host(type);
        },
};

ggml_backend_dev_t device_of(ggml_backend_reg_t registry, size_t) {
  static ggml_backend_device device{.iface = kDevice, .reg = registry};
  return &device;
}

void* function_named(ggml_backend_reg_t, const char* name) {
  const bool known = std::string_view(name) == "ggml_backend_set_n_threads";
  return known ? reinterpret_cast<void*>(set_threads) : nullptr;
}

ggml_backend_reg_t load() {
  if (const std::string mismatch = host_mismatch(); !mismatch.empty()) {
    throw std::runtime_error("the plug-in was built for another ggml: " + mismatch +
                             ". Rebuild it with LLAMA_CPP_DIR set to this program's source tree");
  }
  cpu();  // a bad $MORTAR_ISA shows here, and not in the middle of a graph
  static ggml_backend_reg registry{
      .api_version = GGML_BACKEND_API_VERSION,
      .iface = {.get_name = [](ggml_backend_reg_t) { return kName; },
                .get_device_count = [](ggml_backend_reg_t) { return size_t{1}; },
                .get_device = device_of,
                .get_proc_address = function_named}};
  return &registry;
}

}  // namespace
}  // namespace mortar::ggml

extern "C" MORTAR_API ggml_backend_reg_t ggml_backend_init() {
  try {
    return mortar::ggml::load();
  } catch (const std::exception& error) {
    // Not through ggml's log, which some programs silence.
    std::fprintf(stderr, "Mortar is not loaded: %s\n", error.what());
    return nullptr;
  }
}

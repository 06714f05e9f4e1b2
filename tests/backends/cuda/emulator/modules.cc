// The emulated driver's modules and launches. A module is a library beside this one.
#include <dlfcn.h>

#include <cstring>
#include <filesystem>
#include <string>
#include <vector>

#include "emulator/driver.h"
#include "emulator/threads.h"

using namespace mortar::emulator;

namespace {

// MORTAR_EMULATOR_CODE=80 poses as a card that runs an older one's PTX.
int compiled_for() {
  static const int kCard = setting("MORTAR_EMULATOR_CODE", setting("MORTAR_EMULATOR_CARD", 90));
  return kCard;
}

// An image is a file's name, or a fat binary that has it for the identifier of its first entry.
std::string name_in(const char* image) {
  constexpr int kEntry = 16, kIdentifier = kEntry + 32;
  uint32_t words[2];  // the identifier's offset and length
  if (std::strncmp(image, "\x50\xED\x55\xBA", 4) != 0) return image;
  std::memcpy(words, image + kIdentifier, sizeof(words));
  return {image + kEntry + words[0], words[1]};
}

}  // namespace

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  if (const CUresult result = outside_capture()) return result;
  Dl_info self;
  dladdr(reinterpret_cast<void*>(&name_in), &self);
  const auto file = std::filesystem::path(self.dli_fname)
                        .replace_filename(name_in(static_cast<const char*>(image)) + ".so");
  *module = static_cast<CUmodule>(dlopen(file.c_str(), RTLD_NOW));
  return *module != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_IMAGE;
}

CUresult cuModuleUnload(CUmodule) { return CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  *function = static_cast<CUfunction>(dlsym(module, name));
  return *function != nullptr ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction) {
  if (attribute != CU_FUNC_ATTRIBUTE_PTX_VERSION) return CUDA_ERROR_INVALID_VALUE;
  return give(value, compiled_for());
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void**, void** extra) {
  const Grid grid{config->gridDimX, config->blockDimX, config->sharedMemBytes};
  const bool valid =
      grid.blocks > 0 && grid.blocks <= INT32_MAX && grid.threads > 0 && grid.threads <= 1024 &&
      grid.threads % 32 == 0 && grid.shared_bytes <= kMaxSharedBytes && extra != nullptr &&
      config->gridDimY * config->gridDimZ * config->blockDimY * config->blockDimZ == 1;
  // Code for an older card would start early, and not wait.
  if (!valid || (config->numAttrs > 0 && compiled_for() < 90)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  static const Order order =
      setting("MORTAR_EMULATOR_BACKWARD", 0) != 0 ? Order::backward : Order::forward;
  const auto* given = static_cast<const std::byte*>(extra[1]);
  const std::vector params(given, given + *static_cast<size_t*>(extra[3]));
  const auto work = [=] {
    run(reinterpret_cast<void (*)(const void*)>(function), grant(params).data(), grid, order);
  };
  return enqueue(config->hStream, {CU_GRAPH_NODE_TYPE_KERNEL, work, function});
}

CUresult cuFuncGetName(const char** name, CUfunction function) {
  Dl_info symbol;
  return dladdr(function, &symbol) != 0 ? give(name, symbol.dli_sname) : CUDA_ERROR_INVALID_VALUE;
}

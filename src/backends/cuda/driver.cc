#include "backends/cuda/driver.h"

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>

// cuda.h renames some functions to their current version.
#define MORTAR_QUOTE(name) #name
#define MORTAR_SYMBOL(name) MORTAR_QUOTE(name)

namespace mortar::cuda {
namespace {

constexpr const char* kNoDevice = "no CUDA device";

template <class Function>
bool find(void* library, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, name));
  return function != nullptr;
}

bool find_all(void* library, Driver& calls) {
  return find(library, MORTAR_SYMBOL(cuCtxPushCurrent), calls.push_context) &&
         find(library, MORTAR_SYMBOL(cuCtxPopCurrent), calls.pop_context) &&
         find(library, MORTAR_SYMBOL(cuLaunchKernelEx), calls.launch_kernel) &&
         find(library, MORTAR_SYMBOL(cuGetErrorString), calls.error_string) &&
         find(library, MORTAR_SYMBOL(cuInit), calls.init) &&
         find(library, MORTAR_SYMBOL(cuDriverGetVersion), calls.get_version) &&
         find(library, MORTAR_SYMBOL(cuDeviceGetCount), calls.count_devices) &&
         find(library, MORTAR_SYMBOL(cuDeviceGet), calls.get_device) &&
         find(library, MORTAR_SYMBOL(cuDeviceGetName), calls.get_name) &&
         find(library, MORTAR_SYMBOL(cuDeviceGetAttribute), calls.get_attribute) &&
         find(library, MORTAR_SYMBOL(cuDevicePrimaryCtxRetain), calls.retain_context) &&
         find(library, MORTAR_SYMBOL(cuThreadExchangeStreamCaptureMode),
              calls.exchange_capture_mode) &&
         find(library, MORTAR_SYMBOL(cuModuleLoadData), calls.load_module) &&
         find(library, MORTAR_SYMBOL(cuModuleUnload), calls.unload_module) &&
         find(library, MORTAR_SYMBOL(cuModuleGetFunction), calls.get_function) &&
         find(library, MORTAR_SYMBOL(cuFuncGetAttribute), calls.get_function_attribute) &&
         find(library, MORTAR_SYMBOL(cuMemHostAlloc), calls.allocate_on_host) &&
         find(library, MORTAR_SYMBOL(cuMemAlloc), calls.allocate) &&
         find(library, MORTAR_SYMBOL(cuMemFree), calls.free) &&
         find(library, MORTAR_SYMBOL(cuMemcpyHtoDAsync), calls.copy_to_device) &&
         find(library, MORTAR_SYMBOL(cuMemcpyDtoHAsync), calls.copy_to_host) &&
         find(library, MORTAR_SYMBOL(cuMemcpyDtoDAsync), calls.copy_on_device) &&
         find(library, MORTAR_SYMBOL(cuStreamCreate), calls.create_stream) &&
         find(library, MORTAR_SYMBOL(cuStreamDestroy), calls.destroy_stream) &&
         find(library, MORTAR_SYMBOL(cuStreamSynchronize), calls.synchronize);
}

// NOLINTBEGIN(concurrency-mt-unsafe): Mortar sets no variable, and each thread has its own dlerror
Driver load() {
  static char why[192];
  Driver calls{};
  const char* file = std::getenv("MORTAR_CUDA_DRIVER");
  void* library = dlopen(file != nullptr && *file != '\0' ? file : "libcuda.so.1", RTLD_NOW);
  if (library == nullptr || !find_all(library, calls)) {
    std::snprintf(why, sizeof(why), "the driver did not load (%.160s)", dlerror());
    calls.state = {Status::unsupported, kNoDevice, why};
    return calls;
  }
  int& version = calls.version;
  if (calls.get_version(&version) == CUDA_SUCCESS && version / 1000 < CUDA_VERSION / 1000) {
    std::snprintf(why, sizeof(why), "the driver is for CUDA %d, and Mortar was built with CUDA %d",
                  version / 1000, CUDA_VERSION / 1000);
    calls.state = {Status::unsupported, kNoDevice, why};
    return calls;
  }
  CUresult result = calls.init(0);
  if (result == CUDA_SUCCESS) result = calls.count_devices(&calls.devices);
  if (result == CUDA_SUCCESS && calls.devices == 0) result = CUDA_ERROR_NO_DEVICE;
  if (result != CUDA_SUCCESS) {
    calls.state = {Status::unsupported, kNoDevice, calls.outcome(kNoDevice, result).why};
  }
  return calls;
}
// NOLINTEND(concurrency-mt-unsafe)

}  // namespace

const Driver& driver() {
  static const Driver loaded = load();
  return loaded;
}

}  // namespace mortar::cuda

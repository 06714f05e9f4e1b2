// The emulated driver's modules and launches. Every module is this library, which has all kernels.
#include <dlfcn.h>

#include <vector>

#include "emulator/driver.h"
#include "emulator/threads.h"

using namespace mortar::emulator;

CUresult cuModuleLoadData(CUmodule* module, const void*) {
  if (const CUresult result = outside_capture()) return result;
  Dl_info self;
  dladdr(&thread_index, &self);
  return give(module, static_cast<CUmodule>(dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD)));
}

CUresult cuModuleUnload(CUmodule) { return CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  *function = static_cast<CUfunction>(dlsym(module, name));
  return *function != nullptr ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned grid_y, unsigned grid_z,
                        unsigned threads, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void**, void** extra) {
  const bool valid = blocks > 0 && blocks <= INT32_MAX && threads > 0 && threads <= 1024 &&
                     threads % 32 == 0 && grid_y * grid_z * block_y * block_z == 1 &&
                     shared_bytes <= kMostSharedBytes && extra != nullptr;
  if (!valid) return CUDA_ERROR_INVALID_VALUE;
  static const Order order =
      setting("MORTAR_EMULATOR_BACKWARD", 0) != 0 ? Order::backward : Order::forward;
  const auto* given = static_cast<const std::byte*>(extra[1]);
  const std::vector params(given, given + *static_cast<size_t*>(extra[3]));
  const auto work = [=] {
    run(reinterpret_cast<void (*)(const void*)>(function), grant(params).data(),
        {blocks, threads, shared_bytes}, order);
  };
  return enqueue(stream, {CU_GRAPH_NODE_TYPE_KERNEL, work, function});
}

CUresult cuFuncGetName(const char** name, CUfunction function) {
  Dl_info symbol;
  return dladdr(function, &symbol) != 0 ? give(name, symbol.dli_sname) : CUDA_ERROR_INVALID_VALUE;
}

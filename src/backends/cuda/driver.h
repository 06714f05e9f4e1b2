// The CUDA driver's functions. Mortar links no CUDA library, so it starts on any machine.
#pragma once

#include <cuda.h>

#include "core/gpu.h"

namespace mortar::cuda {

// All that a launch can reach. None of them allocates, frees, copies or waits.
struct LaunchCalls {
  decltype(&cuCtxPushCurrent) push_context;
  decltype(&cuCtxPopCurrent) pop_context;
  decltype(&cuLaunchKernelEx) launch_kernel;
  decltype(&cuGetErrorString) error_string;

  core::Outcome outcome(const char* what, CUresult result) const {
    if (result == CUDA_SUCCESS) return {};
    const char* why = nullptr;
    error_string(result, &why);
    return {result == CUDA_ERROR_OUT_OF_MEMORY ? Status::out_of_memory : Status::device_error, what,
            why != nullptr ? why : "an unknown CUDA error"};
  }

  // The thread's own context is put back afterwards.
  template <class Call>
  core::Outcome in_context(CUcontext context, const char* what, const Call& call) const {
    CUresult result = push_context(context);
    if (result != CUDA_SUCCESS) return outcome(what, result);
    result = call();
    const CUresult popped = pop_context(&context);
    return outcome(what, result != CUDA_SUCCESS ? result : popped);
  }
};

struct Driver : LaunchCalls {
  decltype(&cuInit) init;
  decltype(&cuDriverGetVersion) get_version;
  decltype(&cuDeviceGetCount) count_devices;
  decltype(&cuDeviceGet) get_device;
  decltype(&cuDeviceGetName) get_name;
  decltype(&cuDeviceGetAttribute) get_attribute;
  decltype(&cuDevicePrimaryCtxRetain) retain_context;
  decltype(&cuThreadExchangeStreamCaptureMode) exchange_capture_mode;
  decltype(&cuModuleLoadData) load_module;
  decltype(&cuModuleUnload) unload_module;
  decltype(&cuModuleGetFunction) get_function;
  decltype(&cuFuncGetAttribute) get_function_attribute;
  decltype(&cuMemHostAlloc) allocate_on_host;
  decltype(&cuMemAlloc) allocate;
  decltype(&cuMemFree) free;
  decltype(&cuMemcpyHtoDAsync) copy_to_device;
  decltype(&cuMemcpyDtoHAsync) copy_to_host;
  decltype(&cuMemcpyDtoDAsync) copy_on_device;
  decltype(&cuStreamCreate) create_stream;
  decltype(&cuStreamDestroy) destroy_stream;
  decltype(&cuStreamSynchronize) synchronize;

  int version;
  int devices;
  core::Outcome state;  // why there are none
};

// Loads libcuda.so.1, or the file that MORTAR_CUDA_DRIVER names, on the first call.
const Driver& driver();

}  // namespace mortar::cuda

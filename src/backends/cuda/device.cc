#include "backends/cuda/device.h"

#include <atomic>
#include <mutex>
#include <vector>

#include "backends/cuda/images.h"
#include "mortar/device.h"

namespace mortar::cuda {
namespace {

CUdeviceptr on_device(const void* address) { return reinterpret_cast<CUdeviceptr>(address); }

// Asking for a function also loads it, which a driver would otherwise leave to the first launch.
CUresult load_functions(std::vector<CUmodule>& modules, Kernels& kernels) {
  for (const Image& image : images()) {
    CUmodule module = nullptr;
    CUresult result = driver().load_module(&module, image.data);
    if (result == CUDA_SUCCESS) modules.push_back(module);
    for (size_t i = 0; i < kKernelCount && result == CUDA_SUCCESS; ++i) {
      if (file_of(kKernels[i].family) != image.file) continue;
      result = driver().get_function(&kernels.functions[i], module, kKernels[i].name);
    }
    if (result != CUDA_SUCCESS) return result;
  }
  return CUDA_SUCCESS;
}

// A kernel that starts early must wait for its inputs itself. One that was compiled for a card
// before sm_90 does not, whatever card runs it. Graphs take such launches from CUDA 12.3 on.
bool can_start_early(CUfunction function) {
  int compiled_for = 0;
  driver().get_function_attribute(&compiled_for, CU_FUNC_ATTRIBUTE_PTX_VERSION, function);
  return compiled_for >= 90 && driver().version >= 12030;
}

// Kernels write their faults straight to the host, where addresses are the same as on the device.
CUresult load(Kernels& kernels) {
  std::vector<CUmodule> modules;
  CUresult result = load_functions(modules, kernels);
  void* faults = nullptr;
  if (result == CUDA_SUCCESS) {
    result = driver().allocate_on_host(&faults, core::kFaults * sizeof(int32_t),
                                       CU_MEMHOSTALLOC_DEVICEMAP);
  }
  if (result != CUDA_SUCCESS) {
    std::ranges::for_each(modules, driver().unload_module);
    return result;
  }
  kernels.start_early = can_start_early(kernels.functions[0]);
  kernels.faults = static_cast<Faults>(faults);
  std::fill_n(kernels.faults, core::kFaults, 0);
  return CUDA_SUCCESS;
}

}  // namespace

// Machine code runs on the later cards of its generation, and the newest one's PTX on all later
// cards.
bool Device::can_run(int ordinal) {
  CUdevice device = 0;
  int major = 0;
  int minor = 0;
  driver().get_device(&device, ordinal);
  driver().get_attribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
  driver().get_attribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
  return std::ranges::any_of(architectures(), [&](int built) {
    return built <= 10 * major + minor && (built / 10 == major || built == architectures().back());
  });
}

core::Outcome Device::open(int ordinal, const Device*& device) {
  if (!driver().state) return driver().state;
  if (!can_run(ordinal)) {
    return {Status::unsupported, "no CUDA device",
            "this card is not among the build's MORTAR_CUDA_ARCHITECTURES"};
  }
  static std::mutex mutex;
  static auto* const devices = new Device[driver().devices];
  const std::lock_guard lock(mutex);
  device = &devices[ordinal];
  return device->kernels_.faults != nullptr ? core::Outcome{} : devices[ordinal].prepare(ordinal);
}

core::Outcome Device::prepare(int ordinal) {
  const Driver& calls = driver();
  CUdevice device = 0;
  CUresult result = calls.get_device(&device, ordinal);
  if (result == CUDA_SUCCESS) result = calls.get_name(name_, sizeof(name_), device);
  if (result == CUDA_SUCCESS) result = calls.retain_context(&kernels_.context, device);
  if (result != CUDA_SUCCESS) return calls.outcome("the CUDA device did not open", result);
  kernels_.calls = static_cast<const LaunchCalls&>(calls);
  return calls.in_context(kernels_.context, "the CUDA kernels did not load", [&] {
    // A framework may make its first call in the middle of a capture, which this must not end.
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    calls.exchange_capture_mode(&mode);
    const CUresult loaded = load(kernels_);
    calls.exchange_capture_mode(&mode);
    return loaded;
  });
}

core::Outcome Device::allocate(size_t bytes, std::byte*& data) const {
  return driver().in_context(kernels_.context, "no device memory", [&] {
    CUdeviceptr address = 0;
    const CUresult result = driver().allocate(&address, bytes);
    data = std::bit_cast<std::byte*>(address);
    return result;
  });
}

// Freeing fails only after an error that every later call reports too.
void Device::release(std::byte* data) const {
  static_cast<void>(
      driver().in_context(kernels_.context, "", [&] { return driver().free(on_device(data)); }));
}

core::Outcome Device::copy(int32_t direction, const void* from, void* to, size_t bytes,
                           void* stream) const {
  const Driver& calls = driver();
  auto* const queue = static_cast<CUstream>(stream);
  return calls.in_context(kernels_.context, "the copy failed", [&] {
    if (direction == MORTAR_COPY_ON_DEVICE) {
      return calls.copy_on_device(on_device(to), on_device(from), bytes, queue);
    }
    const CUresult result = direction == MORTAR_COPY_TO_DEVICE
                                ? calls.copy_to_device(on_device(to), from, bytes, queue)
                                : calls.copy_to_host(to, on_device(from), bytes, queue);
    return result != CUDA_SUCCESS ? result : calls.synchronize(queue);
  });
}

core::Outcome Device::wait(void* stream) const {
  return driver().in_context(kernels_.context, "the stream failed",
                             [&] { return driver().synchronize(static_cast<CUstream>(stream)); });
}

core::Outcome Device::create_stream(void*& stream) const {
  return driver().in_context(kernels_.context, "no stream", [&] {
    CUstream made = nullptr;
    const CUresult result = driver().create_stream(&made, CU_STREAM_DEFAULT);
    if (result == CUDA_SUCCESS) stream = made;
    return result;
  });
}

void Device::destroy_stream(void* stream) const {
  static_cast<void>(driver().in_context(kernels_.context, "", [&] {
    return driver().destroy_stream(static_cast<CUstream>(stream));
  }));
}

bool Device::take(core::Fault fault) const {
  const std::atomic_ref word(kernels_.faults[static_cast<int>(fault)]);
  return word.load() != 0 && word.exchange(0) != 0;
}

}  // namespace mortar::cuda

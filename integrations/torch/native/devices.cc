#include "devices.h"

#include <torch/csrc/stable/ops.h>

#include <map>
#include <mutex>

// Weak, so that the same binary loads in a PyTorch without CUDA.
extern "C" [[gnu::weak]] AOTITorchError aoti_torch_get_current_cuda_stream(int32_t device_index,
                                                                           void** stream);

namespace mortar::plugin {
namespace {

bool is_cuda(Device device) { return device.type == aoti_torch_device_type_cuda(); }

std::string name_of(Device device) {
  if (is_cuda(device)) return "cuda:" + std::to_string(device.index);
  return device.type == aoti_torch_device_type_cpu() ? "cpu" : "another";
}

void on_torch_threads(void*, int64_t count, void (*task)(void*, int64_t), void* data) {
  torch::stable::parallel_for(0, count, 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) task(data, i);
  });
}

}  // namespace

const Context& context_on(Device device) {
  // Never destroyed: at exit, a daemon thread may be in a call, and the driver may have gone first.
  static const auto& without_threads = *new Context({.threads = 1});
  if (!is_cuda(device)) return without_threads;
  static auto& gpus = *new std::map<int32_t, Context>;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (const auto found = gpus.find(device.index); found != gpus.end()) return found->second;
  return gpus.emplace(device.index, Context({name_of(device).c_str()})).first->second;
}

// In a backward pass, autograd has made the forward call's stream the current one.
Launch launch_on(Device device) {
  if (!is_cuda(device)) return {.parallel_for = on_torch_threads};
  if (aoti_torch_get_current_cuda_stream == nullptr) {
    throw Error(Status::unsupported, "mortar.torch: PyTorch must have CUDA, got one without");
  }
  Launch launch;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(device.index, &launch.stream));
  return launch;
}

void require_on(Device device, const Handle& tensor) {
  if (const Device got = device_of(tensor); got != device) {
    const std::string message = "mortar.torch: tensors must be on one device, got " +
                                name_of(device) + " and " + name_of(got);
    throw Error(Status::invalid_argument, message.c_str());
  }
}

}  // namespace mortar::plugin

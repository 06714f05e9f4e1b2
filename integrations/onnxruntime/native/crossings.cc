#include "crossings.h"

#include "memory.h"

namespace mortar::ort {
namespace {

struct Crossing : OrtKernelImpl {
  explicit Crossing(const Device& given) : OrtKernelImpl{}, device(given) {
    ort_version_supported = ORT_API_VERSION;
    Release = [](OrtKernelImpl* self) noexcept { delete static_cast<Crossing*>(self); };
    Compute = [](OrtKernelImpl* self, OrtKernelContext* context) noexcept {
      return guarded([&] { static_cast<Crossing*>(self)->run(Ort::KernelContext(context)); });
    };
  }

  void run(const Ort::KernelContext& context) const {
    const Ort::ConstValue from = context.GetInput(0);
    const Ort::UnownedValue to = context.GetOutput(0, from.GetTensorTypeAndShapeInfo().GetShape());
    transfer(device, from, to, context.GetGPUComputeStream());
  }

  const Device& device;
};

Ort::KernelDefBuilder define(const char* type) {
  Ort::KernelDefBuilder builder;
  builder.SetOperatorType(type).SetDomain("").SetSinceVersion(1, 1);
  builder.SetExecutionProvider(kProviderName);
  return builder;
}

OrtStatus* create(void* device, const OrtKernelInfo*, OrtKernelImpl** made) noexcept {
  return guarded(
      [&] { *made = std::make_unique<Crossing>(*static_cast<const Device*>(device)).release(); });
}

}  // namespace

Ort::KernelRegistry register_crossings(const Device& device) {
  Ort::KernelRegistry registry;
  const auto add = [&](Ort::KernelDefBuilder& builder) {
    Ort::ThrowOnError(registry.AddKernel(builder.Build(), create, const_cast<Device*>(&device)));
  };
  add(define("MemcpyFromHost").SetInputMemType(0, OrtMemTypeCPUInput));
  add(define("MemcpyToHost").SetOutputMemType(0, OrtMemTypeCPUOutput));
  return registry;
}

}  // namespace mortar::ort

#include "call.h"

namespace mortar::ort {
namespace {

void on_session_threads(void* kernel, int64_t count, void (*task)(void*, int64_t), void* data) {
  std::pair work(task, data);
  const auto run = [](void* given, size_t index) {
    const auto [function, argument] = *static_cast<decltype(work)*>(given);
    function(argument, static_cast<int64_t>(index));
  };
  // It fails only for a null argument.
  const Ort::Status ignored(Ort::GetApi().KernelContext_ParallelFor(
      static_cast<OrtKernelContext*>(kernel), run, count, 0, &work));
}

Tensor view(const OrtValue* value) {
  ONNXTensorElementDataType type{};
  const int64_t* shape = nullptr;
  size_t rank = 0;
  Ort::ThrowOnError(
      Ort::GetApi().GetTensorElementTypeAndShapeDataReference(value, &type, &shape, &rank));
  if (rank > MORTAR_MAX_RANK) {
    const std::string message = "Mortar takes at most 8 axes, got " + std::to_string(rank);
    throw Error(Status::invalid_shape, message.c_str());
  }
  return {Ort::ConstValue(value).GetTensorRawData(), dtype_of(type), {shape, rank}};
}

}  // namespace

Call::Call(OrtKernelContext* kernel, const Slots& slots, Pool& pool)
    : kernel_(kernel), slots_(slots), pool_(pool) {
  launch_ = on_gpu() ? Launch{.stream = Ort::KernelContext(kernel).GetGPUComputeStream()}
                     : Launch{.parallel_for = on_session_threads, .user = kernel};
}

Tensor Call::input(size_t index) const {
  const size_t slot = slots_.inputs[index];
  return slot != Slots::kAbsent ? view(Ort::KernelContext(kernel_).GetInput(slot)) : Tensor();
}

Tensor Call::output(size_t index, Sizes shape) const {
  const size_t slot = slots_.outputs[index];
  if (slot == Slots::kAbsent) return {};
  return view(Ort::KernelContext(kernel_).GetOutput(slot, shape.data(), shape.size()));
}

}  // namespace mortar::ort

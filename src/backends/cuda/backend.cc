#include "backends/cuda/backend.h"

#include "backends/cuda/device.h"
#include "backends/cuda/pipelines.h"

namespace mortar::cuda {
namespace {

constexpr core::Features kServed{core::Stages::up_to(core::Stage::rescale),
                                 core::DTypes::up_to(DType::fp4_e2m1),
                                 core::Schemes::up_to(Scheme::nvfp4_vllm)};

class Cuda final : public core::Backend {
 public:
  explicit Cuda(const Device& device) : Backend(kServed), device_(device) {}

 private:
  const char* isa() const override { return device_.name(); }
  const core::Gpu* gpu() const override { return &device_; }

  void run(core::Task task, const core::Schedule& schedule) const override {
    std::visit([&](const auto* one) { launch({device_.kernels(), *schedule.stream}, *one); }, task);
  }
  int64_t workspace_bytes(const core::ColumnSums& sums) const override {
    return cuda::workspace_bytes(sums);
  }

  const Device& device_;
};

}  // namespace

int device_count() { return driver().devices; }

bool can_run(int ordinal) { return Device::can_run(ordinal); }

core::Outcome make_backend(int ordinal, std::unique_ptr<core::Backend>& backend) {
  const Device* device = nullptr;
  const core::Outcome outcome = Device::open(ordinal, device);
  if (outcome) backend = std::make_unique<Cuda>(*device);
  return outcome;
}

}  // namespace mortar::cuda

#include "backends/cuda/backend.h"

#include "backends/cuda/device.h"
#include "backends/cuda/pipelines.h"

namespace mortar::cuda {
namespace {

class Cuda final : public core::Backend {
 public:
  explicit Cuda(const Device& device) : device_(device) {}

 private:
  const char* isa() const override { return device_.name(); }
  const core::Gpu* gpu() const override { return &device_; }

  void run(const core::RowTask& task, const core::Schedule& schedule) const override {
    launch({device_.kernels(), *schedule.stream}, task);
  }
  void run(const core::CombineTask& task, const core::Schedule& schedule) const override {
    launch({device_.kernels(), *schedule.stream}, task);
  }
  void run(const core::DequantizeTask& task, const core::Schedule& schedule) const override {
    launch({device_.kernels(), *schedule.stream}, task);
  }
  void run(const core::HeadTask& task, const core::Schedule& schedule) const override {
    launch({device_.kernels(), *schedule.stream}, task);
  }
  void run(const core::QkvTask& task, const core::Schedule& schedule) const override {
    launch({device_.kernels(), *schedule.stream}, task);
  }
  void run(const core::TablesTask& task, const core::Schedule& schedule) const override {
    launch({device_.kernels(), *schedule.stream}, task);
  }
  void run(const core::NormGradientTask& task, const core::Schedule& schedule) const override {
    launch({device_.kernels(), *schedule.stream}, task);
  }
  void run(const core::TableGradientTask& task, const core::Schedule& schedule) const override {
    launch({device_.kernels(), *schedule.stream}, task);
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

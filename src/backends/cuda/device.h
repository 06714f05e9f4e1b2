// A GPU in its primary context, which the CUDA runtime and PyTorch use too.
#pragma once

#include "backends/cuda/launcher.h"

namespace mortar::cuda {

class Device final : public core::Gpu {
 public:
  static bool can_run(int ordinal);

  // A device stays open until the process ends, since a captured graph may outlive any context.
  static core::Outcome open(int ordinal, const Device*& device);

  const char* name() const { return name_; }
  const Kernels& kernels() const { return kernels_; }

  core::Outcome allocate(size_t bytes, std::byte*& data) const override;
  void release(std::byte* data) const override;
  core::Outcome copy(int32_t direction, const void* from, void* to, size_t bytes,
                     void* stream) const override;
  core::Outcome wait(void* stream) const override;
  core::Outcome create_stream(void*& stream) const override;
  void destroy_stream(void* stream) const override;
  bool take(core::Fault fault) const override;

 private:
  core::Outcome prepare(int ordinal);

  char name_[64]{};
  Kernels kernels_{};
};

}  // namespace mortar::cuda

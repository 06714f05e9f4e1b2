// A GPU's copy of one call's host tensors, for a context with host_tensors.
#pragma once

#include "ops/checker.h"

namespace mortar::api {

// Tensors that share memory share it there too, and keep their strides and alignment. So the same
// kernels run as would on the caller's own device memory.
class HostMirror {
 public:
  HostMirror(const core::Gpu& gpu, ops::Checker& check, void* stream)
      : gpu_(gpu), check_(check), stream_(stream) {}
  HostMirror(const HostMirror&) = delete;
  HostMirror& operator=(const HostMirror&) = delete;
  ~HostMirror();

  bool upload();
  bool download();

  void relocate(std::byte*& address) const;

 private:
  struct Region {
    uintptr_t begin;
    uintptr_t end;
    std::byte* memory;  // holds `begin` at the same distance from an aligned address
  };

  std::byte* on_device(uintptr_t address) const;
  bool copy(int32_t direction, const void* from, void* to, size_t bytes);

  const core::Gpu& gpu_;
  ops::Checker& check_;
  void* stream_;
  std::array<Region, ops::kMaxOperands> regions_{};
  size_t count_ = 0;
};

}  // namespace mortar::api

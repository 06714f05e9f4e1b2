// torch's tensors as Mortar's.
#pragma once

#include <torch/csrc/stable/c/shim.h>

#include <memory>

#include "mortar/mortar.hpp"

namespace mortar::plugin {

// torch's own stable Tensor would cost an allocation for each argument.
struct Release {
  void operator()(AtenTensorHandle handle) const { aoti_torch_delete_tensor_object(handle); }
};
using Handle = std::unique_ptr<AtenTensorOpaque, Release>;

inline StableIValue on_stack(void* handle) { return reinterpret_cast<uintptr_t>(handle); }

struct Device {
  int32_t type = 0;
  int32_t index = 0;
  bool operator==(const Device&) const = default;
};

Device device_of(const Handle& tensor);

// A dtype or a rank that Mortar lacks is left for the call to refuse.
Tensor view(const Handle& tensor);

// Each makes a tensor with the dtype and shape of `layout`, and points that at it. The first keeps
// the order of the source's axes in memory, as torch.empty_like does.
Handle empty_like(const Handle& source, Device device, Tensor& layout);
Handle empty_dense(Device device, Tensor& layout);

}  // namespace mortar::plugin

// Where an operator runs: on torch's threads, or on its current stream for the tensors' GPU.
#pragma once

#include "tensors.h"

namespace mortar::plugin {

const Context& context_on(Device device);
Launch launch_on(Device device);

// Only a message reaches Python, so it carries the status.
[[noreturn]] void raise_in_torch(const Error& error);

// Runs call(context, launch) where the tensor lies.
template <class Call>
void run(const Given& tensor, const Call& call) {
  try {
    const Device device = device_of(tensor);
    call(context_on(device), launch_on(device));
  } catch (const Error& error) {
    raise_in_torch(error);
  }
}

// The dispatcher lets one CUDA tensor decide, and a kernel would follow the others' addresses.
void require_on(Device device, const Given& tensor);
inline void require_on(Device device, const Optional& tensor) {
  if (tensor) require_on(device, *tensor);
}
template <class NoTensor>
void require_on(Device, const NoTensor&) {}

}  // namespace mortar::plugin

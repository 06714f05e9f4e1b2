// Where an operator runs: on torch's threads, or on its current stream for the tensors' GPU.
#pragma once

#include "tensors.h"

namespace mortar::plugin {

const Context& context_on(Device device);
Launch launch_on(Device device);

// The dispatcher lets one CUDA tensor decide, and a kernel would follow the others' addresses.
void require_on(Device device, const Handle& tensor);

}  // namespace mortar::plugin

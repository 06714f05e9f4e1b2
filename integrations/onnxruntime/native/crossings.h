// The nodes that the runtime puts between a CPU's node and a GPU's.
#pragma once

#include "device.h"

namespace mortar::ort {

// The runtime's own stand-ins leave their output on the host, where a kernel can't read it. The
// device must outlive the kernels.
Ort::KernelRegistry register_crossings(const Device& device);

}  // namespace mortar::ort

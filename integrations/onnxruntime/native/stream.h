// A CUDA stream as the runtime sees it.
#pragma once

#include "device.h"

namespace mortar::ort {

// The runtime may hold several views of one stream, which `handle` keeps alive.
OrtSyncStreamImpl* view_stream(std::shared_ptr<const Device> device, std::shared_ptr<void> handle);

}  // namespace mortar::ort

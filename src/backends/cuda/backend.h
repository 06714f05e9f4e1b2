// NVIDIA GPUs, through the driver, which is loaded when one is first asked for.
#pragma once

#include <memory>

#include "core/backend.h"

namespace mortar::cuda {

int device_count();

// Whether the build has code for this card. It does not open the card.
bool can_run(int ordinal);

// Where there is no device, the outcome says why.
core::Outcome make_backend(int ordinal, std::unique_ptr<core::Backend>& backend);

}  // namespace mortar::cuda

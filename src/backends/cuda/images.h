#pragma once

#include <span>

namespace mortar::cuda {

// A fat binary for each file of kernels/. The build generates the definition.
std::span<const void* const> images();

}  // namespace mortar::cuda

#pragma once

#include <span>

namespace mortar::cuda {

// The build generates these two: a fat binary for each file of kernels/, and the cards that they
// were compiled for, oldest first.
std::span<const void* const> images();
std::span<const int> architectures();

}  // namespace mortar::cuda

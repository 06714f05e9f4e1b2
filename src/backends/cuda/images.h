#pragma once

#include <span>
#include <string_view>

namespace mortar::cuda {

// The fat binary of a file of kernels/.
struct Image {
  std::string_view file;
  const void* data;
};

// The build generates these two. The cards that it compiled for come oldest first.
std::span<const Image> images();
std::span<const int> architectures();

}  // namespace mortar::cuda

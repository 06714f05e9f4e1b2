#pragma once

#include <cstdint>
#include <span>

namespace mortar::vulkan {

// In the order of shaders.cmake.
enum class Shader : uint8_t {
  norm,
  quantize,
  scaled_norm,
  scaled_quantize,
  gated_norm,
  gated_quantize,
  activate,
  activate_quantize,
  blocks,
  scaled_blocks,
  gated_blocks,
  activate_blocks,
  padding,
  rescale,
  softmax,
  loss,
  dequantize,
  combine,
  head,
  unzip,
  scatter,
  tables,
  from_image,
  to_images,
  between_images
};

// The build generates these two.
const char* name_of(Shader shader);
std::span<const uint32_t> spirv_of(Shader shader, bool small_storage, bool subgroups);

}  // namespace mortar::vulkan

// What is done to a shader's code before a driver sees it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace mortar::vulkan {

// Decorates all float arithmetic with NoContraction, which GLSL could only do variable by variable.
// Compensated sums need it, and so do equal bits from different pipelines (N6, N8).
std::vector<uint32_t> without_contraction(std::span<const uint32_t> spirv);

// Declares the execution modes for these MORTAR_VULKAN_* bits. Without them a driver may assume
// that there is no NaN or infinity, flush subnormals and round as it likes (N1, N5, N10).
std::vector<uint32_t> with_float_controls(std::span<const uint32_t> spirv, int32_t controls);

// A bit for each binding that the shader declares.
uint64_t bindings_of(std::span<const uint32_t> spirv);

}  // namespace mortar::vulkan

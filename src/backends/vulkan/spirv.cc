#include "backends/vulkan/spirv.h"

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "mortar/vulkan.h"

namespace mortar::vulkan {
namespace {

// An instruction's first word is its length << 16 | its opcode.
constexpr uint32_t kHeaderWords = 5, kDecorate = 71;

}  // namespace

std::vector<uint32_t> without_contraction(std::span<const uint32_t> spirv) {
  constexpr uint32_t kNoContraction = 42;
  constexpr uint32_t kArithmetic[] = {129, 131, 133, 136, 142};  // + - * / and vector times scalar
  std::vector<uint32_t> decorations;
  size_t place = 0;
  for (size_t i = kHeaderWords; i < spirv.size(); i += spirv[i] >> 16) {
    const uint32_t opcode = spirv[i] & 0xFFFF;
    if (opcode == kDecorate) place = i;
    if (std::ranges::count(kArithmetic, opcode) == 0) continue;
    decorations.insert(decorations.end(), {3 << 16 | kDecorate, spirv[i + 2], kNoContraction});
  }
  std::vector<uint32_t> result(spirv.begin(), spirv.end());
  result.insert(result.begin() + static_cast<ptrdiff_t>(place), decorations.begin(),
                decorations.end());
  return result;
}

std::vector<uint32_t> with_float_controls(std::span<const uint32_t> spirv, int32_t controls) {
  constexpr uint32_t kExtension = 10, kEntryPoint = 15, kExecutionMode = 16, kCapability = 17;
  constexpr struct {
    int32_t bit;
    uint32_t capability, mode;
  } kControls[] = {{MORTAR_VULKAN_KEEPS_NAN, 4466, 4461},
                   {MORTAR_VULKAN_KEEPS_SUBNORMALS, 4464, 4459},
                   {MORTAR_VULKAN_ROUNDS_TO_EVEN, 4467, 4462}};
  std::vector<uint32_t> result(spirv.begin(), spirv.end());
  if (controls == 0) return result;
  const auto find = [&](const auto& is_wanted) {
    auto at = result.begin() + kHeaderWords;
    while (!is_wanted(*at & 0xFFFF)) at += *at >> 16;
    return at;
  };
  uint32_t extension[7] = {7 << 16 | kExtension};
  std::memcpy(&extension[1], "SPV_KHR_float_controls", sizeof("SPV_KHR_float_controls"));
  result.insert(find([](uint32_t opcode) { return opcode != kCapability; }), extension,
                std::end(extension));
  for (const auto& [bit, capability, mode] : kControls) {
    if ((controls & bit) == 0) continue;
    const auto entry = find([](uint32_t opcode) { return opcode == kEntryPoint; });
    result.insert(entry + (*entry >> 16), {4 << 16 | kExecutionMode, entry[2], mode, 32});
    result.insert(result.begin() + kHeaderWords, {2 << 16 | kCapability, capability});
  }
  return result;
}

uint64_t bindings_of(std::span<const uint32_t> spirv) {
  constexpr uint32_t kBinding = 33;
  uint64_t bindings = 0;
  for (size_t i = kHeaderWords; i < spirv.size(); i += spirv[i] >> 16) {
    if ((spirv[i] & 0xFFFF) == kDecorate && spirv[i + 2] == kBinding)
      bindings |= uint64_t{1} << spirv[i + 3];
  }
  return bindings;
}

}  // namespace mortar::vulkan

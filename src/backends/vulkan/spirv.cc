#include "backends/vulkan/spirv.h"

#include <algorithm>
#include <cstddef>
#include <map>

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

std::vector<uint32_t> with_constants(std::span<const uint32_t> spirv,
                                     std::span<const uint32_t> values) {
  constexpr uint32_t kSpecId = 1;
  // Each kind of constant has its specialisable twin at the same distance.
  constexpr uint32_t kTrue = 41, kFalse = 42, kNumber = 43, kComposite = 44, kToTwin = 7;
  std::map<uint32_t, uint32_t> value_of;  // by a constant's id
  std::vector<uint32_t> result(spirv.begin(), spirv.begin() + kHeaderWords);
  for (size_t i = kHeaderWords; i < spirv.size(); i += spirv[i] >> 16) {
    const std::span words = spirv.subspan(i, spirv[i] >> 16);
    const uint32_t opcode = words[0] & 0xFFFF;
    if (opcode == kDecorate && words[2] == kSpecId) {
      value_of[words[1]] = values[words[3]];
      continue;
    }
    const auto copy = result.insert(result.end(), words.begin(), words.end());
    if (opcode < kTrue + kToTwin || opcode > kComposite + kToTwin) continue;
    uint32_t plain = opcode - kToTwin;
    if (plain == kNumber) copy[3] = value_of[words[2]];
    if (plain == kTrue || plain == kFalse) plain = value_of[words[2]] != 0 ? kTrue : kFalse;
    copy[0] = words.size() << 16 | plain;
  }
  return result;
}

}  // namespace mortar::vulkan

#include "backends/vulkan/programs.h"

#include <algorithm>

namespace mortar::vulkan {
namespace {

constexpr const char* kNoPipeline = "a Vulkan pipeline was not made";

constexpr auto kSetBindings = [] {
  std::array<VkDescriptorSetLayoutBinding, kBindings> all{};
  for (int i = 0; i < kBindings; ++i)
    all[i] = {static_cast<uint32_t>(i), type_of(i), 1, VK_SHADER_STAGE_COMPUTE_BIT};
  return all;
}();

static_assert(sizeof(Call) <= 128, "the push constants that every device has");
constexpr VkPushConstantRange kPushed{VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(Call)};

// Decorates all float arithmetic with NoContraction, which GLSL could only do variable by variable.
// Compensated sums need it, and so do equal bits from different pipelines (N6, N8).
std::vector<uint32_t> without_contraction(std::span<const uint32_t> spirv) {
  constexpr uint32_t kHeaderWords = 5, kDecorate = 71, kNoContraction = 42;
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

}  // namespace

Programs::Programs(const Gpu& gpu)
    : gpu_(gpu),
      set_layout_(
          gpu, gpu.vk.vkCreateDescriptorSetLayout,
          VkDescriptorSetLayoutCreateInfo{VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                          nullptr, 0, kBindings, kSetBindings.data()},
          gpu.vk.vkDestroyDescriptorSetLayout, kNoPipeline),
      layout_(gpu, gpu.vk.vkCreatePipelineLayout,
              VkPipelineLayoutCreateInfo{VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO, nullptr, 0,
                                         1, set_layout(), 1, &kPushed},
              gpu.vk.vkDestroyPipelineLayout, kNoPipeline) {}

// It is compiled outside the lock, so that other threads go on recording.
void Programs::prepare(Shader shader, const std::optional<Options>& options) {
  if (find({shader, options}) != VK_NULL_HANDLE) return;
  const std::vector<uint32_t> code =
      without_contraction(spirv_of(shader, gpu_.small_storage, gpu_.subgroups));
  const VkShaderModuleCreateInfo source{VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, nullptr, 0,
                                        code.size() * sizeof(uint32_t), code.data()};
  const Owned<VkShaderModule> module(gpu_, gpu_.vk.vkCreateShaderModule, source,
                                     gpu_.vk.vkDestroyShaderModule, kNoPipeline);

  uint32_t values[kOptionWords + 1];
  VkSpecializationMapEntry entries[kOptionWords + 1];
  for (uint32_t i = 0; i <= kOptionWords; ++i) {
    values[i] = !options ? 0 : (i < kOptionWords ? (*options)[i] : VK_TRUE);
    entries[i] = {i, 4 * i, sizeof(uint32_t)};
  }
  const VkSpecializationInfo constants{kOptionWords + 1, entries, sizeof(values), values};
  const VkComputePipelineCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO, nullptr, 0,
                VK_SHADER_STAGE_COMPUTE_BIT, module, "main", &constants},
      .layout = layout_};
  const auto create = [&](VkDevice device, const auto* one, auto, VkPipeline* made) {
    return gpu_.vk.vkCreateComputePipelines(device, gpu_.pipeline_cache, 1, one, nullptr, made);
  };
  auto pipeline = std::make_unique<Owned<VkPipeline>>(gpu_, create, info, gpu_.vk.vkDestroyPipeline,
                                                      kNoPipeline);
  const std::lock_guard lock(mutex_);
  pipelines_.try_emplace({shader, options}, std::move(pipeline));
}

VkPipeline Programs::find(Shader shader, const Options& options) const {
  VkPipeline special = find({shader, options});
  return special != VK_NULL_HANDLE ? special : find({shader, std::nullopt});
}

VkPipeline Programs::find(const Key& key) const {
  const std::lock_guard lock(mutex_);
  const auto found = pipelines_.find(key);
  if (found == pipelines_.end()) return VK_NULL_HANDLE;
  return *found->second;
}

}  // namespace mortar::vulkan

#include "backends/vulkan/programs.h"

#include "backends/vulkan/spirv.h"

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

// Every option is left open, but for a norm that is absent. That is most of a shader's code.
Options generalised(const Options& options) {
  Options open;
  open.fill(~0U);
  constexpr uint32_t kNorm = 15U << kNormKind % 8 * 4;
  if ((options[kNormKind / 8] & kNorm) == 0) open[kNormKind / 8] &= ~kNorm;
  return open;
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

void Programs::prepare_general(Shader shader, const Options& options) {
  prepare({shader, generalised(options), false});
}

void Programs::prepare_specialised(Shader shader, const Options& options) {
  prepare({shader, options, true});
}

// It is compiled outside the lock, so that other threads go on recording.
void Programs::prepare(const Key& key) {
  if (find(key) != VK_NULL_HANDLE) return;
  const auto& [shader, options, is_specialised] = key;
  std::vector<uint32_t> constants(options.begin(), options.end());
  constants.push_back(is_specialised);
  const std::vector<uint32_t> code =
      with_float_controls(without_contraction(with_constants(
                              spirv_of(shader, gpu_.small_storage, gpu_.subgroups), constants)),
                          gpu_.float_controls);
  const VkShaderModuleCreateInfo source{VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, nullptr, 0,
                                        code.size() * sizeof(uint32_t), code.data()};
  const Owned<VkShaderModule> module(gpu_, gpu_.vk.vkCreateShaderModule, source,
                                     gpu_.vk.vkDestroyShaderModule, kNoPipeline);

  const VkComputePipelineCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO, nullptr, 0,
                VK_SHADER_STAGE_COMPUTE_BIT, module, "main"},
      .layout = layout_};
  const auto create = [&](VkDevice device, const auto* one, auto, VkPipeline* made) {
    return gpu_.vk.vkCreateComputePipelines(device, gpu_.pipeline_cache, 1, one, nullptr, made);
  };
  auto pipeline = std::make_unique<Owned<VkPipeline>>(gpu_, create, info, gpu_.vk.vkDestroyPipeline,
                                                      kNoPipeline);
  const std::lock_guard lock(mutex_);
  pipelines_.try_emplace(key, std::move(pipeline));
}

VkPipeline Programs::find(Shader shader, const Options& options) const {
  VkPipeline special = find({shader, options, true});
  return special != VK_NULL_HANDLE ? special : find({shader, generalised(options), false});
}

VkPipeline Programs::find(const Key& key) const {
  const std::lock_guard lock(mutex_);
  const auto found = pipelines_.find(key);
  if (found == pipelines_.end()) return VK_NULL_HANDLE;
  return *found->second;
}

}  // namespace mortar::vulkan

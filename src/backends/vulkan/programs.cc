#include "backends/vulkan/programs.h"

#include "backends/vulkan/spirv.h"

namespace mortar::vulkan {
namespace {

constexpr const char* kNoPipeline = "a Vulkan pipeline was not made";

constexpr auto kSetBindings = [] {
  std::array<VkDescriptorSetLayoutBinding, kBindings> all{};
  for (uint32_t i = 0; i < kBindings; ++i) all[i] = {i, type_of(i), 1, VK_SHADER_STAGE_COMPUTE_BIT};
  return all;
}();

// The options' words, and then whether the pipeline is specialised.
using Constants = std::array<uint32_t, kOptionWords + 1>;

constexpr auto kConstantEntries = [] {
  std::array<VkSpecializationMapEntry, kOptionWords + 1> all{};
  for (uint32_t i = 0; i < all.size(); ++i) all[i] = {i, 4 * i, 4};
  return all;
}();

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
                                          nullptr, 0, count_bindings(gpu), kSetBindings.data()},
          gpu.vk.vkDestroyDescriptorSetLayout, kNoPipeline),
      layout_(gpu, gpu.vk.vkCreatePipelineLayout,
              VkPipelineLayoutCreateInfo{VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO, nullptr, 0,
                                         1, set_layout()},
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
  const std::vector<uint32_t> code =
      with_float_controls(without_contraction(spirv_of(shader, gpu_.small_storage, gpu_.subgroups)),
                          gpu_.float_controls);
  if (bindings_of(code) >> count_bindings(gpu_) != 0)
    fail(Status::unsupported, "this device has too few storage buffers", name_of(shader));
  const VkShaderModuleCreateInfo source{VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, nullptr, 0,
                                        code.size() * sizeof(uint32_t), code.data()};
  const Owned<VkShaderModule> module(gpu_, gpu_.vk.vkCreateShaderModule, source,
                                     gpu_.vk.vkDestroyShaderModule, kNoPipeline);

  Constants constants{};
  std::ranges::copy(options, constants.begin());
  constants.back() = is_specialised ? ~0U : 0;
  const VkSpecializationInfo specialisation{kConstantEntries.size(), kConstantEntries.data(),
                                            sizeof(constants), constants.data()};
  const VkComputePipelineCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO, nullptr, 0,
                VK_SHADER_STAGE_COMPUTE_BIT, module, "main", &specialisation},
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
  return found == pipelines_.end() ? VK_NULL_HANDLE : VkPipeline{*found->second};
}

}  // namespace mortar::vulkan

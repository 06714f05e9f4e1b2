// A device's pipelines. A general one reads its options from the parameters, and knows only
// whether there is a norm. A specialised one is for one set of options that has been prepared.
#pragma once

#include <array>
#include <map>
#include <mutex>
#include <tuple>

#include "backends/vulkan/gpu.h"
#include "backends/vulkan/shaders.h"
#include "backends/vulkan/shaders/interface.h"

namespace mortar::vulkan {

using Options = std::array<uint32_t, kOptionWords>;

constexpr uint32_t kBindings = kFirstOperand + kOperands;
constexpr int kImages = kFaults - kInputImage;

constexpr VkDescriptorType type_of(uint32_t binding) {
  if (binding >= kFaults) return VK_DESCRIPTOR_TYPE_STORAGE_BUFFER;
  if (binding == kParameters) return VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER;
  return binding == kInputImage ? VK_DESCRIPTOR_TYPE_SAMPLED_IMAGE
                                : VK_DESCRIPTOR_TYPE_STORAGE_IMAGE;
}

// Of a descriptor set on this device.
inline uint32_t count_bindings(const Gpu& gpu) {
  return kFaults +
         std::min(gpu.properties.limits.maxPerStageDescriptorStorageBuffers, kBindings - kFaults);
}

class Programs {
 public:
  explicit Programs(const Gpu& gpu);

  const VkDescriptorSetLayout* set_layout() const { return set_layout_.address(); }
  VkPipelineLayout layout() const { return layout_; }

  void prepare_general(Shader shader, const Options& options);
  void prepare_specialised(Shader shader, const Options& options);
  // The best that has been prepared, or null.
  VkPipeline find(Shader shader, const Options& options) const;

 private:
  using Key = std::tuple<Shader, Options, bool>;  // the last says that it is specialised

  void prepare(const Key& key);
  VkPipeline find(const Key& key) const;

  const Gpu& gpu_;
  Owned<VkDescriptorSetLayout> set_layout_;
  Owned<VkPipelineLayout> layout_;
  mutable std::mutex mutex_;
  std::map<Key, std::unique_ptr<Owned<VkPipeline>>> pipelines_;
};

}  // namespace mortar::vulkan

// A device's pipelines. Each shader has a general one, which reads its options from the push
// constants, and one that is specialised for each set of options that has been prepared.
#pragma once

#include <array>
#include <map>
#include <mutex>
#include <optional>

#include "backends/vulkan/gpu.h"
#include "backends/vulkan/shaders.h"
#include "backends/vulkan/shaders/interface.h"

namespace mortar::vulkan {

using Options = std::array<uint32_t, kOptionWords>;

constexpr int kBindings = kZeroImage + 1;

constexpr VkDescriptorType type_of(int binding) {
  if (binding < kPlaces) return VK_DESCRIPTOR_TYPE_STORAGE_BUFFER;
  if (binding == kPlaces) return VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER;
  return binding == kInputImage ? VK_DESCRIPTOR_TYPE_SAMPLED_IMAGE
                                : VK_DESCRIPTOR_TYPE_STORAGE_IMAGE;
}

class Programs {
 public:
  explicit Programs(const Gpu& gpu);

  const VkDescriptorSetLayout* set_layout() const { return set_layout_.address(); }
  VkPipelineLayout layout() const { return layout_; }

  // With no options, the general one.
  void prepare(Shader shader, const std::optional<Options>& options);
  // The best that has been prepared, or null.
  VkPipeline find(Shader shader, const Options& options) const;

 private:
  using Key = std::pair<Shader, std::optional<Options>>;

  VkPipeline find(const Key& key) const;

  const Gpu& gpu_;
  Owned<VkDescriptorSetLayout> set_layout_;
  Owned<VkPipelineLayout> layout_;
  mutable std::mutex mutex_;
  std::map<Key, std::unique_ptr<Owned<VkPipeline>>> pipelines_;
};

}  // namespace mortar::vulkan

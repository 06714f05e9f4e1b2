// Records into a command buffer. All that it needs is made beforehand, with room for some
// dispatches.
#pragma once

#include <vector>

#include "backends/vulkan/buffers.h"
#include "backends/vulkan/programs.h"

namespace mortar::vulkan {

// What calls take of a stream.
struct Room {
  int64_t dispatches = 0;
  VkDeviceSize bytes = 0;

  // At the strictest alignment that a device may ask for.
  void add(VkDeviceSize more) { bytes += (more + 255) / 256 * 256; }
};

// The uniform block of call.glsl.
struct alignas(16) Parameters {
  Options options;
  Place places[kOperands];
  Call call;
};

// One vkCmdDispatch.
struct Command {
  VkPipeline pipeline;
  Parameters parameters;
  VkDescriptorBufferInfo buffers[kBindings];
  VkImageView images[kImages];
  uint32_t workgroups;
};

class Stream {
 public:
  static constexpr int64_t kDefaultDispatches = 1024;

  Stream(const Gpu& gpu, const Programs& programs, int64_t dispatches);

  bool is_of(const Gpu& gpu) const { return &gpu == &gpu_; }
  VkCommandBuffer commands() const { return commands_; }
  void begin(VkCommandBuffer commands);
  bool has(const Room& room) const;

  // Room for data that a dispatch reads, to be filled through `mapped`.
  Location take(VkDeviceSize bytes);
  void record(Command& command);
  void record_copy(const Location& from, const Location& to, VkDeviceSize bytes);
  // Makes all earlier shaders' and copies' writes visible to these stages.
  void record_barrier(VkPipelineStageFlags stages, VkAccessFlags access);

 private:
  const Gpu& gpu_;
  const Programs& programs_;
  Room most_;
  Room used_;
  Buffer data_;
  Owned<VkDescriptorPool> pool_;
  std::vector<VkDescriptorSet> sets_;
  VkCommandBuffer commands_ = VK_NULL_HANDLE;
};

}  // namespace mortar::vulkan

#include "backends/vulkan/queue.h"

namespace mortar::vulkan {
namespace {

constexpr const char* kFailed = "the Vulkan queue failed";

}  // namespace

Queue::Queue(const Gpu& gpu, const Programs& programs)
    : gpu_(gpu),
      stream_(gpu, programs, Stream::kDefaultDispatches),
      pool_(gpu, gpu.vk.vkCreateCommandPool,
            VkCommandPoolCreateInfo{VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, nullptr, 0,
                                    gpu.queue_family},
            gpu.vk.vkDestroyCommandPool, kFailed),
      fence_(gpu, gpu.vk.vkCreateFence, VkFenceCreateInfo{VK_STRUCTURE_TYPE_FENCE_CREATE_INFO},
             gpu.vk.vkDestroyFence, kFailed),
      timestamps_(gpu, gpu.vk.vkCreateQueryPool,
                  VkQueryPoolCreateInfo{VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO, nullptr, 0,
                                        VK_QUERY_TYPE_TIMESTAMP, 2},
                  gpu.vk.vkDestroyQueryPool, kFailed) {
  const VkCommandBufferAllocateInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr,
                                         pool_, VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
  must(gpu.vk.vkAllocateCommandBuffers(gpu.device, &info, &commands_), kFailed);
}

// Calls that had succeeded are lost with a failure, so every later use reports it too.
void Queue::check(VkResult result) {
  if (!has_failed()) failure_ = result;
  must(failure_, kFailed);
}

Stream& Queue::stream(const Room& room) {
  check(VK_SUCCESS);
  if (!stream_.has(room)) finish();
  if (is_recording_) return stream_;
  const VkCommandBufferBeginInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, nullptr,
                                      VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
  check(gpu_.vk.vkBeginCommandBuffer(commands_, &info));
  is_recording_ = true;
  stream_.begin(commands_);
  if (gpu_.timestamp_bits > 0) {
    gpu_.vk.vkCmdResetQueryPool(commands_, timestamps_, 0, 2);
    gpu_.vk.vkCmdWriteTimestamp(commands_, VK_PIPELINE_STAGE_TOP_OF_PIPE_BIT, timestamps_, 0);
  }
  return stream_;
}

void Queue::finish() {
  check(VK_SUCCESS);
  if (!is_recording_) return;
  const VolkDeviceTable& vk = gpu_.vk;
  const bool is_timed = gpu_.timestamp_bits > 0;
  stream_.record_barrier(VK_PIPELINE_STAGE_HOST_BIT,
                         VK_ACCESS_HOST_READ_BIT | VK_ACCESS_HOST_WRITE_BIT);
  if (is_timed)
    vk.vkCmdWriteTimestamp(commands_, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, timestamps_, 1);
  check(vk.vkEndCommandBuffer(commands_));
  const VkSubmitInfo batch{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                           .commandBufferCount = 1,
                           .pCommandBuffers = &commands_};
  check(vk.vkQueueSubmit(gpu_.queue, 1, &batch, fence_));
  check(vk.vkWaitForFences(gpu_.device, 1, fence_.address(), VK_TRUE, UINT64_MAX));
  check(vk.vkResetFences(gpu_.device, 1, fence_.address()));
  check(vk.vkResetCommandPool(gpu_.device, pool_, 0));
  is_recording_ = false;
  if (!is_timed) return;

  uint64_t ticks[2];
  check(vk.vkGetQueryPoolResults(gpu_.device, timestamps_, 0, 2, sizeof(ticks), ticks,
                                 sizeof(uint64_t),
                                 VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT));
  const uint64_t taken = (ticks[1] - ticks[0]) & UINT64_MAX >> (64 - gpu_.timestamp_bits);
  busy_seconds_ += static_cast<double>(taken) * gpu_.properties.limits.timestampPeriod * 1e-9;
}

double Queue::busy_seconds() {
  if (gpu_.timestamp_bits == 0)
    fail(Status::unsupported, "no timing", "this queue has no timestamps");
  finish();
  return busy_seconds_;
}

}  // namespace mortar::vulkan

// The default stream of a device that Mortar made. Calls gather in one command buffer, which is
// submitted when it is full or when someone waits.
#pragma once

#include <atomic>

#include "backends/vulkan/stream.h"

namespace mortar::vulkan {

class Queue {
 public:
  Queue(const Gpu& gpu, const Programs& programs);

  // It is held around each use of the other functions.
  std::mutex& mutex() { return mutex_; }
  bool has_failed() const { return failure_ != VK_SUCCESS; }

  Stream& stream(const Room& room);
  void finish();
  double busy_seconds();

 private:
  void check(VkResult result);

  const Gpu& gpu_;
  Stream stream_;
  Owned<VkCommandPool> pool_;
  Owned<VkFence> fence_;
  Owned<VkQueryPool> timestamps_;
  VkCommandBuffer commands_ = VK_NULL_HANDLE;
  bool is_recording_ = false;
  double busy_seconds_ = 0;
  std::atomic<VkResult> failure_ = VK_SUCCESS;
  std::mutex mutex_;
};

}  // namespace mortar::vulkan

// All that Mortar keeps on one Vulkan device.
#pragma once

#include <algorithm>
#include <optional>

#include "backends/vulkan/queue.h"
#include "core/gpu.h"

namespace mortar::vulkan {

struct Device {
  explicit Device(std::shared_ptr<const Gpu> opened)
      : gpu(std::move(opened)), programs(*gpu), faults(*gpu, kFaultBytes, Buffer::Home::host) {
    std::fill_n(faults.mapped(), kFaultBytes, std::byte{});
    if (gpu->queue != VK_NULL_HANDLE) queue.emplace(*gpu, programs);
  }

  static constexpr VkDeviceSize kFaultBytes = 32;
  static_assert(core::kFaults * sizeof(uint32_t) <= kFaultBytes);

  std::shared_ptr<const Gpu> gpu;
  Programs programs;
  Buffer faults;  // a word for each core::Fault
  Addresses addresses;
  std::optional<Queue> queue;  // none on the caller's device
};

}  // namespace mortar::vulkan

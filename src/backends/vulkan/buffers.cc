#include "backends/vulkan/buffers.h"

#include <atomic>
#include <bit>
#include <mutex>

namespace mortar::vulkan {
namespace {

constexpr const char* kNoMemory = "no Vulkan memory";
constexpr VkMemoryPropertyFlags kMappable =
    VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;

// A buffer's number lies above its offsets. Numbers come round again only after millions of
// buffers, so a stale address, or another device's, is refused.
constexpr int kOffsetBits = 40;
constexpr uintptr_t kNumbers = uintptr_t{1} << 22;
constexpr uintptr_t kFirstAddress = uintptr_t{1} << 62;

VkBufferCreateInfo buffer_info(const Gpu& gpu, VkDeviceSize bytes) {
  if (bytes > gpu.most_allocated)
    fail(Status::out_of_memory, kNoMemory, "the device has no buffers that large");
  return {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
          .size = bytes,
          .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT |
                   VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
}

VkMemoryAllocateInfo allocation_for(const Gpu& gpu, VkBuffer buffer, Buffer::Home home) {
  constexpr VkMemoryPropertyFlags kLocal = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  VkMemoryRequirements needs;
  gpu.vk.vkGetBufferMemoryRequirements(gpu.device, buffer, &needs);
  const VkMemoryPropertyFlags enough = home == Buffer::Home::host ? kMappable : kLocal;
  for (const VkMemoryPropertyFlags wanted : {gpu.maps ? kMappable | kLocal : enough, enough}) {
    for (uint32_t type = 0; type < gpu.memory.memoryTypeCount; ++type) {
      const bool suits = (gpu.memory.memoryTypes[type].propertyFlags & wanted) == wanted;
      if (suits && (needs.memoryTypeBits >> type & 1) != 0) {
        return {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, nullptr, needs.size, type};
      }
    }
  }
  fail(Status::out_of_memory, kNoMemory, "no type of memory suits");
}

}  // namespace

Buffer::Buffer(const Gpu& gpu, VkDeviceSize bytes, Home home)
    : buffer_(gpu, gpu.vk.vkCreateBuffer, buffer_info(gpu, bytes), gpu.vk.vkDestroyBuffer,
              kNoMemory),
      allocation_(allocation_for(gpu, buffer_, home)),
      memory_(gpu, gpu.vk.vkAllocateMemory, allocation_, gpu.vk.vkFreeMemory, kNoMemory) {
  must(gpu.vk.vkBindBufferMemory(gpu.device, buffer_, memory_, 0), kNoMemory);
  const VkMemoryPropertyFlags flags =
      gpu.memory.memoryTypes[allocation_.memoryTypeIndex].propertyFlags;
  if ((home == Home::device && !gpu.maps) || (flags & kMappable) != kMappable) return;
  void* mapped = nullptr;
  must(gpu.vk.vkMapMemory(gpu.device, memory_, 0, VK_WHOLE_SIZE, 0, &mapped), kNoMemory);
  mapped_ = static_cast<std::byte*>(mapped);
}

std::byte* Addresses::add(VkBuffer buffer, VkDeviceSize bytes, std::unique_ptr<Buffer> owned) {
  if (bytes >> kOffsetBits != 0)
    fail(Status::overflow, "bytes", "a buffer must be below 2^40 bytes");
  static std::atomic<uintptr_t> count = 0;
  const std::lock_guard lock(mutex_);
  uintptr_t address = 0;
  do {
    address = kFirstAddress + (count++ % kNumbers << kOffsetBits);
  } while (entries_.contains(address));
  entries_[address] = {buffer, bytes, std::move(owned)};
  return std::bit_cast<std::byte*>(address);
}

void Addresses::remove(const std::byte* address) {
  const std::lock_guard lock(mutex_);
  entries_.erase(reinterpret_cast<uintptr_t>(address));
}

Location Addresses::locate(uintptr_t address, VkDeviceSize bytes) const {
  const std::shared_lock lock(mutex_);
  const auto found = entries_.find(address >> kOffsetBits << kOffsetBits);
  if (found == entries_.end()) {
    fail(Status::invalid_argument, "a tensor must lie in a buffer of this Vulkan device",
         "got another address");
  }
  const auto& [buffer, size, owned] = found->second;
  const VkDeviceSize offset = address - found->first;
  if (offset > size || bytes > size - offset) {
    fail(Status::invalid_argument, "a tensor must lie in a buffer of this Vulkan device",
         "got one past the buffer's end");
  }
  return {buffer, offset,
          owned != nullptr && owned->mapped() != nullptr ? owned->mapped() + offset : nullptr};
}

}  // namespace mortar::vulkan

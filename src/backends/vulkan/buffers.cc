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
  if (bytes > gpu.max_allocation)
    fail(Status::out_of_memory, kNoMemory, "the device has no buffers that large");
  return {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
          .size = bytes,
          .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT |
                   VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
}

// From the best type of memory that has room. The host reads uncached memory very slowly.
VkDeviceMemory allocate(const Gpu& gpu, VkBuffer buffer, Buffer::Home home,
                        VkMemoryPropertyFlags& flags) {
  constexpr VkMemoryPropertyFlags kLocal = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  constexpr VkMemoryPropertyFlags kCached = VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
  const VkMemoryPropertyFlags needed = home == Buffer::Home::device ? kLocal : kMappable;
  VkMemoryPropertyFlags better = home == Buffer::Home::upload ? kLocal : kCached;
  if (home == Buffer::Home::device) better = gpu.maps ? kMappable | kCached : 0;
  const VkMemoryPropertyFlags good = better & ~kCached;

  VkMemoryRequirements needs;
  gpu.vk.vkGetBufferMemoryRequirements(gpu.device, buffer, &needs);
  uint32_t untried = needs.memoryTypeBits;
  for (const VkMemoryPropertyFlags wanted : {needed | better, needed | good, needed}) {
    for (uint32_t type = 0; type < gpu.memory.memoryTypeCount; ++type) {
      flags = gpu.memory.memoryTypes[type].propertyFlags;
      if ((flags & wanted) != wanted || (untried >> type & 1) == 0) continue;
      untried &= ~(1U << type);
      const VkMemoryAllocateInfo info{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, nullptr, needs.size,
                                      type};
      VkDeviceMemory memory = VK_NULL_HANDLE;
      const VkResult result = gpu.vk.vkAllocateMemory(gpu.device, &info, nullptr, &memory);
      if (result == VK_SUCCESS) return memory;
      if (result != VK_ERROR_OUT_OF_HOST_MEMORY && result != VK_ERROR_OUT_OF_DEVICE_MEMORY)
        must(result, kNoMemory);
    }
  }
  fail(Status::out_of_memory, kNoMemory, "no type of memory that suits has room");
}

}  // namespace

Buffer::Buffer(const Gpu& gpu, VkDeviceSize bytes, Home home)
    : buffer_(gpu, gpu.vk.vkCreateBuffer, buffer_info(gpu, bytes), gpu.vk.vkDestroyBuffer,
              kNoMemory),
      memory_(gpu, allocate(gpu, buffer_, home, flags_), gpu.vk.vkFreeMemory) {
  must(gpu.vk.vkBindBufferMemory(gpu.device, buffer_, memory_, 0), kNoMemory);
  if ((home == Home::device && !gpu.maps) || (flags_ & kMappable) != kMappable) return;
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

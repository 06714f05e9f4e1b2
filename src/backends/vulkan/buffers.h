// Vulkan 1.1 has no pointers to device memory. So each buffer gets a range of addresses that no
// host memory can have, and tensors in it are sliced and checked like any others.
#pragma once

#include <map>
#include <shared_mutex>

#include "backends/vulkan/gpu.h"

namespace mortar::vulkan {

// With memory of its own.
class Buffer {
 public:
  enum class Home : uint8_t {
    device,
    upload,  // the host writes it, and shaders read it
    host,    // the host reads it
  };

  Buffer(const Gpu& gpu, VkDeviceSize bytes, Home home);

  VkBuffer get() const { return buffer_; }
  std::byte* mapped() const { return mapped_; }  // null where the host can't reach it

 private:
  Owned<VkBuffer> buffer_;
  VkMemoryPropertyFlags flags_ = 0;
  Owned<VkDeviceMemory> memory_;
  std::byte* mapped_ = nullptr;
};

struct Location {
  VkBuffer buffer;
  VkDeviceSize offset;
  std::byte* mapped;  // at that offset, or null
};

class Addresses {
 public:
  std::byte* add(VkBuffer buffer, VkDeviceSize bytes, std::unique_ptr<Buffer> owned = nullptr);
  void remove(const std::byte* address);

  // Fails unless one buffer holds all the bytes.
  Location locate(uintptr_t address, VkDeviceSize bytes) const;

 private:
  struct Entry {
    VkBuffer buffer;
    VkDeviceSize bytes;
    std::unique_ptr<Buffer> owned;
  };

  mutable std::shared_mutex mutex_;
  std::map<uintptr_t, Entry> entries_;
};

}  // namespace mortar::vulkan

// A Vulkan device, with its functions and what it can do.
#pragma once

#include <memory>

#include "backends/vulkan/failure.h"
#include "mortar/vulkan.h"

namespace mortar::vulkan {

struct Gpu {
  VolkDeviceTable vk;
  VkDevice device;
  VkPipelineCache pipeline_cache;
  VkPhysicalDeviceProperties properties;
  VkPhysicalDeviceMemoryProperties memory;
  VkDeviceSize max_allocation;
  int32_t float_controls;  // as mortar/vulkan.h names them
  bool subgroups;
  bool small_storage;
  bool maps;  // the host maps the device's memory, as on an integrated GPU

  // These are only for a device that Mortar made.
  VkQueue queue;
  uint32_t queue_family;
  uint32_t timestamp_bits;
};

// Those that Mortar can use, the most powerful kind first. This opens the loader.
int count_gpus();

// The device is destroyed with the last pointer to it.
std::shared_ptr<const Gpu> make_gpu(int ordinal);
std::shared_ptr<const Gpu> borrow_gpu(const mortar_vulkan_options& options);

// Destroys a Vulkan object at the end of its scope. The device must outlive it.
template <class Handle>
class Owned {
 public:
  using Destroy = void (*)(VkDevice, Handle, const VkAllocationCallbacks*);

  template <class Create, class Info>
  Owned(const Gpu& gpu, Create create, const Info& info, Destroy destroy, const char* what)
      : device_(gpu.device), destroy_(destroy) {
    must(create(device_, &info, nullptr, &handle_), what);
  }
  Owned(const Gpu& gpu, Handle made, Destroy destroy)
      : device_(gpu.device), destroy_(destroy), handle_(made) {}
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() { destroy_(device_, handle_, nullptr); }

  operator Handle() const { return handle_; }
  const Handle* address() const { return &handle_; }

 private:
  VkDevice device_;
  Destroy destroy_;
  Handle handle_ = VK_NULL_HANDLE;
};

}  // namespace mortar::vulkan

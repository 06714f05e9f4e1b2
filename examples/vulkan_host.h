// Plain Vulkan, standing in for an application's own: a device, mapped buffers and a queue.
#pragma once

#include <vulkan/vulkan.h>

#include <algorithm>
#include <cstddef>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

namespace host {

inline void must(VkResult result) {
  if (result != VK_SUCCESS) throw std::runtime_error("Vulkan error " + std::to_string(result));
}

template <class Item, class Function, class... Arguments>
std::vector<Item> enumerate(Function function, Arguments... arguments) {
  uint32_t count = 0;
  function(arguments..., &count, nullptr);
  std::vector<Item> items(count);
  function(arguments..., &count, items.data());
  return items;
}

// Undoes a constructor's steps in reverse, also if a later one throws.
class Cleanup {
 public:
  Cleanup() = default;
  Cleanup(const Cleanup&) = delete;
  Cleanup& operator=(const Cleanup&) = delete;
  ~Cleanup() {
    std::for_each(steps_.rbegin(), steps_.rend(), [](const auto& step) { step(); });
  }

  void add(std::function<void()> step) { steps_.push_back(std::move(step)); }

 private:
  std::vector<std::function<void()>> steps_;
};

class Instance {
 public:
  Instance() {
    const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                        .apiVersion = VK_API_VERSION_1_1};
    const VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                    .pApplicationInfo = &application};
    must(vkCreateInstance(&info, nullptr, &handle));
    cleanup_.add([this] { vkDestroyInstance(handle, nullptr); });
    const auto all = enumerate<VkPhysicalDevice>(vkEnumeratePhysicalDevices, handle);
    if (all.empty()) throw std::runtime_error("there is no Vulkan device");
    physical_device = all[0];
  }

  VkInstance handle = nullptr;
  VkPhysicalDevice physical_device = nullptr;

 private:
  Cleanup cleanup_;
};

class Device {
 public:
  // `features` is a chain of Vulkan's feature structs.
  explicit Device(const Instance& instance, const void* features = nullptr,
                  const std::vector<const char*>& extensions = {})
      : instance(instance) {
    const auto families = enumerate<VkQueueFamilyProperties>(
        vkGetPhysicalDeviceQueueFamilyProperties, instance.physical_device);
    uint32_t family = 0;
    while ((families.at(family).queueFlags & VK_QUEUE_COMPUTE_BIT) == 0) ++family;
    const float priority = 1;
    const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                        .queueFamilyIndex = family,
                                        .queueCount = 1,
                                        .pQueuePriorities = &priority};
    const VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                  .pNext = features,
                                  .queueCreateInfoCount = 1,
                                  .pQueueCreateInfos = &queue,
                                  .enabledExtensionCount = static_cast<uint32_t>(extensions.size()),
                                  .ppEnabledExtensionNames = extensions.data()};
    must(vkCreateDevice(instance.physical_device, &info, nullptr, &handle));
    cleanup_.add([this] { vkDestroyDevice(handle, nullptr); });
    vkGetDeviceQueue(handle, family, 0, &queue_);

    const VkPipelineCacheCreateInfo cache{VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO};
    must(vkCreatePipelineCache(handle, &cache, nullptr, &pipeline_cache));
    cleanup_.add([this] { vkDestroyPipelineCache(handle, pipeline_cache, nullptr); });

    const VkCommandPoolCreateInfo pool{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                       .queueFamilyIndex = family};
    must(vkCreateCommandPool(handle, &pool, nullptr, &pool_));
    cleanup_.add([this] { vkDestroyCommandPool(handle, pool_, nullptr); });
    const VkCommandBufferAllocateInfo one{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                          .commandPool = pool_,
                                          .commandBufferCount = 1};
    must(vkAllocateCommandBuffers(handle, &one, &commands_));
  }

  // It is freed by `owner`.
  VkDeviceMemory allocate(const VkMemoryRequirements& needs, VkMemoryPropertyFlags flags,
                          Cleanup& owner) const {
    VkPhysicalDeviceMemoryProperties offered;
    vkGetPhysicalDeviceMemoryProperties(instance.physical_device, &offered);
    for (uint32_t type = 0; type < offered.memoryTypeCount; ++type) {
      if ((needs.memoryTypeBits >> type & 1) == 0) continue;
      if ((offered.memoryTypes[type].propertyFlags & flags) != flags) continue;
      const VkMemoryAllocateInfo info{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, nullptr, needs.size,
                                      type};
      VkDeviceMemory memory = nullptr;
      must(vkAllocateMemory(handle, &info, nullptr, &memory));
      owner.add([this, memory] { vkFreeMemory(handle, memory, nullptr); });
      return memory;
    }
    throw std::runtime_error("the device has no such memory");
  }

  void submit(const std::function<void(VkCommandBuffer)>& record) const {
    record(begin());
    finish();
  }

  VkCommandBuffer begin() const {
    must(vkResetCommandPool(handle, pool_, 0));
    const VkCommandBufferBeginInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    must(vkBeginCommandBuffer(commands_, &info));
    return commands_;
  }

  // Submits what was recorded, and waits until the host can read what it wrote.
  void finish() const {
    const VkMemoryBarrier written{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr,
                                  VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT,
                                  VK_ACCESS_HOST_READ_BIT};
    vkCmdPipelineBarrier(commands_,
                         VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT,
                         VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &written, 0, nullptr, 0, nullptr);
    must(vkEndCommandBuffer(commands_));
    const VkSubmitInfo work{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                            .commandBufferCount = 1,
                            .pCommandBuffers = &commands_};
    must(vkQueueSubmit(queue_, 1, &work, nullptr));
    must(vkQueueWaitIdle(queue_));
  }

  const Instance& instance;
  VkDevice handle = nullptr;
  VkPipelineCache pipeline_cache = nullptr;

 private:
  VkQueue queue_ = nullptr;
  VkCommandPool pool_ = nullptr;
  VkCommandBuffer commands_ = nullptr;
  Cleanup cleanup_;
};

// A storage buffer that the host can read and write at `mapped`.
class Buffer {
 public:
  Buffer(const Device& device, VkDeviceSize bytes) : bytes(bytes) {
    const VkBufferCreateInfo info{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                  .size = bytes,
                                  .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
                                           VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                                           VK_BUFFER_USAGE_TRANSFER_DST_BIT};
    must(vkCreateBuffer(device.handle, &info, nullptr, &handle));
    cleanup_.add([this, &device] { vkDestroyBuffer(device.handle, handle, nullptr); });
    VkMemoryRequirements needs;
    vkGetBufferMemoryRequirements(device.handle, handle, &needs);
    VkDeviceMemory memory = device.allocate(
        needs, VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
        cleanup_);
    must(vkBindBufferMemory(device.handle, handle, memory, 0));
    must(vkMapMemory(device.handle, memory, 0, bytes, 0, &mapped));
  }

  VkDeviceSize bytes;
  VkBuffer handle = nullptr;
  void* mapped = nullptr;

 private:
  Cleanup cleanup_;
};

}  // namespace host

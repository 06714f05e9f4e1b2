#include "spy.h"

#include <algorithm>
#include <span>
#include <string_view>

namespace mortar::tools {
namespace {

bool fails(const char* name) {
  ++spy.calls[name];
  if (++spy.fallible_calls != spy.failing_call) return false;
  spy.failed = name;
  return true;
}

VkResult create_pipelines(VkDevice device, VkPipelineCache cache, uint32_t count,
                          const VkComputePipelineCreateInfo* infos,
                          const VkAllocationCallbacks* allocator, VkPipeline* pipelines) {
  spy.caches.insert(cache);
  if (!fails("vkCreateComputePipelines")) {
    return vkCreateComputePipelines(device, cache, count, infos, allocator, pipelines);
  }
  std::fill_n(pipelines, count, nullptr);
  return spy.failure;
}

void get_properties(VkPhysicalDevice device, VkPhysicalDeviceProperties2* all) {
  vkGetPhysicalDeviceProperties2(device, all);
  if (spy.storage_range != 0) all->properties.limits.maxStorageBufferRange = spy.storage_range;
}

void update_descriptors(VkDevice device, uint32_t count, const VkWriteDescriptorSet* writes,
                        uint32_t copy_count, const VkCopyDescriptorSet* copies) {
  for (const VkWriteDescriptorSet& write : std::span(writes, count)) {
    if (write.descriptorType != VK_DESCRIPTOR_TYPE_STORAGE_BUFFER) continue;
    for (const auto& buffer : std::span(write.pBufferInfo, write.descriptorCount)) {
      if (buffer.range == VK_WHOLE_SIZE) continue;  // Mortar's own few words for faults
      spy.widest_binding = std::max(spy.widest_binding, buffer.range);
    }
  }
  vkUpdateDescriptorSets(device, count, writes, copy_count, copies);
}

void dispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) {
  ++spy.dispatches;
  vkCmdDispatch(commands, x, y, z);
}

PFN_vkVoidFunction get_device_proc_addr(VkDevice device, const char* name);

// HOOK converts to the function's own type first, which checks it and settles a lambda's `auto`.
#define HOOK(name, hook) \
  {#name, reinterpret_cast<PFN_vkVoidFunction>(static_cast<PFN_##name>(hook))}
#define FALLIBLE(name) \
  HOOK(name, [](auto... arguments) { return fails(#name) ? spy.failure : name(arguments...); })

PFN_vkVoidFunction hook_or(PFN_vkVoidFunction real, std::string_view name) {
  static const std::map<std::string_view, PFN_vkVoidFunction> kHooks = {
      HOOK(vkCmdDispatch, dispatch),
      HOOK(vkCreateComputePipelines, create_pipelines),
      HOOK(vkGetDeviceProcAddr, get_device_proc_addr),
      HOOK(vkGetPhysicalDeviceProperties2, get_properties),
      HOOK(vkUpdateDescriptorSets, update_descriptors),
      FALLIBLE(vkAllocateDescriptorSets),
      FALLIBLE(vkAllocateMemory),
      FALLIBLE(vkBindBufferMemory),
      FALLIBLE(vkCreateBuffer),
      FALLIBLE(vkCreateDescriptorPool),
      FALLIBLE(vkCreateDescriptorSetLayout),
      FALLIBLE(vkCreatePipelineLayout),
      FALLIBLE(vkCreateSampler),
      FALLIBLE(vkCreateShaderModule),
      FALLIBLE(vkMapMemory),
  };
  const auto hook = kHooks.find(name);
  return real != nullptr && hook != kHooks.end() ? hook->second : real;
}

PFN_vkVoidFunction get_device_proc_addr(VkDevice device, const char* name) {
  return hook_or(vkGetDeviceProcAddr(device, name), name);
}

}  // namespace

PFN_vkVoidFunction Spy::get_instance_proc_addr(VkInstance instance, const char* name) {
  return hook_or(vkGetInstanceProcAddr(instance, name), name);
}

}  // namespace mortar::tools

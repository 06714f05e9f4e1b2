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
  if (spy.storage_buffers != 0)
    all->properties.limits.maxPerStageDescriptorStorageBuffers = spy.storage_buffers;
  auto* controls = static_cast<VkPhysicalDeviceFloatControlsProperties*>(all->pNext);
  if (controls->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FLOAT_CONTROLS_PROPERTIES &&
      spy.lacks_nan) {
    controls->shaderSignedZeroInfNanPreserveFloat32 = VK_FALSE;
  }
}

VkResult create_shader(VkDevice device, const VkShaderModuleCreateInfo* info,
                       const VkAllocationCallbacks* allocator, VkShaderModule* module) {
  // NOLINTNEXTLINE(bugprone-sizeof-expression): the pointer is to words
  spy.shader.assign(info->pCode, info->pCode + info->codeSize / sizeof(uint32_t));
  return fails("vkCreateShaderModule") ? spy.failure
                                       : vkCreateShaderModule(device, info, allocator, module);
}

uint32_t coherent_type = 0;

void get_memory(VkPhysicalDevice device, VkPhysicalDeviceMemoryProperties* memory) {
  vkGetPhysicalDeviceMemoryProperties(device, memory);
  if (spy.memory_types.empty()) return;
  while ((memory->memoryTypes[coherent_type].propertyFlags &
          VK_MEMORY_PROPERTY_HOST_COHERENT_BIT) == 0)
    ++coherent_type;
  memory->memoryTypeCount = 0;
  for (const VkMemoryPropertyFlags flags : spy.memory_types)
    memory->memoryTypes[memory->memoryTypeCount++] = {flags};
}

void get_requirements(VkDevice device, VkBuffer buffer, VkMemoryRequirements* needs) {
  vkGetBufferMemoryRequirements(device, buffer, needs);
  if (!spy.memory_types.empty()) needs->memoryTypeBits = ~0U;
}

// Once it has failed, it does so for every type.
VkResult allocate_memory(VkDevice device, const VkMemoryAllocateInfo* given,
                         const VkAllocationCallbacks* allocator, VkDeviceMemory* memory) {
  if (spy.failed == "vkAllocateMemory" || fails("vkAllocateMemory")) return spy.failure;
  VkMemoryAllocateInfo info = *given;
  spy.types_tried.push_back(info.memoryTypeIndex);
  if ((spy.full_types >> info.memoryTypeIndex & 1) != 0) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  if (!spy.memory_types.empty()) info.memoryTypeIndex = coherent_type;
  return vkAllocateMemory(device, &info, allocator, memory);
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

// HOOK converts to the function's own type first, which checks it and deduces a lambda's `auto`.
#define HOOK(name, hook) \
  {#name, reinterpret_cast<PFN_vkVoidFunction>(static_cast<PFN_##name>(hook))}
#define FALLIBLE(name) \
  HOOK(name, [](auto... arguments) { return fails(#name) ? spy.failure : name(arguments...); })

PFN_vkVoidFunction hook_or(PFN_vkVoidFunction real, std::string_view name) {
  static const std::map<std::string_view, PFN_vkVoidFunction> kHooks = {
      HOOK(vkAllocateMemory, allocate_memory),
      HOOK(vkCreateShaderModule, create_shader),
      HOOK(vkGetBufferMemoryRequirements, get_requirements),
      HOOK(vkGetPhysicalDeviceMemoryProperties, get_memory),
      HOOK(vkCmdDispatch, dispatch),
      HOOK(vkCreateComputePipelines, create_pipelines),
      HOOK(vkGetDeviceProcAddr, get_device_proc_addr),
      HOOK(vkGetPhysicalDeviceProperties2, get_properties),
      HOOK(vkUpdateDescriptorSets, update_descriptors),
      FALLIBLE(vkAllocateDescriptorSets),
      FALLIBLE(vkBindBufferMemory),
      FALLIBLE(vkCreateBuffer),
      FALLIBLE(vkCreateDescriptorPool),
      FALLIBLE(vkCreateDescriptorSetLayout),
      FALLIBLE(vkCreatePipelineLayout),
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

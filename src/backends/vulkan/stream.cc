#include "backends/vulkan/stream.h"

#include <cstring>

namespace mortar::vulkan {
namespace {

constexpr const char* kNoStream = "a Vulkan stream was not made";

// The parameters, and the frequencies of a 192-wide head. The rest is for a very wide one.
constexpr VkDeviceSize kBytesPerDispatch = 2560;
constexpr VkDeviceSize kSpareBytes = 1 << 20;

Owned<VkDescriptorPool> make_pool(const Gpu& gpu, uint32_t sets) {
  const VkDescriptorPoolSize sizes[] = {{type_of(kFaults), (count_bindings(gpu) - kFaults) * sets},
                                        {type_of(kParameters), sets},
                                        {type_of(kInputImage), sets},
                                        {type_of(kScaleImage), 2 * sets}};
  const VkDescriptorPoolCreateInfo info{
      VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO, nullptr, 0, sets, std::size(sizes), sizes};
  return {gpu, gpu.vk.vkCreateDescriptorPool, info, gpu.vk.vkDestroyDescriptorPool, kNoStream};
}

}  // namespace

Stream::Stream(const Gpu& gpu, const Programs& programs, int64_t dispatches)
    : gpu_(gpu),
      programs_(programs),
      most_{dispatches, dispatches * kBytesPerDispatch + kSpareBytes},
      data_(gpu, most_.bytes, Buffer::Home::upload),
      pool_(make_pool(gpu, static_cast<uint32_t>(dispatches))),
      sets_(dispatches) {
  const std::vector layouts(dispatches, *programs.set_layout());
  const VkDescriptorSetAllocateInfo info{VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, nullptr,
                                         pool_, static_cast<uint32_t>(dispatches), layouts.data()};
  must(gpu.vk.vkAllocateDescriptorSets(gpu.device, &info, sets_.data()), kNoStream);
}

void Stream::begin(VkCommandBuffer commands) {
  commands_ = commands;
  used_ = {};
}

bool Stream::has(const Room& room) const {
  return used_.dispatches + room.dispatches <= most_.dispatches &&
         used_.bytes + room.bytes <= most_.bytes;
}

Location Stream::take(VkDeviceSize bytes) {
  const Location taken{data_.get(), used_.bytes, data_.mapped() + used_.bytes};
  used_.add(bytes);
  return taken;
}

void Stream::record(Command& command) {
  const Location parameters = take(sizeof(Parameters));
  std::memcpy(parameters.mapped, &command.parameters, sizeof(Parameters));
  command.buffers[kParameters] = {parameters.buffer, parameters.offset, sizeof(Parameters)};

  VkDescriptorSet set = sets_[used_.dispatches++];
  VkWriteDescriptorSet writes[kBindings];
  VkDescriptorImageInfo images[kBindings]{};
  for (int i = 0; i < kImages; ++i)
    images[kInputImage + i] = {VK_NULL_HANDLE, command.images[i], VK_IMAGE_LAYOUT_GENERAL};
  uint32_t count = 0;
  // Even the buffers that the shader does not declare, since lavapipe follows a stale descriptor.
  for (uint32_t i = 0; i < count_bindings(gpu_); ++i) {
    if (i >= kInputImage && i < kFaults && images[i].imageView == VK_NULL_HANDLE) continue;
    writes[count++] = {.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                       .dstSet = set,
                       .dstBinding = i,
                       .descriptorCount = 1,
                       .descriptorType = type_of(i),
                       .pImageInfo = &images[i],
                       .pBufferInfo = &command.buffers[i]};
  }
  const VolkDeviceTable& vk = gpu_.vk;
  vk.vkUpdateDescriptorSets(gpu_.device, count, writes, 0, nullptr);
  record_barrier(VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                 VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT);
  vk.vkCmdBindPipeline(commands_, VK_PIPELINE_BIND_POINT_COMPUTE, command.pipeline);
  vk.vkCmdBindDescriptorSets(commands_, VK_PIPELINE_BIND_POINT_COMPUTE, programs_.layout(), 0, 1,
                             &set, 0, nullptr);

  constexpr uint32_t kMaxAlongAxis = 65535;
  const uint32_t lines = (command.workgroups + kMaxAlongAxis - 1) / kMaxAlongAxis;
  vk.vkCmdDispatch(commands_, (command.workgroups + lines - 1) / lines, lines, 1);
}

void Stream::record_copy(const Location& from, const Location& to, VkDeviceSize bytes) {
  record_barrier(VK_PIPELINE_STAGE_TRANSFER_BIT,
                 VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_TRANSFER_WRITE_BIT);
  const VkBufferCopy region{from.offset, to.offset, bytes};
  gpu_.vk.vkCmdCopyBuffer(commands_, from.buffer, to.buffer, 1, &region);
}

void Stream::record_barrier(VkPipelineStageFlags stages, VkAccessFlags access) {
  const VkMemoryBarrier barrier{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr,
                                VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT, access};
  gpu_.vk.vkCmdPipelineBarrier(
      commands_, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT, stages, 0,
      1, &barrier, 0, nullptr, 0, nullptr);
}

}  // namespace mortar::vulkan

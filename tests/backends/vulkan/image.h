// A 3-D RGBA image in the general layout, as a runtime would hand it over.
#pragma once

#include <cstring>

#include "../../../examples/vulkan_host.h"
#include "problems/array.h"

namespace mortar::tools {

class Image {
 public:
  // `values` is row-major, f32 or f16, and [depth, height, 4 * texels]. It is uploaded here.
  Image(const host::Device& device, const Array& values, VkImageUsageFlags usage)
      : device_(device),
        values_(values),
        staging_(device, values.bytes()),
        format_(values.type() == DType::f32 ? VK_FORMAT_R32G32B32A32_SFLOAT
                                            : VK_FORMAT_R16G16B16A16_SFLOAT),
        extent_{static_cast<uint32_t>(values.shape[2] / 4), static_cast<uint32_t>(values.shape[1]),
                static_cast<uint32_t>(values.shape[0])} {
    create(usage | VK_IMAGE_USAGE_TRANSFER_SRC_BIT | VK_IMAGE_USAGE_TRANSFER_DST_BIT);
    std::memcpy(staging_.mapped, values.data, values.bytes());
    device.submit([&](VkCommandBuffer commands) {
      before_transfer(commands, VK_IMAGE_LAYOUT_UNDEFINED);
      const VkBufferImageCopy all = whole();
      vkCmdCopyBufferToImage(commands, staging_.handle, image_, VK_IMAGE_LAYOUT_GENERAL, 1, &all);
    });
  }

  vulkan::Image get() const {
    return {view_, format_, {extent_.width, extent_.height, extent_.depth}};
  }

  const Array& download() const {
    device_.submit([&](VkCommandBuffer commands) {
      before_transfer(commands, VK_IMAGE_LAYOUT_GENERAL);
      const VkBufferImageCopy all = whole();
      vkCmdCopyImageToBuffer(commands, image_, VK_IMAGE_LAYOUT_GENERAL, staging_.handle, 1, &all);
    });
    std::memcpy(values_.data, staging_.mapped, values_.bytes());
    return values_;
  }

 private:
  static constexpr VkImageSubresourceRange kRange{VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1};

  void create(VkImageUsageFlags usage) {
    const VkImageCreateInfo image{.sType = VK_STRUCTURE_TYPE_IMAGE_CREATE_INFO,
                                  .imageType = VK_IMAGE_TYPE_3D,
                                  .format = format_,
                                  .extent = extent_,
                                  .mipLevels = 1,
                                  .arrayLayers = 1,
                                  .samples = VK_SAMPLE_COUNT_1_BIT,
                                  .usage = usage};
    host::must(vkCreateImage(device_.handle, &image, nullptr, &image_));
    cleanup_.add([this] { vkDestroyImage(device_.handle, image_, nullptr); });
    VkMemoryRequirements needs;
    vkGetImageMemoryRequirements(device_.handle, image_, &needs);
    host::must(vkBindImageMemory(device_.handle, image_, device_.allocate(needs, 0, cleanup_), 0));
    const VkImageViewCreateInfo view{.sType = VK_STRUCTURE_TYPE_IMAGE_VIEW_CREATE_INFO,
                                     .image = image_,
                                     .viewType = VK_IMAGE_VIEW_TYPE_3D,
                                     .format = format_,
                                     .subresourceRange = kRange};
    host::must(vkCreateImageView(device_.handle, &view, nullptr, &view_));
    cleanup_.add([this] { vkDestroyImageView(device_.handle, view_, nullptr); });
  }

  void before_transfer(VkCommandBuffer commands, VkImageLayout from) const {
    const VkImageMemoryBarrier barrier{
        .sType = VK_STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER,
        .srcAccessMask = VK_ACCESS_MEMORY_WRITE_BIT,
        .dstAccessMask = VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_TRANSFER_WRITE_BIT,
        .oldLayout = from,
        .newLayout = VK_IMAGE_LAYOUT_GENERAL,
        .srcQueueFamilyIndex = VK_QUEUE_FAMILY_IGNORED,
        .dstQueueFamilyIndex = VK_QUEUE_FAMILY_IGNORED,
        .image = image_,
        .subresourceRange = kRange};
    vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT,
                         VK_PIPELINE_STAGE_TRANSFER_BIT, 0, 0, nullptr, 0, nullptr, 1, &barrier);
  }

  VkBufferImageCopy whole() const {
    return {.imageSubresource = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 0, 1}, .imageExtent = extent_};
  }

  const host::Device& device_;
  Array values_;
  host::Buffer staging_;
  VkFormat format_;
  VkExtent3D extent_;
  VkImage image_ = nullptr;
  VkImageView view_ = nullptr;
  host::Cleanup cleanup_;
};

}  // namespace mortar::tools

// Cuts a dispatch into pieces that fit the device, and prepares, counts or records them.
#pragma once

#include "backends/vulkan/device.h"
#include "backends/vulkan/dispatch.h"

namespace mortar::vulkan {

class Launcher {
 public:
  // Without a stream it only checks and counts, which lets a call be refused before it records.
  Launcher(Device& device, core::Stream& call, Stream* stream)
      : device_(device), call_(call), stream_(stream) {}

  void launch(const Dispatch& dispatch);
  const Room& room() const { return room_; }

 private:
  struct Box {
    PerAxis first;
    PerAxis sizes;
  };

  VkPipeline pipeline_for(const Dispatch& dispatch);
  VkDescriptorBufferInfo put_spectrum(const Dispatch& dispatch);
  int axis_to_cut(const Dispatch& dispatch, const Box& box) const;
  void launch(const Dispatch& dispatch, const Box& box, Command& command);
  void bind(const Dispatch& dispatch, const Box& box, Command& command) const;
  int64_t alignment() const;

  Device& device_;
  core::Stream& call_;
  Stream* stream_;
  Room room_;
};

}  // namespace mortar::vulkan

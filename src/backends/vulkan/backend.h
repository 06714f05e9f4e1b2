// Any GPU with Vulkan 1.1. The loader is opened when one is first asked for.
#pragma once

#include <memory>

#include "core/backend.h"
#include "mortar/vulkan.h"

namespace mortar::vulkan {

// Each row's scale and zero point, where x or the results are images. The rows have one axis.
struct ImageTask {
  core::Grid grid;
  core::QuantFormat format;
  core::View x;
  core::View scale;
  core::View zero_point;
  VkImageView_T* images[3];  // in place of those that are absent
};

// With the calls of mortar/vulkan.h.
class Backend : public core::Backend {
 public:
  using core::Backend::Backend;
  using core::Backend::run;
  virtual void run(const ImageTask& task, const core::Schedule& schedule) const = 0;

  virtual int32_t float_controls() const = 0;
  virtual core::Outcome add_buffer(VkBuffer_T* buffer, uint64_t bytes, void*& address) const = 0;
  virtual core::Outcome make_stream(int64_t dispatches, mortar_vulkan_stream*& stream) const = 0;
  virtual core::Outcome busy_seconds(double& seconds) const = 0;
};

int device_count();

// Where there is no device, the outcome says why.
core::Outcome make_backend(int ordinal, std::unique_ptr<core::Backend>& backend);
core::Outcome embed_backend(const mortar_vulkan_options& options,
                            std::unique_ptr<core::Backend>& backend);

void begin(mortar_vulkan_stream& stream, VkCommandBuffer_T* commands);
void destroy(mortar_vulkan_stream* stream);

}  // namespace mortar::vulkan

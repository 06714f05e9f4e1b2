// The back end of a build without Vulkan. It makes no stream.
#include "backends/vulkan/backend.h"

namespace mortar::vulkan {

constexpr core::Outcome kAbsent{
    Status::unsupported, "no Vulkan device",
    "Mortar was built without Vulkan, or for a machine without a driver"};

int device_count() { return 0; }

core::Outcome make_backend(int, std::unique_ptr<core::Backend>&) { return kAbsent; }
core::Outcome embed_backend(const mortar_vulkan_options&, std::unique_ptr<core::Backend>&) {
  return kAbsent;
}

void begin(mortar_vulkan_stream&, VkCommandBuffer_T*) {}
void destroy(mortar_vulkan_stream*) {}

}  // namespace mortar::vulkan

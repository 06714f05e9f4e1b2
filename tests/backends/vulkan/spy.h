// Stands between Mortar and the loader, to watch its calls, fail them or fake a limit.
#pragma once

#include <vulkan/vulkan.h>

#include <map>
#include <set>
#include <string>
#include <vector>

namespace mortar::tools {

// Vulkan's functions carry no pointer of the caller's, so there is one of these.
struct Spy {
  static PFN_vkVoidFunction get_instance_proc_addr(VkInstance instance, const char* name);

  uint32_t storage_range = 0;    // reported instead of the driver's, unless it is 0
  uint32_t storage_buffers = 0;  // likewise
  // The call of that number among those that can fail, counting from 1, gives `failure`.
  int64_t failing_call = 0;
  VkResult failure = VK_SUCCESS;
  // Reported instead of the driver's. All are its first coherent type in truth.
  std::vector<VkMemoryPropertyFlags> memory_types;
  uint32_t full_types = 0;  // a bit for each
  bool lacks_nan = false;   // it denies SignedZeroInfNanPreserve

  int64_t fallible_calls = 0;
  std::map<std::string, int64_t> calls;  // those that can fail, by name
  std::string failed;
  int64_t dispatches = 0;
  std::set<VkPipelineCache> caches;  // that pipelines were made through
  std::vector<uint32_t> types_tried;
  std::vector<uint32_t> shader;     // the last
  VkDeviceSize widest_binding = 0;  // of a storage buffer
};

inline Spy spy;

}  // namespace mortar::tools
